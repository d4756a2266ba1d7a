//! Which file a name leads to.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{Script, Whose, library, node, quiet};
use underpin_rtld::Library;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, fixture_path};

/// A `libdep.so` whose `who` says `name`.
fn dep(name: &str) -> PathBuf {
    library("dep", "node.c").flags([format!("-DNAME={name}"), "-DQUIET".into()]).build()
}

/// A library that needs `needed` by its name alone, and says whose `who` it got.
fn client(name: &str, needed: &Path, link_args: &[&str]) -> PathBuf {
    library(name, "client.c")
        .link_arg("-Wl,--no-as-needed")
        .link_arg(needed)
        .link_args(link_args)
        .build()
}

const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/near";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/near";

/// A folder with `libdep.so` in both `near/` and `env/`.
fn tree() -> Scratch {
    let tree = Scratch::new("search");
    tree.copy(dep("near"), "near/libdep.so");
    tree.copy(dep("env"), "env/libdep.so");
    tree
}

#[test]
fn rpath_precedes_the_environment_and_runpath_follows_it() {
    let tree = tree();
    for (path_flag, winner) in [(RPATH, "near"), (RUNPATH, "env")] {
        let top = tree.copy(client("top", &dep("near"), &[path_flag]), "libtop.so");
        let script = || Script::new(&[&top], "open t @top; call t ask");
        script().both_print("near");
        script().env("LD_LIBRARY_PATH", tree.join("env")).both_print(winner);
    }
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let tree = tree();
    let middle = tree.copy(client("middle", &dep("near"), &[]), "near/libmiddle.so");
    for (path_flag, outcome) in [(RPATH, "opened"), (RUNPATH, "refused")] {
        let top = tree.copy(client("top", &middle, &[path_flag]), "libtop.so");
        Script::new(&[&top], "try t @top").both_print(outcome);
    }
}

#[test]
fn dlopen_searches_its_callers_runpath_even_after_a_change_of_directory() {
    let tree = tree();
    tree.copy(
        node("top").flags(["-DQUIET", "-DOPENS=libdep.so"]).link_arg(RUNPATH).build(),
        "libtop.so",
    );
    let commands = format!(
        "cd {}; open t ./libtop.so; cd /; try d libdep.so; call t open_inner",
        tree.display()
    );
    Script::new(&[], &commands).both_print("refused, near");
}

#[test]
fn the_programs_runpath_serves_its_own_calls() {
    let folder = dep("near").parent().unwrap().to_owned();
    Script::new(&[], "open d libdep.so; call d who")
        .link_arg(format!("-Wl,-rpath,{}", folder.display()))
        .both_print("near");
}

#[test]
fn a_file_is_loaded_once_however_it_is_named() {
    let tree = tree();
    symlink("near/libdep.so", tree.join("soft.so")).unwrap();
    std::fs::hard_link(tree.join("near/libdep.so"), tree.join("hard.so")).unwrap();
    let commands = format!(
        "cd {}; open a near/libdep.so; open b ./soft.so; open c ./hard.so; open d libdep.so
         open e env/../near/libdep.so; open f env/libdep.so; same a b; same a c; same a d; same a e; same a f",
        tree.display()
    );
    Script::new(&[], &commands).both_print("same, same, same, same, different");
}

#[test]
fn what_the_host_has_is_not_loaded_again_under_any_name() {
    let tree = Scratch::new("hosts");
    let dep = tree.copy(node("dep").build(), "libdep.so");
    let top = client("top", &dep, &[]);
    symlink(&dep, tree.join("alias.so")).unwrap();
    let commands = format!(
        "system-open s @dep; try a {}/alias.so; open t @top; system-close s; close a; call t ask; close t; mapped @dep",
        tree.display()
    );
    Script::new(&[&dep, &top], &commands).both_print("+dep, opened, dep, -dep, unmapped");
}

#[test]
fn a_library_for_another_architecture_is_passed_over() {
    let tree = tree();
    let mut foreign = paths::read(dep("near"));
    foreign[18] = 243;
    tree.write("foreign/libdep.so", foreign);
    let both = std::env::join_paths([tree.join("foreign"), tree.join("env")]).unwrap();
    Script::new(&[], "open d libdep.so; call d who").env("LD_LIBRARY_PATH", both).both_print("env");

    let script =
        Script::new(&[], "try d libdep.so; error").env("LD_LIBRARY_PATH", tree.join("foreign"));
    let message = script.transcript(Whose::Underpin);
    assert!(
        message
            .contains("foreign/libdep.so [LD_LIBRARY_PATH; wrong architecture: built for RISC-V"),
        "{message}"
    );
    assert!(message.contains("/usr/lib/libdep.so [system directory]"), "{message}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn hwcaps_subdirectory_is_preferred() {
    let tree = tree();
    tree.copy(dep("near"), "env/glibc-hwcaps/x86-64-v2/libdep.so");
    Script::new(&[], "open d libdep.so; call d who")
        .env("LD_LIBRARY_PATH", tree.join("env"))
        .both_print("near");
}

// A cross toolchain has no cache.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_trace_shows_the_cache_finding_a_system_library() {
    let outcome = Script::new(&[], "open s libstdc++.so.6")
        .env("UNDERPIN_TRACE", "1")
        .run(Whose::Underpin)
        .outcome();
    for event in [
        "libstdc++.so.6 [ld.so.cache]: found",
        "underpin: map /",
        ": malloc@GLIBC_2.2.5 to /",
        "underpin: initialise /",
    ] {
        assert!(outcome.stderr.contains(event), "{event}");
    }
}

#[test]
fn glibcs_own_libraries_are_left_to_it() {
    let script = Script::new(
        &[],
        "try m libm.so.6; mapped libm.so.6; system-open s libm.so.6 noload; system-close s; close m; mapped libm.so.6",
    );
    assert_eq!(script.transcript(Whose::Glibc), "opened, mapped, unmapped");
    // A `fork` in the middle of glibc's unloading would break the child, so we never ask for that.
    assert_eq!(script.transcript(Whose::Underpin), "opened, mapped, mapped");
}

#[test]
fn a_library_that_only_shares_a_stem_with_one_of_glibcs_is_ours_to_load() {
    let namesake = quiet("a").link_arg("-Wl,-soname,libutil.so.2").build();
    Script::new(&[&namesake], "open a @a; call a who").both_print("a");
}

#[test]
fn an_opened_library_inherits_the_programs_rpath_and_not_its_openers() {
    let tree = tree();
    tree.copy(dep("program"), "program/libdep.so");
    tree.copy(client("middle", &dep("near"), &[]), "near/libmiddle.so");
    let top = quiet("top").flag("-DOPENS=libmiddle.so").link_arg(RPATH).build();
    let top = tree.copy(top, "libtop.so");
    let script = || {
        Script::new(&[&top], "open t @top; call t open_inner")
            .env("LD_LIBRARY_PATH", tree.join("env"))
    };
    script().both_print("env");
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", tree.join("program").display());
    script().link_arg(rpath).both_print("program");
}

/// A library with no `SONAME`, and the linker's arguments for needing it by its file's name.
fn nameless(name: &str) -> (PathBuf, [String; 3]) {
    let source = Fixture::library(&format!("lib{name}.so")).source(fixture_path!("node.c"));
    let path = source.flags([format!("-DNAME={name}"), "-DQUIET".into()]).build();
    let folder = format!("-L{}", path.parent().unwrap().display());
    (path, ["-Wl,--no-as-needed".into(), folder, format!("-l{name}")])
}

#[test]
fn the_hosts_library_goes_by_the_name_that_the_host_found_it_under() {
    let (dep, needing) = nameless("dep");
    let top = library("top", "client.c").link_args(&needing).build();
    let runpath = format!("-Wl,--enable-new-dtags,-rpath,{}", dep.parent().unwrap().display());
    let script = |commands| Script::new(&[&top, &dep], commands).link_arg(&runpath);
    needing.iter().fold(script("open t @top; call t ask"), Script::link_arg).both_print("dep");
    script("system-open s libdep.so; open t @top; call t ask").both_print("dep");
    script("system-open s @dep; try t @top").both_print("refused");
}

#[test]
#[cfg(target_arch = "x86_64")] // The emulator has none.
fn the_vdso_can_be_opened_by_name() {
    Script::new(&[], "try v linux-vdso.so.1 noload; close v").both_print("opened");
}

#[test]
fn a_program_that_needs_one_file_by_two_names_did_not_start_with_what_it_opens_later() {
    let (tree, (real, needing)) = (Scratch::new("alias"), nameless("real"));
    tree.copy(real, "libreal.so");
    symlink("libreal.so", tree.join("libalias.so")).unwrap();
    let (a, b) = (quiet("a").needs(quiet("e").build()).build(), quiet("b").build());
    let commands = "system-open a @a; default only_a; system-close a; open b @b; call b only_b";
    let script = Script::new(&[&a, &b], commands).env("LD_LIBRARY_PATH", &*tree);
    let script = needing.iter().chain(&nameless("alias").1).fold(script, Script::link_arg);
    script.both_print("undefined, b");
}

#[test]
fn a_new_file_is_not_taken_for_a_deleted_one_that_was_copied_into_memory() {
    let folder = Scratch::new("reused");
    // Segments that share a page cannot be mapped.
    let small_pages = "-Wl,-z,max-page-size=64,-z,common-page-size=64,-z,norelro";
    let bytes = paths::read(quiet("a").link_arg(small_pages).build());
    // Most file systems give a new file the number of the one that was last deleted.
    let libraries = [0, 1, 2, 3, 4, 5, 6, 7].map(|number| {
        let path = folder.write(format!("lib{number}.so"), &bytes);
        // SAFETY: the fixture is sound.
        let library = unsafe { Library::new(&path) }.unwrap();
        std::fs::remove_file(&path).unwrap();
        (path, library)
    });
    libraries.iter().for_each(|(path, library)| assert_eq!(library.path(), path));
}

#[test]
#[cfg(target_arch = "x86_64")] // It names the machine's own loader.
fn a_program_that_was_given_to_its_interpreter_still_has_its_own_origin() {
    let tree = tree();
    for whose in [Whose::Glibc, Whose::Underpin] {
        tree.copy(crate::support::host("script.c", whose).link_arg(RUNPATH).build(), "host");
        for interpreter in [Path::new("/lib64/ld-linux-x86-64.so.2"), xtask::dist::interpreter()] {
            let run = xtask::Run::new(interpreter).dir(&*tree).arg("./host");
            assert_eq!(run.stdin("open\td\tlibdep.so\ncall\td\twho\n").stdout(), "near\n");
        }
    }
}

#[test]
fn a_missing_directory_is_tried_again_only_when_all_others_fail() {
    for &whose in &Whose::ALL[1..] {
        let tree = Scratch::new("missing");
        for (name, folder) in [("a", "here"), ("b", "here"), ("d", "later")] {
            tree.copy(quiet(name).build(), format!("{folder}/lib{name}.so"));
        }
        let [gone, here, later] = ["gone", "here", "later"].map(|name| tree.join(name));
        let (gone, here, later) = (gone.display(), here.display(), later.display());
        let commands = format!(
            "open a liba.so; open b libb.so; rename {later} {gone}; open d libd.so; call d who"
        );
        let script = Script::new(&[], &commands).env("LD_LIBRARY_PATH", format!("{gone}:{here}"));
        let outcome = script.env("UNDERPIN_TRACE", "1").run(whose).outcome();
        assert_eq!(outcome.stdout, "d\n", "{outcome:?}");
        let was_tried = |folder, name| outcome.stderr.contains(&format!("{folder}/lib{name}.so ["));
        assert!(was_tried(&here, "b") && !was_tried(&gone, "b"), "{outcome:?}");
    }
}

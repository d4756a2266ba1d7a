//! Which file a name leads to.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{Script, Whose, library, node, quiet};
use xtask::paths::{self, Scratch};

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
    let tree = Scratch::new("resident");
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
    script.both_print("opened, mapped, unmapped");
}

#[test]
fn a_library_that_only_shares_a_stem_with_one_of_glibcs_is_ours_to_load() {
    let namesake = quiet("a").link_arg("-Wl,-soname,libutil.so.2").build();
    Script::new(&[&namesake], "open a @a; call a who").both_print("a");
}

//! What cannot be started ends with status 127 and says why, before any of it runs.

use std::path::{Path, PathBuf};

use crate::support::glibc::LOADER;
use crate::support::{answer, assert_refused, contents, directly, folder, program};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path};

/// A program that needs `libanswer.so`, and has no path by which to find it.
fn caller(library: Fixture) -> PathBuf {
    let program = program("calls_answer.c").link_arg("-L").link_arg(folder(&library.build()));
    program.link_args(["-lanswer", "-Wl,-z,lazy"]).build()
}

fn with_libraries(folder: &Path, program: &Path) -> Run {
    directly().arg("--library-path").arg(folder).arg(program)
}

#[test]
fn missing_library_is_named_with_the_places_tried() {
    let run = with_libraries("/absent".as_ref(), &caller(answer("answer", 1)));
    let start = "calls_answer: error while loading shared libraries: libanswer.so: not found";
    assert_refused(&run, &[start, "/absent/libanswer.so"]);
}

#[test]
fn truncated_library_is_named() {
    let (scratch, library) = (Scratch::new("truncated"), answer("answer", 1));
    scratch.write("libanswer.so", &paths::read(library.build())[..5000]);
    assert_refused(&with_libraries(&scratch, &caller(library)), &["/libanswer.so: ", "truncated"]);
}

#[test]
fn undefined_function_is_an_error_at_its_first_call_or_with_bind_now() {
    let other = answer("other", 1).build();
    let run = with_libraries(folder(&other), &caller(answer("answer", 1)));
    assert_eq!(run.stdout(), "started\n");
    let called = run.clone().arg("call").outcome();
    assert_eq!((called.status.code(), &*called.stdout), (Some(127), "started\n"));
    assert!(called.stderr.contains("calls_answer: undefined symbol: answer"), "{called:?}");
    assert_refused(&run.env("LD_BIND_NOW", "1"), &["undefined symbol answer"]);
}

#[test]
fn missing_version_is_named() {
    let versioned =
        |soname| answer("answer", 1).link_args([format!("-Wl,--default-symver,-soname,{soname}")]);
    let older = versioned("libolder.so").build();
    let run = with_libraries(folder(&older), &caller(versioned("libanswer.so")));
    assert_refused(&run, &["version libanswer.so not found in "]);
}

#[test]
fn what_is_not_a_dynamic_program_is_refused() {
    let scratch = Scratch::new("not-programs");
    let alone = Fixture::program("alone").generated("alone.c", "int main(void) { return 0; }");
    let musl = alone.clone().link_arg("-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1");
    for (file, cause) in [
        (scratch.join("absent"), "no such file"),
        (scratch.to_owned(), "is a directory"),
        (
            scratch.write("text", "plain text, long enough to hold an ELF header ".repeat(3)),
            "not an ELF",
        ),
        (Fixture::object().source(fixture_path!("calls_answer.c")).build(), "not a program"),
        (alone.clone().link_arg("-static").build(), "dynamic"),
        (alone.flag("-fPIE").link_arg("-static-pie").build(), "not a dynamically linked program"),
        (musl.build(), "built for musl"),
    ] {
        assert_refused(&directly().arg(&file), &[&format!("{}: ", file.display()), cause]);
    }
}

#[test]
fn bad_command_line_gets_the_usage() {
    assert_refused(&directly(), &["no program is named", "Usage: "]);
    assert_refused(&directly().arg("--argv0"), &["--argv0 needs a value"]);
    assert_refused(&directly().args(["--\x1b[2J", "/bin/true"]), &["unknown option --\\x1b[2J"]);
    assert_refused(&directly().arg("-cc1"), &["/proc/self/exe", "underpin run"]);
    assert!(directly().arg("--help").stdout().contains("--unwinder PATH"));
}

/// Runs a program with a copy of one of glibc's files that `change` has edited.
fn assert_refuses_changed(file: &str, change: impl FnOnce(&mut [u8]), parts: &[&str]) {
    let installed = Run::host("cc").arg(format!("-print-file-name={file}")).stdout();
    let (scratch, mut bytes) = (Scratch::new("changed-glibc"), paths::read(installed.trim_end()));
    let run = with_libraries(&scratch, &program("unwinder.c").build());
    scratch.write(file, &bytes);
    assert!(run.stdout().contains("libgcc_s.so.1"), "the unchanged copy works");
    change(&mut bytes);
    scratch.write(file, &bytes);
    assert_refused(&run, &[&["cannot use glibc 2."], parts].concat());
    assert!(!run.outcome().stderr.contains("loader: "), "a constructor ran");
}

/// The installed version, such as "2.36".
fn version() -> String {
    Run::host("getconf").arg("GNU_LIBC_VERSION").stdout().trim_end().replace("glibc ", "")
}

#[test]
fn glibc_of_an_unknown_release_is_refused_by_its_version() {
    let change = |file: &mut [u8]| {
        let text = version() + "\0";
        for at in 1..file.len() {
            // Not the name of a symbol version, such as GLIBC_2.36.
            if file[at..].starts_with(text.as_bytes()) && file[at - 1] != b'_' {
                file[at + 2..at + 4].copy_from_slice(b"99");
            }
        }
    };
    assert_refuses_changed("libc.so.6", change, &["glibc 2.99 (", "it knows 2.34 to 2.43"]);
}

#[test]
fn glibc_that_fails_a_cross_check_is_refused() {
    let version = version();
    for (function, what) in [
        ("dlclose", "_dl_dlfcn_hook"),
        ("clock_getres", "vDSO functions"),
        ("getauxval", "_dl_hwcap2"),
        ("_dl_find_object", "_dl_find_object"),
        ("pthread_getattr_np", "a thread's lock"),
    ] {
        let change = |file: &mut [u8]| contents(file, function).fill(0xcc);
        assert_refuses_changed("libc.so.6", change, &[&version, what]);
    }
    for (field, what) in [
        ("pthread_list", "header of struct pthread"),
        ("pthread_tid", "robust mutex list"),
        ("pthread_specific", "thread-specific data"),
        ("pthread_report_events", "user-stack flag"),
        ("pthread_nextevent", "size of a stack"),
        ("dtv_slotinfo_list_slotinfo", "list of modules"),
        ("rtld_global__dl_stack_user", "end of _rtld_global"),
        ("rtld_global__dl_tls_dtv_slotinfo_list", "_dl_stack_flags"),
        ("link_map_l_tls_modid", "struct link_map"),
    ] {
        let change = |file: &mut [u8]| contents(file, &format!("_thread_db_{field}"))[9] += 1;
        assert_refuses_changed("libc.so.6", change, &[&version, what]);
    }
    let change = |file: &mut [u8]| contents(file, "_rtld_global_ro").rotate_right(8);
    assert_refuses_changed(LOADER, change, &[&version, "start of _rtld_global_ro"]);
}

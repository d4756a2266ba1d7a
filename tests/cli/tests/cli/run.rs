//! `underpin run`, with `env` as the model.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use crate::support::{bare_library, underpin, whose_runtime};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist, fixture_path};

const MODES: [&[&str]; 2] = [&["run"], &["run", "--system-loader"]];

fn process_state() -> PathBuf {
    Fixture::program("state").source(fixture_path!("process_state.c")).build()
}

fn executable(scratch: &Scratch, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let draft = scratch.write("draft", contents);
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
    scratch.copy(draft, name)
}

#[test]
fn system_loader_swaps_only_the_unwinder() {
    let output = underpin(MODES[1]).arg(whose_runtime()).stdout();
    let [caught, unwinder, started] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert_eq!(
        (caught, Path::new(unwinder)),
        ("caught", &*dist::libgcc_s().canonicalize().unwrap())
    );
    assert!(started.contains("/ld-linux"), "{started}");
}

#[test]
fn program_runs_on_our_interpreter_and_unwinder() {
    let [unwinder, interpreter] =
        [dist::libgcc_s(), dist::interpreter()].map(|p| p.canonicalize().unwrap());
    let expected = format!("caught\n{}\n{}\n", unwinder.display(), interpreter.display());
    assert_eq!(underpin(MODES[0]).arg(whose_runtime()).stdout(), expected);
}

#[test]
fn arguments_environment_descriptors_and_signals_are_as_under_env() {
    let program = process_state();
    let start = |runner: Run, disturb: bool| {
        let runner = runner.args(["state", "", "--help", "--", "a b"]);
        let mut command = runner.command();
        command.env_clear().env("PATH", program.parent().unwrap()).env("LD_LIBRARY_PATH", "/none");
        let unusual_state = || {
            // SAFETY: these calls are async-signal-safe, and the set is initialised before use.
            unsafe {
                let mut blocked = std::mem::zeroed();
                libc::sigaddset(&mut blocked, libc::SIGUSR1);
                libc::sigprocmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                libc::dup2(2, 40);
                libc::close(0);
            }
            Ok(())
        };
        if disturb {
            // SAFETY: the closure allocates nothing and takes no lock.
            unsafe { command.pre_exec(unusual_state) };
        }
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for disturb in [false, true] {
        let expected = start(Run::host("/usr/bin/env"), disturb);
        assert_eq!(expected.0, Some(42));
        assert_eq!(expected.1.contains("signal 13: ignored 1"), disturb);
        for mode in MODES {
            assert_eq!(start(underpin(mode), disturb), expected, "{mode:?}");
        }
    }
}

#[test]
fn sanitised_program_runs() {
    let program = Fixture::program("asan").source(fixture_path!("whose_runtime.cc"));
    let program = program.flag("-fsanitize=address").build();
    for mode in MODES {
        let output = underpin(mode).arg(&program).env("ASAN_OPTIONS", "detect_leaks=0").stdout();
        assert!(output.starts_with("caught\n"), "{output}");
    }
}

#[test]
fn death_by_signal_is_passed_on() {
    for mode in MODES {
        let outcome = underpin(mode).args(["sh", "-c", "kill -TERM $$"]).outcome();
        assert_eq!(outcome.signal(), Some(libc::SIGTERM), "{outcome:?}");
    }
}

#[test]
fn scripts_get_the_arguments_that_the_kernel_gives() {
    let scratch = Scratch::new("scripts");
    scratch.copy(process_state(), "state");
    executable(&scratch, "plain", "#!./state\n");
    executable(&scratch, "spaced", "#! \t./state  -a  b \t\nrest\n");
    executable(&scratch, "nested", "#!./plain one");
    executable(&scratch, "through-env", "#!/usr/bin/env state\n");
    executable(&scratch, "split-by-env", "#!/usr/bin/env -S state -x\n");
    executable(&scratch, "no-line", "echo \"argument $0 $1\" >&2; exit 42\n");
    executable(&scratch, "-dash", "#!./state\n");
    for script in
        ["./plain", "spaced", "./nested", "./through-env", "./split-by-env", "no-line", "-dash"]
    {
        let arguments = |runner: Run| {
            let outcome =
                runner.args(["--", script, "x"]).dir(&*scratch).env("PATH", &*scratch).outcome();
            assert_eq!(outcome.status.code(), Some(42), "{script}: {outcome:?}");
            outcome.stderr.lines().filter(|line| line.starts_with("argument")).collect::<String>()
        };
        let expected = arguments(Run::host("/usr/bin/env"));
        for mode in MODES {
            assert_eq!(arguments(underpin(mode)), expected, "{script} {mode:?}");
        }
    }
}

#[test]
fn script_through_env_still_runs_on_our_runtime() {
    let scratch = Scratch::new("env-script");
    let (script, program) = (executable(&scratch, "s", "#!/usr/bin/env whose\n"), whose_runtime());
    let output = underpin(MODES[0]).arg(script).env("PATH", program.parent().unwrap()).stdout();
    assert!(output.ends_with("/ld-underpin.so\n"), "{output}");
}

#[test]
fn path_search_passes_over_what_cannot_run() {
    let scratch = Scratch::new("path");
    scratch.write("first/state", "not executable");
    scratch.write("second/state/is-a-folder", "");
    scratch.copy(process_state(), "state");
    // The empty entry at the end means the working directory.
    let run = underpin(MODES[0]).arg("state").dir(&*scratch);
    assert_eq!(run.clone().env("PATH", "first:second:").outcome().status.code(), Some(42));
    assert_eq!(run.env("PATH", "first:second").outcome().status.code(), Some(126));
}

#[test]
fn mistake_in_the_arguments_is_not_taken_for_a_status_of_the_program() {
    let status = |args: &[&str]| underpin(args).outcome().status.code().unwrap();
    let expected = Run::host("/usr/bin/env").arg("--bogus").outcome().status.code().unwrap();
    assert_eq!([status(&["run", "--bogus", "true"]), status(&["run"])], [expected; 2]);
    assert_eq!([status(&["run", "--help"]), status(&["eh", "--bogus"])], [0, 2]);
}

#[test]
fn system_loader_that_cannot_be_used_is_the_fault_of_the_program() {
    for (interpreter, status, cause) in [
        ("/absent/ld-underpin.so", 126, "leave out --system-loader"),
        ("/absent/ld-linux.so.2", 127, "bad interpreter /absent/ld-linux.so.2: No such file"),
    ] {
        let program = Fixture::program("p").source(fixture_path!("process_state.c"));
        let program = program.link_arg(format!("-Wl,--dynamic-linker={interpreter}")).build();
        let outcome = underpin(MODES[1]).arg(program).outcome();
        assert!(outcome.stderr.contains(cause), "{outcome:?}");
        assert_eq!(outcome.status.code(), Some(status));
    }
}

#[test]
fn what_cannot_run_is_explained() {
    let scratch = Scratch::new("refused");
    let program =
        |flag| Fixture::program("p").source(fixture_path!("process_state.c")).flag(flag).build();
    let mut foreign = paths::read(process_state());
    executable(&scratch, "cut", &foreign[..1000]);
    foreign[18] = 183;
    executable(&scratch, "foreign", foreign);
    scratch.copy(program("-static"), "static");
    scratch.copy(program("-static-pie"), "static-pie");
    scratch.copy(program("-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1"), "musl");
    scratch.copy(bare_library("thread_locals.c", &[]).build(), "library");
    scratch.write("text", "echo");
    executable(&scratch, "crlf", "#!/bin/sh\r\n");
    executable(&scratch, "loop", "#!./loop\n");
    executable(&scratch, "binary", b"MZ\0\0");
    for (name, status, cause) in [
        ("absent", 127, "No such file"),
        ("text", 126, "Permission denied"),
        (".", 126, "Is a directory"),
        ("cut", 126, "truncated"),
        ("foreign", 126, "aarch64 program cannot run on x86-64"),
        ("static", 126, "statically linked"),
        ("static-pie", 126, "statically linked"),
        ("musl", 126, "not a glibc program"),
        ("library", 126, "not a program"),
        (
            "crlf",
            127,
            r"/bin/sh\x0d: No such file or directory (the script has Windows line endings)",
        ),
        ("loop", 126, "too many scripts"),
        ("binary", 126, "neither an ELF file nor a script"),
    ] {
        for mode in MODES {
            let outcome = underpin(mode).arg(format!("./{name}")).dir(&*scratch).outcome();
            let named = outcome.stderr.starts_with(&format!("underpin: ./{name}: "));
            assert!(named && outcome.stderr.contains(cause), "{name}: {outcome:?}");
            assert_eq!(outcome.status.code(), Some(status), "{name}");
        }
    }
}

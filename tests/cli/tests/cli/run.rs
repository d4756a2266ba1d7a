//! `underpin run`, with `env` as the model.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use crate::support::{MODES, bare_library, on_underpin, underpin, whose_runtime};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path};

fn process_state() -> PathBuf {
    Fixture::program("state").source(fixture_path!("process_state.c")).build()
}

fn executable(scratch: &Scratch, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let draft = scratch.write("draft", contents);
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
    scratch.copy(draft, name)
}

#[test]
fn program_gets_our_unwinder_and_by_default_our_interpreter() {
    for mode in MODES {
        let outcome = underpin(mode).arg(whose_runtime()).outcome();
        assert_eq!((outcome.stdout, outcome.stderr), (on_underpin(mode), String::new()));
    }
}

#[test]
fn assignments_come_before_the_program_and_affect_its_search() {
    let program = process_state();
    let path = format!("PATH={}", program.parent().unwrap().display());
    let words = ["A=1", "B=x=y z", "A=", &path, "state", "C=argument"];
    let expected = Run::host("/usr/bin/env").args(words).outcome();
    assert!(expected.stderr.contains("variable B=x=y z\n"), "{expected:?}");
    assert_eq!(underpin(&["run", "--no-children"]).args(words).outcome(), expected);
    for mistake in [&["A=1"][..], &["=1", "true"]] {
        assert_eq!(underpin(&["run"]).args(mistake).outcome().status.code(), Some(125));
    }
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
            assert_eq!(start(underpin(mode).arg("--no-children"), disturb), expected, "{mode:?}");
            let (status, state) = start(underpin(mode), disturb);
            let is_ours =
                |line: &&str| line.contains(" LD_AUDIT=") || line.contains(" UNDERPIN_RUN=");
            let state = state.split_inclusive('\n').filter(|line| !is_ours(line)).collect();
            assert_eq!((status, state), expected, "{mode:?}");
        }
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
    let run = underpin(&["run", "--no-children"]);
    let output = run.arg(script).env("PATH", program.parent().unwrap()).stdout();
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
fn what_cannot_run_is_explained() {
    let scratch = Scratch::new("refused");
    let program =
        |flag| Fixture::program("p").source(fixture_path!("process_state.c")).flag(flag).build();
    let mut foreign = paths::read(process_state());
    executable(&scratch, "cut", &foreign[..1000]);
    foreign[18] = 183;
    executable(&scratch, "foreign", foreign);
    scratch.copy(program("-Wl,--dynamic-linker=/absent/ld-linux.so.2"), "no-loader");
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
        ("no-loader", 127, "bad interpreter /absent/ld-linux.so.2: No such file"),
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

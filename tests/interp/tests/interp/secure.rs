//! With `AT_SECURE`, the environment is not trusted.

use std::path::Path;

use crate::support::{answer, assert_refused, folder, interpreter, naming, program, witnessed};
use xtask::paths::Scratch;
use xtask::{Fixture, Run, fixture_path};

fn as_privileged(program: &Path) -> Run {
    let launcher = Fixture::program("as_privileged").source(fixture_path!("as_privileged.c"));
    Run::new(launcher.build()).arg(program)
}

#[test]
fn dangerous_variables_are_ignored_and_removed() {
    let other = answer("answer", 2).build();
    let program = naming(interpreter(), crate::command::reporter());
    let run = as_privileged(&program)
        .arg(format!("LD_PRELOAD={}", other.display()))
        .args(["GCONV_PATH=/absent", "KEPT=1", "TMPDIR=/a", "TMPDIR=/b", "TMPDIRECTORY=2"])
        .args(["UNDERPIN_TRACE=1", "LD_TRACE_LOADED_OBJECTS=1", "GLIBC_TUNABLES=a=b"])
        .arg(format!("LD_LIBRARY_PATH={}", folder(&other).display()));
    let outcome = witnessed("ld-underpin.so", run.outcome());
    let expected = "variable KEPT=1\nvariable TMPDIRECTORY=2\nanswer 1\n\
        trusts its environment 0\nhas standard input 1\n";
    assert_eq!(outcome.stdout, format!("argument {}\n{expected}", program.display()));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn origin_of_the_program_is_not_searched() {
    let scratch = Scratch::new("secure-origin");
    scratch.copy(answer("answer", 1).build(), "libanswer.so");
    let program = program("calls_answer.c").link_arg("-L").link_arg(&*scratch);
    let program = naming(interpreter(), program.link_args(["-lanswer", "-Wl,-rpath,$ORIGIN"]));
    let program = scratch.copy(program, "program");
    assert_eq!(Run::new(&program).stdout(), "started\n");
    assert_refused(&as_privileged(&program), &["libanswer.so: not found"]);
}

#[test]
fn origin_of_a_library_is_still_searched() {
    let outcome = as_privileged(&naming(interpreter(), program("converts.c"))).outcome();
    assert!(witnessed("ld-underpin.so", outcome).status.success());
}

#[test]
fn privileged_interpreter_is_not_a_command() {
    assert_refused(&as_privileged(interpreter()), &["refusing to lend privileges"]);
}

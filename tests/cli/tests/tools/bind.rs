//! `underpin bind`. What its traits do is tested by the `cxx-libraries` suite.

use std::os::unix::fs::symlink;

use crate::support::underpin;
use xtask::paths::Scratch;
use xtask::tool;

const HEADER: &str = "struct Log { virtual void print(const char *, ...); virtual LEVEL level(); };
struct Sink { virtual void put(char) = 0; };\n";

#[test]
fn traits_are_printed_with_any_clang_on_the_path() {
    let scratch = Scratch::new("bind");
    scratch.write("log.h", HEADER);
    symlink(tool::require("clang++-19", "clang-19"), scratch.join("clang++-19")).unwrap();
    scratch.write("clang++-9", "an older one, which is not chosen");
    let bind = underpin(&["bind", "log.h", "Log", "Sink"]).dir(&*scratch).env("PATH", &*scratch);

    let source = bind.clone().args(["--skip", "print", "--", "-DLEVEL=short"]).stdout();
    for part in ["pub trait Log: Send + Sync {", "fn level(&self) -> i16;", "pub trait Sink"] {
        assert!(source.contains(part), "{part}: {source}");
    }
    let source = bind.clone().args(["--skip=print", "--one-thread", "--", "-DLEVEL=int"]).stdout();
    assert!(source.contains("pub trait Log {"), "{source}");

    let refused = bind.args(["--", "-DLEVEL=int"]).outcome();
    let message = "underpin: log.h: Log::print(const char *, ...): it is variadic. \
        With `--skip print`, it is always inherited\n";
    assert_eq!((refused.status.code(), &*refused.stdout, &*refused.stderr), (Some(1), "", message));
}

#[test]
fn without_clang_it_says_what_to_install() {
    let outcome = underpin(&["bind", "log.h", "Log"]).env("PATH", "/absent").outcome();
    assert!(
        outcome.status.code() == Some(1) && outcome.stderr.contains("install clang"),
        "{outcome:?}"
    );
}

//! What must not compile. Each fixture is a prelude that does, then cases that each start with
//! `// rejected: ` and a part of the error that they must give.

use std::fs;

use crate::support::rust::{self, Panic};
use xtask::fixture_path;
use xtask::paths::Scratch;

fn all_cases_are_rejected(fixture: &str) {
    let text = fs::read_to_string(fixture_path!("rejected").join(fixture)).unwrap();
    let scratch = Scratch::new("rejected");
    let compile = |source: String| {
        let rustc = rust::rustc(&scratch.write("case.rs", source), Panic::Unwind);
        rustc.args(["--crate-type=lib", "--emit=obj", "--out-dir"]).arg(&*scratch).outcome()
    };
    let (prelude, cases) = text.split_once("// rejected: ").unwrap();
    assert_eq!(compile(prelude.to_owned()).stderr, "");

    let mut wrong = Vec::new();
    for case in cases.split("// rejected: ") {
        let (message, code) = case.split_once('\n').unwrap();
        let outcome = compile(format!("{prelude}{code}"));
        if outcome.status.success() || !outcome.stderr.contains(message) {
            wrong.push(format!("expected {message:?} for\n{code}but got\n{}", outcome.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn handles_cannot_outlive_their_storage_or_gain_send() {
    all_cases_are_rejected("stack.rs");
}

#[test]
fn unsupported_cxx_is_a_compile_error_that_says_so() {
    all_cases_are_rejected("cxx.rs");
}

#[test]
fn what_a_segment_cannot_hold_is_a_compile_error() {
    all_cases_are_rejected("frozen.rs");
}

#[test]
fn dotnet_object_cannot_refer_to_a_shorter_lived_one() {
    all_cases_are_rejected("dotnet.rs");
}

//! However a header names and writes its types, the traits mean the same ones.

use std::sync::LazyLock;

use crate::program::{Program, Standard, bind, fixture, generate};

static BINDINGS: LazyLock<String> = LazyLock::new(|| {
    generate(&bind(fixture("spellings.h"), &["Atlas", "Both", "Lexer", "Keeper"]))
});

#[test]
fn no_type_is_taken_for_another() {
    let driver = Standard::Gnu.driver().generated("empty.cc", "").build();
    let program = Program::build(&fixture("spellings.rs"), &BINDINGS, &driver, &["-lstdc++"]);
    assert_eq!(program.run_checked().stdout(), "[2, 3, 4, 5] 7\n");
}

#[test]
fn a_path_in_the_name_of_a_type_stays_in_its_comment() {
    let lines = Vec::from_iter(BINDINGS.lines().filter(|line| line.contains("not code.h")));
    let is_comment = |line: &&str| line.trim_start().starts_with("//");
    assert!(lines.len() == 3 && lines.iter().all(is_comment), "{lines:?}");
}

#[test]
fn safe_code_cannot_keep_the_view_in_a_struct() {
    let source = "include!(env!(\"BINDINGS\"));
        fn keep(token: Token) -> &'static [u8] { token.text.assume_init().as_bytes() }
        fn main() {}";
    let errors = Program::errors(source, &BINDINGS);
    assert!(errors.contains("call to unsafe function"), "{errors}");
}

//! `cargo xtask`: the project's automation.

mod cargo;
mod suites;
mod tree;

use std::process::ExitCode;
use std::{env, panic};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  test [NAME...|--all]   the tests that need only Rust, cc and c++; or further suites
  bench [NAME [ROW...]]  Underpin beside its peers
  dist                   build the shipped files in target/dist/";

fn main() -> ExitCode {
    // A failure's message is written for the user; a backtrace would only bury it.
    panic::set_hook(Box::new(|info| eprintln!("error: {}", info.payload_as_str().unwrap_or("?"))));
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test", ref names @ ..] => suites::test(names),
        ["bench", ref words @ ..] => suites::bench(words),
        ["dist"] => println!("{}", tree::build().display()),
        ["help" | "--help" | "-h"] => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

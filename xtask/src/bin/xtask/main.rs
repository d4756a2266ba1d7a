//! `cargo xtask`: the project's automation.

mod cargo;
mod demo;
mod suites;
mod toolchain;

use std::process::ExitCode;
use std::{env, panic};

use xtask::package;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo                   the main job, narrated
  test                   every test that needs only Rust, cc and c++ with binutils
  test NAME...           suites that need more; --further runs them all, and --all everything
  bench [NAME [ROW...]]  Underpin beside its peers
  hobby-os               boot the example kernel in QEMU
  dist                   build the shipped files in target/dist/
  dist-musl TARGET CC    build the unwinder for a Rust target with musl, linking with CC
  package                write a wheel, a tarball and a .deb in target/packages/";

fn main() -> ExitCode {
    // A failure's message is written for the user; a backtrace would only bury it.
    panic::set_hook(Box::new(|info| eprintln!("error: {}", info.payload_as_str().unwrap_or("?"))));
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::show(),
        ["test", ref names @ ..] => suites::test(names),
        ["bench", ref words @ ..] => suites::bench(words),
        ["hobby-os"] => suites::hobby_os(),
        ["dist"] => println!("{}", xtask::dist::whole().display()),
        ["dist-musl", target, cc] => {
            println!("{}", xtask::dist::musl_unwinder(target, cc.as_ref(), |it| it).display());
        }
        ["package"] => {
            for build in [package::tarball, package::deb, package::wheel] {
                println!("{}", build().display());
            }
        }
        ["help" | "--help" | "-h"] => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

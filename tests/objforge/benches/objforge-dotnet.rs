//! A .NET object that escapes into a call: forged by Rust in the caller's frame, and from `new`.

#[path = "../tests/support/mod.rs"]
mod support;

use support::dotnet;
use xtask::bench::{Table, self_timed};

fn main() {
    let table = Table::new("Create and call a .NET object that escapes", "ns", &["new"]);
    if dotnet::root().is_none() {
        return println!("| not run: {} | | | |", dotnet::MISSING);
    }
    let program = dotnet::program();
    let side = |way| self_timed(program.clone().arg(way));
    for (case, way) in [("copy of a prototype", "Copied"), ("a call to Rust for each", "Forged")] {
        table.row(case, side(way), vec![Some(side("New"))]);
    }
}

//! A .NET object that escapes into a call: forged by Rust in the caller's frame, and from `new`.

#[path = "../tests/support/mod.rs"]
mod support;

use support::dotnet;
use xtask::bench::{Table, self_timed};

fn main() {
    let table = Table::new("Create and call a .NET object that escapes", "ns", &["new"]);
    if dotnet::root().is_none() {
        return println!("| not run: {} | | | | |", dotnet::MISSING);
    }
    let program = dotnet::program();
    let [forged, heap] = ["time-forged", "time-heap"].map(|it| self_timed(program.clone().arg(it)));
    table.row("two ints", Some(1.0 / 0.39), forged, vec![Some(heap)]);
}

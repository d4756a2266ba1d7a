//! Objects that Rust lays out, on a real .NET runtime.

mod support;

use std::sync::LazyLock;

use xtask::Run;

/// Runs the fixture under both collectors, and shows what it printed.
fn expect(scenario: &str, expected: &str) {
    static PROGRAM: LazyLock<Run> = LazyLock::new(support::dotnet::program);
    for (collector, server) in [("workstation", "0"), ("server", "1")] {
        let printed = PROGRAM.clone().arg(scenario).env("DOTNET_gcServer", server).stdout();
        print!("\n.NET, {collector} collector:\n{printed}");
        assert_eq!(printed, expected);
    }
}

#[test]
fn object_forged_on_the_stack_answers_virtual_calls_and_allocates_nothing() {
    expect(
        "stack",
        "(8, 16) is a Point, in no generation, on the stack: True
(8, 512) is a Point, in no generation, on the stack: True
Rust reads back X = 64
a new Point is in a generation
Copied: 1000 points sum to 515500 and allocate 0 bytes
Forged: 1000 points sum to 515500 and allocate 0 bytes
New: 1000 points sum to 515500 and allocate 24000 bytes
",
    );
}

#[test]
fn registered_frozen_segment_survives_a_compacting_collection() {
    expect(
        "segment",
        "registered: True
before: [(1, 2), Zoë 🦦 #9, [3, 5, 7], [], '', 'ab', null]
compacted: True, heap object moved: True
after: [(1, 2), Zoë 🦦 #9, [3, 5, 7], [], '', 'ab', null]
root moved: False, in no generation
fields reordered: True
",
    );
}

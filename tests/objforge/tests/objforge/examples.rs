//! The crate's examples print what they promise.

use crate::support::rust;
use xtask::Target;

fn output(example: &str) -> String {
    let cargo = rust::cargo("run").args(["--example", example]);
    cargo.env("CXX", Target::CURRENT.gnu_tool("g++")).stdout()
}

#[test]
fn stack_object_calls_downcasts_and_drops() {
    assert_eq!(
        output("stack_object"),
        "area 128: a handle of 8 bytes to an object of 24, forged: true
area 4096 after a downcast and a write
dropped a 2 by 5 rectangle
areas in an arena: [9, 10]
the arena is full: 24 bytes needed, 16 left
dropped a 8 by 512 rectangle
"
    );
}

#[test]
fn pmr_arena_serves_a_vector_and_throws_when_full() {
    let output = output("pmr_arena");
    let expected = "C++ allocates from a 10StackArena
after 64 numbers, C++ caught a 9ArenaFull: the arena is full: 512 bytes needed";
    assert!(output.starts_with(expected), "{output}");
}

#[test]
fn frozen_graph_walks_a_mapped_cycle() {
    assert_eq!(
        output("frozen_graph"),
        "116 bytes, mapped read-only
Zürich, platforms [3, 4]
a tunnel of 900 m
Zürich, platforms [3, 4]
cut short: the segment is truncated: 60 bytes of 116
"
    );
}

#[test]
fn frozen_migration_converts_a_file_once() {
    let book = r#"{"Ada": Some(Phone { number: 5550100 }), "Max": None, "Zoë": Some(Email("zoe@example.org"))}
write to zoe@example.org
"#;
    assert_eq!(output("frozen_migration"), format!("migrated 3 people\n{book}{book}"));
}

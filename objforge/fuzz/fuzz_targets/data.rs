//! Segments with maps, options and enums with fields: what is frozen thaws as it was, and whatever
//! is accepted after damage can be read, searched and thawed.
#![no_main]

use underpin_objforge::frozen::{self, Bytes};

#[path = "../../../tests/objforge/tests/support/depot.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod depot;

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u16, u8)>, &[u8])| {
    // Random bytes seldom put lists where they must be, so the input builds a segment to damage.
    let (is_graph, damage, choices) = input;
    let damaged = |mut bytes: Bytes| {
        let length = bytes.len();
        damage.iter().for_each(|&(at, byte)| bytes[usize::from(at) % length] = byte);
        bytes
    };
    let mut choices = depot::Choices(choices);
    if is_graph {
        let bytes = choices.fleet();
        depot::inspect(&bytes).unwrap();
        let _ = depot::inspect(&damaged(bytes));
        return;
    }
    let value = choices.value(140);
    match frozen::freeze(&value) {
        Ok(bytes) => {
            assert_eq!(frozen::thaw(&bytes), Ok(value));
            let _ = depot::round_trip(&damaged(bytes));
        }
        Err(error) => assert_eq!(error, frozen::Error::TooDeep),
    }
});

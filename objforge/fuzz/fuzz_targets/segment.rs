//! Whatever `open` accepts can be walked without leaving its bytes.
#![no_main]

use underpin_objforge::frozen::Bytes;

#[path = "../../../tests/objforge/tests/support/zoo.rs"]
mod zoo;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The input is laid over a good segment, so that no corpus is needed to get past the header.
    let mut bytes = zoo::sample().to_vec();
    bytes.resize(bytes.len().max(input.len()), 0);
    bytes.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);
    let _ = zoo::tour(&Bytes::from(&*bytes));
});

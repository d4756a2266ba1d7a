//! Maps, links and checks any bytes as a library, without running them, and undoes that.
//!
//! Seed the corpus with a few small shared libraries.

#![no_main]

use std::ops::ControlFlow;

use underpin_rtld::{Library, Namespace, OpenOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let namespace = Namespace::new().unwrap();
    let options =
        OpenOptions::new().bytes(bytes).namespace(&namespace).lazy(bytes.len().is_multiple_of(2));
    // SAFETY: nothing writes to the system's libraries.
    if let Err(error) = unsafe { Library::verify("fuzzed", options) } {
        assert!(!error.to_string().contains(char::is_control));
    }
    let left = underpin_rtld::hosted::loader().for_each_object(|_| ControlFlow::Break(()));
    assert!(left.is_none());
});

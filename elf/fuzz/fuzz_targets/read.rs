//! No bytes may make the ELF model panic, hang or read out of bounds.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tests_elf::read_everything(bytes);
});

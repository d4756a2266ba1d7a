//! No file makes the class decoder panic or hang. Seed it with small C++ libraries.
#![no_main]

use underpin_objforge::rtti::{Elf, Library};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(Ok(library)) = Elf::parse(file).map(Library::new) else { return };
    for class in library.indexed().classes().flatten() {
        class.bases().for_each(drop);
        for slot in class.tables().flatten().flat_map(|table| table.slots()).flatten() {
            std::hint::black_box(slot.is_pure());
        }
    }
});

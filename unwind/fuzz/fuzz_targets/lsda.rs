//! Any bytes, read as an LSDA, give values or errors, and every iterator ends.

#![no_main]

use underpin_unwind::lsda::{Action, Lsda};
use underpin_unwind::{Machine, Region};

libfuzzer_sys::fuzz_target!(|input: (bool, u64, u64, &[u8])| {
    let (narrow, address, function, bytes) = input;
    let machine = if narrow { Machine::I386 } else { Machine::X86_64 };
    let Ok(lsda) = Lsda::parse(Region::new(address, bytes, machine), function) else { return };
    for site in lsda.call_sites().flatten() {
        if let Ok(Some(found)) = lsda.call_site_at(site.range().start) {
            assert!(found.range().contains(&site.range().start));
        }
        for action in lsda.actions(&site).take(64).flatten() {
            match action {
                Action::Cleanup => {}
                Action::Catch(number) => _ = lsda.type_entry(number),
                Action::Specification(number) => {
                    lsda.specification(number)
                        .flatten()
                        .for_each(|number| _ = lsda.type_entry(number));
                }
            }
        }
    }
});

//! Any bytes, read as unwind tables, give rows or errors; and a row's recipe agrees with the
//! general evaluator.

#![no_main]

use underpin_unwind::cfi::{EhFrame, EhFrameHdr};
use underpin_unwind::{Machine, Region, check_recipe};

libfuzzer_sys::fuzz_target!(|input: (bool, u64, &[u8])| {
    let (arm, address, bytes) = input;
    let (machine, column) = if arm { (Machine::AARCH64, 30) } else { (Machine::X86_64, 16) };

    // The bytes are tried as whole sections, and as the instructions of a well-formed FDE.
    let mut wrapped = vec![12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, column, 0x0c, 7, 8];
    wrapped.extend([20 + bytes.len() as u32, 20].into_iter().flat_map(u32::to_le_bytes));
    wrapped.extend([0x1000, 0x100].into_iter().flat_map(u64::to_le_bytes));
    wrapped.extend(bytes);
    for bytes in [bytes, &wrapped] {
        let region = Region::new(address, bytes, machine);
        let section = EhFrame::new(region);
        if let Ok(fde) = EhFrameHdr::parse(region).and_then(|index| index.find(&section, address)) {
            assert!(fde.range().contains(&address));
        }
        for fde in section.fdes().flatten() {
            fde.rows().take(32).flatten().for_each(|row| _ = check_recipe(machine, &fde, &row));
        }
    }
});

//! Checks of `map`, which a platform need not have.

use super::files::Sample;
use super::memory::Block;
use super::{Kit, Outcome, Stop, from, require};
use crate::platform::{Access, MapRequest, OsError, Placement};

/// Maps pages where nothing is yet.
fn map(kit: &Kit<'_>, request: MapRequest, if_unsupported: &'static str) -> Outcome<Block> {
    // SAFETY: no caller passes `Placement::Over`, or less access than to read and write.
    unsafe {
        match kit.platform.map(&request) {
            Err(OsError::Unsupported) => Err(Stop::Skipped(if_unsupported)),
            mapped => Block::adopt(kit, mapped.map_err(from("map"))?, request.size),
        }
    }
}

pub(super) fn zeroed(kit: &Kit<'_>) -> Outcome {
    const NO_MAP: &str = "there is no map, so allocated pages are used";
    let size = 3 * kit.page()?;
    let map = |placement| map(kit, MapRequest::zeroed(placement, size, Access::READ_WRITE), NO_MAP);
    // A platform that hands out used pages will probably hand out these.
    map(Placement::Anywhere)?.fill(0xa5);
    let block = map(Placement::Anywhere)?;
    require(block.is_all(0), "the pages are not zeroed")?;

    block.fill(0xa5);
    let address = block.address();
    let is_refused = map(Placement::At(address)).is_err();
    require(is_refused && block.is_all(0xa5), "Placement::At must fail where pages are in use")?;
    drop(block);
    match map(Placement::At(address)) {
        Ok(block) => require(block.address() == address, "Placement::At mapped somewhere else"),
        // Fixed addresses are optional, and another thread may have taken this one.
        Err(_) => Ok(()),
    }
}

pub(super) fn file(kit: &Kit<'_>) -> Outcome {
    const NO_MAP: &str = "map takes no files, so they are copied";
    let (page, sample) = (kit.page()?, Sample::open(kit, 0)?);
    // As the loader does: the whole span first, then other things over parts of it.
    let last = sample.length()?.saturating_sub(1) / page as u64 * page as u64;
    let mapped = Sample::open(kit, 0)?;
    let of_file = |placement, pages, offset| {
        MapRequest::of_file(placement, pages * page, Access::READ_WRITE, mapped.file, offset)
    };
    let block = map(kit, of_file(Placement::Anywhere, 3, 0), NO_MAP)?;
    let over = |index| Placement::Over(block.address() + index * page);
    for request in
        [of_file(over(1), 1, last), MapRequest::zeroed(over(2), page, Access::READ_WRITE)]
    {
        // SAFETY: the page is one of ours, and nothing needs its contents.
        let start = unsafe { kit.platform.map(&request) }.map_err(from("map"))?;
        let is_in_place = Placement::Over(start.addr().get()) == request.placement;
        require(is_in_place, "Placement::Over mapped somewhere else")?;
    }
    drop(mapped);

    for (index, offset) in [0, last].into_iter().enumerate() {
        let mut buffer = [0; 256];
        let expected = sample.read(offset, &mut buffer)?;
        let agrees = expected.iter().zip(index * page..).all(|(&byte, at)| block.byte(at) == byte);
        require(agrees, "a mapping does not hold what read finds at its offset")?;
    }
    require((2 * page..3 * page).all(|at| block.byte(at) == 0), "the pages are not zeroed")?;

    // SAFETY: the page is ours and writable. The file's first byte is put back at once.
    let is_private = unsafe {
        let first = block.start.replace(0);
        let is_private = sample.read(0, &mut [0]).map(|read| read == [first]);
        block.start.write(first);
        is_private?
    };
    require(is_private, "a write to a mapping reached the file")
}

//! Recognises clang's relative vtables, so that they are neither misread nor called malformed.
//! Their entries are 32 bits, and a slot holds a distance from the table's first slot.

use super::Library;
use super::library::Word;
use underpin_elf::Vaddr;

/// Whether the `size` bytes at `start` are such a vtable.
pub(super) fn is_vtable(library: &Library, start: Vaddr, size: u64) -> bool {
    let is_pointer = |at| matches!(library.word(at), Ok(Word::Pointer(_)));
    let mut words = (0..size / library.word_size()).map(|at| library.step(start, at as i64));
    if words.any(is_pointer) {
        return false;
    }
    let entries = library.elf().bytes(start, size).unwrap_or_default().as_chunks().0;
    let entry = |index: usize| entries.get(index).map_or(0, |&it| i32::from_le_bytes(it));
    let segment = |at| library.elf().segments().containing(at, 1);
    (2..=entries.len()).filter(|&first| entry(first - 2) == 0).any(|first| {
        let target = |index| {
            let distance = Some(i64::from(entry(index))).filter(|&it| it != 0)?;
            Some(start.offset(4 * first as u64).offset(distance as u64))
        };
        // The entry before the first slot leads to a pointer to the `type_info`.
        target(first - 1).is_some_and(is_pointer)
            || target(first).and_then(segment).is_some_and(|it| it.permissions.execute)
    })
}

/// A `type_info` whose own vtable is relative: it points two 32-bit entries into it, not two words.
#[cfg(feature = "alloc")]
pub(super) fn type_info(library: &Library) -> Option<Vaddr> {
    let mut relocations = library.pointers.relocations().filter(|it| it.addend == Some(8));
    let found = relocations.find(|relocation| {
        let symbol = library.pointers.follow(relocation).ok().and_then(|it| it.symbol);
        library.word_size() == 8 && symbol.is_some_and(|it| it.starts_with(b"_ZTVN10__cxxabiv1"))
    });
    found.map(|relocation| relocation.address)
}

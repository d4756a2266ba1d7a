//! Finds the vtables whose symbols were stripped, by their shape: a zero, a pointer to a class's
//! `type_info`, and pointers to code. With no symbol to give its size, each ends where that stops.

use super::bases::TypeInfo;
use super::class::Vtable;
use super::library::Word;
use super::{Class, Library};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use underpin_elf::{Pointee, Vaddr};

/// More offsets than a real class has between two of its tables.
const MAX_OFFSETS: i64 = 1024;

pub(super) fn vtables<'a>(library: &Library<'a>) -> Vec<Vtable<'a>> {
    let named = library.vtable_symbols();
    let named = named.filter_map(|(name, symbol)| Class::from_symbol(library, name, &symbol).ok());
    let mut seen: BTreeSet<_> = named.filter_map(|class| class.vtable.type_info?.address).collect();

    let mut found: Vec<_> = pointers(library).filter_map(|at| vtable(library, at)).collect();
    // A class with virtual bases lends its `type_info` to the construction vtables of classes that
    // derive from it. Its own vtable is the one in which those bases are nearest.
    found.sort_by_cached_key(|&vtable| {
        let offsets = Class::new(library, vtable).bases().map(|base| Some(base.ok()?.offset));
        (offsets.map(|offset| offset.unwrap_or(u64::MAX)).max(), vtable.first)
    });
    found.retain(|vtable| {
        vtable.type_info.and_then(|it| it.address).is_some_and(|it| seen.insert(it))
    });
    found.sort_by_key(|vtable| vtable.first);
    found
}

/// The address of every word that may be a pointer.
fn pointers(library: &Library) -> impl Iterator<Item = Vaddr> {
    let word = library.word_size();
    let segments = library.elf().segments().loads().filter(|_| library.is_fixed);
    let all = segments.flat_map(move |segment| {
        let start = Vaddr(segment.vaddr.0 & !(word - 1));
        (0..=segment.file_size / word).map(move |index| start.offset(index * word))
    });
    let relocated = library.pointers.relocations().map(|relocation| relocation.address);
    all.chain(relocated.filter(|_| !library.is_fixed))
}

/// The vtable whose first pointer to a `type_info` is at `at`, if there is one.
fn vtable<'a>(library: &Library<'a>, at: Vaddr) -> Option<Vtable<'a>> {
    let word = |index| library.word(library.step(at, index)).ok();
    (library.number(library.step(at, -1)) == Ok(0)).then_some(())?;
    let (Word::Number(0), Word::Pointer(type_info)) = (word(-1)?, word(0)?) else { return None };
    let name = TypeInfo::read(library, type_info).ok().filter(TypeInfo::is_local)?.name;

    let (mut length, mut next) = (1, 1);
    while next - length < MAX_OFFSETS {
        match word(next) {
            Some(Word::Number(_)) => {}
            // The next table of the same class: its offset to the top is negative.
            Some(Word::Pointer(pointer)) if pointer == type_info => match word(next - 1) {
                Some(Word::Number(..0)) => length = next + 1,
                _ => break,
            },
            // An abstract class has two nulls for its destructor.
            Some(Word::Pointer(pointer)) if is_function(library, pointer) => match next - length {
                0 => length = next + 1,
                2 if [word(next - 2), word(next - 1)] == [Some(Word::Number(0)); 2] => {
                    length = next + 1;
                }
                _ => break,
            },
            _ => break,
        }
        next += 1;
    }
    (length > 1).then_some(Vtable {
        name,
        type_info: Some(type_info),
        first: library.step(at, 1),
        end: library.step(at, length),
        may_have_offsets: true,
        is_inferred: true,
    })
}

fn is_function(library: &Library, pointer: Pointee) -> bool {
    // Some linkers put constants in the code segment, so RTTI and vtables can look like code.
    let is_data = |name: &[u8]| matches!(name, [b'_', b'Z', b'T', b'V' | b'I' | b'S' | b'T', ..]);
    let is_type_info = |pointer| TypeInfo::read(library, pointer).is_ok_and(|it| it.is_local());
    let before = pointer.address.and_then(|at| library.word(library.step(at, -1)).ok());
    let is_vtable = matches!(before, Some(Word::Pointer(before)) if is_type_info(before));
    let segment = |at| library.elf().segments().containing(at, 1);
    pointer.address.is_none_or(|at| segment(at).is_some_and(|it| it.permissions.execute))
        && !(library.names(pointer).any(is_data) || is_type_info(pointer) || is_vtable)
}

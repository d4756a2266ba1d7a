//! Finds the vtables whose symbols were stripped, by their shape: a zero, a pointer to a class's
//! `type_info`, and pointers to code. With no symbol to give its size, each ends where that stops.

use super::bases::TypeInfo;
use super::class::Vtable;
use super::library::Word;
use super::{Class, Library, construction};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use underpin_elf::{Pointee, Vaddr};

/// More offsets than a real class has between two of its tables.
pub(super) const MAX_OFFSETS: i64 = 1024;

pub(super) fn vtables<'a>(library: &Library<'a>) -> Vec<Vtable<'a>> {
    let named = library.vtable_symbols();
    let named = named.filter_map(|(name, symbol)| Class::from_symbol(library, name, &symbol).ok());
    let mut all: Vec<_> = named.map(|class| class.vtable).collect();
    let known: BTreeSet<_> = all.iter().map(|vtable| vtable.first).collect();
    let borders = borders(library);
    let found = pointers(library).filter_map(|at| vtable(library, &borders, at));
    all.extend(found.filter(|vtable| !known.contains(&vtable.first)));
    construction::own_unnamed_vtables(library, all)
}

/// Where a vtable cannot go on. Some linkers put the array of constructors straight after the last.
fn borders(library: &Library) -> BTreeSet<Vaddr> {
    let elf = library.elf();
    let mut borders = BTreeSet::new();
    if let Ok(sections) = elf.sections() {
        // A section that takes no room in the file, such as `.tbss`, may overlap others.
        let filled = sections.iter().flatten().filter(|section| !section.bytes.is_empty());
        borders.extend(filled.map(|section| section.address));
    }
    if let Ok(Some(table)) = elf.dynamic_in_use() {
        let arrays = [table.preinit_array(), table.init_array(), table.fini_array()];
        borders.extend(arrays.into_iter().flatten().map(|array| array.address));
    }
    borders
}

/// The address of every word that may be a pointer.
pub(super) fn pointers(library: &Library) -> impl Iterator<Item = Vaddr> {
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
fn vtable<'a>(library: &Library<'a>, borders: &BTreeSet<Vaddr>, at: Vaddr) -> Option<Vtable<'a>> {
    let word = |index| library.word(library.step(at, index)).ok();
    (library.number(library.step(at, -1)) == Ok(0)).then_some(())?;
    let (Word::Number(0), Word::Pointer(type_info)) = (word(-1)?, word(0)?) else { return None };
    let name = TypeInfo::read(library, type_info).ok().filter(TypeInfo::is_local)?.name;

    // g++ leaves two nulls for an abstract class's destructor. If the C++ runtime is linked in, it
    // may leave one for each pure function too, since it refers to `__cxa_pure_virtual` weakly.
    let has_runtime = matches!(library.word(type_info.address?), Ok(Word::Pointer(vtable))
        if vtable.address.is_some_and(|at| !library.is_copy(library.step(at, -2))));
    let (mut length, mut next) = (1, 1);
    let (mut any_may_be_null, mut may_be_construction) = (has_runtime, false);
    while next - length < MAX_OFFSETS && !borders.contains(&library.step(at, next)) {
        match word(next) {
            Some(Word::Number(_)) => {}
            // The next table of the same class. Its offset to the top is negative, unless this is
            // a construction vtable and that base lies in front.
            Some(Word::Pointer(pointer)) if pointer == type_info => match word(next - 1) {
                // A base that has lost its primary base to another has nulls for that one's slots.
                Some(Word::Number(..0)) => (length, any_may_be_null) = (next + 1, true),
                before => {
                    may_be_construction = matches!(before, Some(Word::Number(1..)));
                    break;
                }
            },
            Some(Word::Pointer(pointer)) if is_function(library, pointer) => {
                let are_null = (length..next).all(|index| word(index) == Some(Word::Number(0)));
                if !(are_null && (any_may_be_null || matches!(next - length, 0 | 2))) {
                    break;
                }
                length = next + 1;
            }
            _ => break,
        }
        next += 1;
    }
    let vtable = Vtable {
        name,
        type_info: Some(type_info),
        first: library.step(at, 1),
        end: library.step(at, length),
        may_have_offsets: true,
        is_inferred: true,
        may_be_construction,
    };
    // Only a class with a virtual base can have a vtable with no slot, and that base's offset is
    // then in front of it.
    let has_virtual_base = || Class::new(library, vtable).bases().flatten().any(|it| it.is_virtual);
    (length > 1 || matches!(word(-2), Some(Word::Number(1..))) && has_virtual_base())
        .then_some(vtable)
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

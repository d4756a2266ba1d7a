//! Tells a class's own vtable from its construction vtables, when neither has a symbol.
//!
//! While the base `B` of a `D` is being built, the object uses a construction vtable, "B in D", if
//! `B` has virtual bases (Itanium C++ ABI, 2.6). That has `B`'s RTTI, and may equal `B`'s own vtable
//! word for word. Two things tell them apart: it puts the virtual bases where `D` does, and it is
//! listed in `D`'s VTT, an array of vtable pointers that starts with `D`'s own.

use super::bases::TypeInfo;
use super::class::Vtable;
use super::library::Word;
use super::{Base, Class, Error, Library, unnamed};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use underpin_elf::Vaddr;

/// A vtable of a class that may have virtual bases.
struct Candidate<'a> {
    vtable: Vtable<'a>,
    bases: Vec<Base<'a>>,
    /// The offsets of the vtable pointers in an object.
    pointers: BTreeSet<u64>,
    /// Whether a base lies in front of it, or its symbol says so. No whole object has such a vtable.
    is_construction: bool,
    starts_a_vtt: bool,
    is_in_another_vtt: bool,
}

/// Of `all`, one vtable for each class whose own has no symbol.
pub(super) fn own_unnamed_vtables<'a>(
    library: &Library<'a>,
    all: Vec<Vtable<'a>>,
) -> Vec<Vtable<'a>> {
    let mut counts = BTreeMap::new();
    all.iter().for_each(|it| *counts.entry(type_info(it)).or_insert(0) += 1);
    let (mut own, mut candidates) = (Vec::new(), Vec::new());
    for vtable in all.into_iter().filter(|it| type_info(it).is_some()) {
        let candidate = Candidate::new(library, vtable);
        if counts[&type_info(&vtable)] > 1
            || candidate.is_construction
            || candidate.may_have_virtual_bases()
        {
            candidates.push(candidate);
        } else if vtable.is_inferred {
            own.push(vtable);
        }
    }
    candidates.sort_by_key(|it| (type_info(&it.vtable), it.vtable.first));
    read_vtts(library, &mut candidates);

    let mut derived = BTreeMap::<_, Vec<_>>::new();
    for candidate in candidates.iter().filter(|it| !it.is_construction) {
        for base in &candidate.bases {
            derived.entry(base.name).or_default().push((candidate, base.offset));
        }
    }
    for class in candidates.chunk_by(|a, b| type_info(&a.vtable) == type_info(&b.vtable)) {
        if class.iter().all(|it| it.vtable.is_inferred) {
            let places = derived.get(class[0].vtable.name).map_or(&[][..], Vec::as_slice);
            own.extend(choose(class, places));
        }
    }
    own.sort_by_key(|vtable| vtable.first);
    own
}

fn type_info(vtable: &Vtable) -> Option<Vaddr> {
    vtable.type_info?.address
}

/// A class's own among its vtables, given each derived class and the offset at which that has it.
fn choose<'a>(class: &[Candidate<'a>], places: &[(&Candidate<'a>, u64)]) -> Option<Vtable<'a>> {
    let fits = |it: &Candidate| places.iter().any(|&(derived, at)| it.fits_in(derived, at));
    let mut unlisted: Vec<_> = class.iter().filter(|it| !it.is_construction).collect();
    unlisted.sort_by_key(|it| (!it.starts_a_vtt, it.pointers.last().copied()));
    if let Some(own) = unlisted.iter().find(|it| !fits(it)) {
        return Some(own.vtable);
    }
    // An optimiser drops VTTs, and leaves other arrays of vtable pointers. So believe them only
    // if they account for exactly the construction vtables that the derived classes can have.
    let all_unnamed = unlisted.clone();
    unlisted.retain(|it| !it.is_in_another_vtt || it.starts_a_vtt);
    let mut expected = BTreeMap::new();
    for &(derived, at) in places {
        let offsets = expected.entry(type_info(&derived.vtable));
        let (first, offsets) = offsets.or_insert((derived.vtable.first, BTreeSet::new()));
        offsets.extend((*first == derived.vtable.first).then_some(at));
    }
    let expected: usize = expected.values().map(|(_, offsets)| offsets.len()).sum();
    match unlisted.first() {
        Some(own) if class.len() - unlisted.len() == expected => Some(own.vtable),
        // Even if all are listed, an optimiser may have merged the class's own with an equal one.
        _ => {
            let likeliest = unlisted.first().or(all_unnamed.first())?;
            Some(Vtable { may_be_construction: true, ..likeliest.vtable })
        }
    }
}

/// Notes which vtables start a VTT, and which are in that of a derived class.
fn read_vtts<'a>(library: &Library<'a>, candidates: &mut [Candidate<'a>]) {
    if candidates.iter().all(|it| !it.vtable.is_inferred) {
        return;
    }
    let by_address: BTreeMap<_, _> = candidates.iter().map(|it| it.vtable.first).zip(0..).collect();
    let target = |at| match library.word(at) {
        Ok(Word::Pointer(pointer)) => pointer.address,
        _ => None,
    };
    let is_vtable_pointer = |at| {
        let before = target(at).map(|table| library.word(library.step(table, -1)));
        matches!(before, Some(Ok(Word::Pointer(it))) if TypeInfo::read(library, it).is_ok())
    };
    let entries = unnamed::pointers(library);
    let entries: BTreeMap<Vaddr, usize> =
        entries.filter_map(|at| Some((at, *by_address.get(&target(at)?)?))).collect();

    // The class whose VTT is being read, the vtables that it has listed, and the bases they are for.
    let (mut whole, mut listed, mut served) = (0, BTreeSet::new(), BTreeSet::new());
    let mut previous = None;
    for (at, index) in entries {
        // Pointers to secondary tables, and to the tables of imported bases, lie between.
        let continues = previous.replace(at).is_some_and(|previous| {
            let between = (1..).map(|words| library.step(previous, words));
            between.take_while(|&word| word < at).all(is_vtable_pointer)
        });
        if continues && listed.contains(&index) {
            continue;
        }
        let (part, derived) = (&candidates[index], &candidates[whole]);
        let is_next = |base: &&Base| {
            base.name == part.vtable.name
                && !served.contains(&(base.name, base.offset))
                && part.fits_in(derived, base.offset)
        };
        if let Some(base) = derived.bases.iter().find(is_next).filter(|_| continues) {
            served.insert((base.name, base.offset));
            candidates[index].is_in_another_vtt = true;
        } else {
            (whole, listed, served) = (index, BTreeSet::new(), BTreeSet::new());
            candidates[index].starts_a_vtt = true;
        }
        listed.insert(index);
    }
}

impl<'a> Candidate<'a> {
    fn new(library: &Library<'a>, vtable: Vtable<'a>) -> Self {
        let class = Class::new(library, vtable);
        let is_construction = vtable.is_inferred
            && (vtable.may_be_construction
                || class.bases().any(|base| base == Err(Error::Vtable(vtable.first)))
                || has_construction_symbol(library, &vtable));
        Candidate {
            vtable,
            bases: class.bases().flatten().collect(),
            is_construction,
            pointers: class.tables().flatten().map(|table| table.offset()).collect(),
            starts_a_vtt: false,
            is_in_another_vtt: false,
        }
    }

    /// One behind an imported base shows as a vtable pointer that no known base accounts for.
    fn may_have_virtual_bases(&self) -> bool {
        let is_known = |&at: &u64| at == 0 || self.bases.iter().any(|base| base.offset == at);
        self.bases.iter().any(|base| base.is_virtual) || !self.pointers.iter().all(is_known)
    }

    /// Whether it puts its bases where `derived` does, if it lies at `offset` in that.
    fn fits_in(&self, derived: &Candidate, offset: u64) -> bool {
        let is_there = |base: &Base| {
            let at = base.offset.wrapping_add(offset);
            derived.bases.iter().any(|it| it.name == base.name && it.offset == at)
        };
        self.bases.iter().all(is_there)
            && self.pointers.iter().all(|at| derived.pointers.contains(&at.wrapping_add(offset)))
    }
}

/// Whether `vtable` follows the start of a `_ZTC` symbol, with only offsets in between.
fn has_construction_symbol(library: &Library, vtable: &Vtable) -> bool {
    let before = (2..unnamed::MAX_OFFSETS).map(|words| library.step(vtable.first, -words));
    let offsets = before.take_while(|&at| matches!(library.word(at), Ok(Word::Number(_))));
    let mut names = offsets.flat_map(|at| library.names(at.into()));
    names.next().is_some_and(|name| name.starts_with(b"_ZTC"))
}

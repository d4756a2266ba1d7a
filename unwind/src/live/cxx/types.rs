//! Establishes that matching a thrown type against a call site always gives the same answer.
//!
//! The routine matches by calling virtual functions of the caught types, of the thrown type and of its
//! bases (Itanium C++ ABI, 2.9). The answer is fixed if every one of those is read-only and has a
//! vtable of the runtime's own, and the thrown type is not one whose value matters.

use underpin_elf::Elf;

use super::{Family, Runtime};
use crate::cursor::Bases;
use crate::live::tables::{Stamp, Tables, contains, is_read_only};
use crate::live::{Unwinder, WORD, follow, load, memory};
use crate::lsda::{Action, Lsda};

/// The kinds of `type_info` that an answer may involve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Class,
    ClassWithOneBase,
    ClassWithBases,
    Fundamental,
    Enumeration,
    Pointer,
}

pub(super) const KINDS: usize = 6;

impl Kind {
    const ALL: [Self; KINDS] = [
        Self::Class,
        Self::ClassWithOneBase,
        Self::ClassWithBases,
        Self::Fundamental,
        Self::Enumeration,
        Self::Pointer,
    ];

    /// Where its virtual functions are, from the address point, without the two destructors.
    fn functions(self, family: Family) -> impl Iterator<Item = usize> {
        let count = match (self, family) {
            (Self::Class | Self::ClassWithOneBase | Self::ClassWithBases, Family::Gnu) => 9,
            (Self::Class | Self::ClassWithOneBase | Self::ClassWithBases, Family::Llvm) => 8,
            (Self::Pointer, Family::Gnu) => 7,
            (_, Family::Gnu) => 6,
            (_, Family::Llvm) => 5,
        };
        (2..count).map(|slot| slot * WORD)
    }
}

/// The address point of the vtable at `symbol`, unless one of its functions has been interposed.
///
/// # Safety
///
/// `symbol` is zero, or the vtable of the kind with this number in `image`, a runtime of `family`.
pub(super) unsafe fn own_vtable(
    image: &Elf<'_>,
    family: Family,
    kind: usize,
    symbol: usize,
) -> Option<usize> {
    let vtable = (symbol != 0).then_some(symbol + 2 * WORD)?;
    // SAFETY: the vtable has these functions.
    let is_own = |offset| contains(image, unsafe { load(vtable + offset) });
    Kind::ALL[kind].functions(family).all(is_own).then_some(vtable)
}

/// The types that an answer rests on: the thrown one, its bases, and those that the call site catches.
///
/// A program can unprotect a `type_info` and give it another vtable at any time, as cpptrace does. So
/// whoever uses the answer checks that these still have the vtables that they had.
pub(crate) struct Watched {
    types: [usize; Self::MAX],
    len: usize,
}

impl Watched {
    pub(crate) const MAX: usize = 20;

    pub(crate) const EMPTY: Self = Self { types: [0; _], len: 0 };

    /// The first is the thrown type. There are none if the routine compares no types.
    pub(crate) fn types(&self) -> &[usize] {
        &self.types[..self.len]
    }

    /// Gives the set that has only this type, as a bit for each place in the list.
    #[inline(never)]
    fn add(&mut self, type_info: usize) -> Option<u32> {
        let place = self.types().iter().position(|&listed| listed == type_info).unwrap_or(self.len);
        *self.types.get_mut(place)? = type_info;
        self.len = self.len.max(place + 1);
        Some(1 << place)
    }

    /// Adds `thrown`, and the types that the call site at `pc` compares it with. For `catch (...)` the
    /// routine never looks at the thrown type, which may then be no type at all, so it is left out.
    ///
    /// # Safety
    ///
    /// The LSDA stays loaded.
    #[inline(never)]
    pub(crate) unsafe fn add_caught(
        &mut self,
        lsda: usize,
        bases: &Bases,
        pc: usize,
        thrown: usize,
    ) -> Option<()> {
        // SAFETY: the caller keeps the table loaded.
        let lsda = Lsda::parse_at(unsafe { memory() }, lsda as u64, *bases).ok()?;
        for action in lsda.actions(&lsda.call_site_at(pc as u64).ok()??) {
            let caught = match action.ok()? {
                Action::Cleanup => continue,
                Action::Specification(_) => return None,
                // SAFETY: as above.
                Action::Catch(number) => unsafe { follow(lsda.type_entry(number).ok()?) },
            };
            if caught == 0 {
                break;
            }
            self.add(thrown).and(self.add(caught))?;
        }
        Some(())
    }
}

/// Each `unsafe` method here needs types that stay loaded, and a runtime that is current.
impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Adds the bases of the thrown type to `watched`, and gives the stamp of that type. The others last as
    /// long as it or the frame does, which are bound to them. `None` if the routine must be asked every time.
    #[inline(always)]
    pub(crate) unsafe fn survey(&self, runtime: &Runtime, watched: &mut Watched) -> Option<Stamp> {
        // The thrown type and its bases, as a bit for each place in the list.
        let (mut classes, mut done, mut thrown_stamp) = (u32::from(watched.len != 0), 0, None);
        while classes != done {
            let place = (classes & !done).trailing_zeros();
            let type_info = watched.types[place as usize];
            done |= 1 << place;
            // SAFETY: a `type_info` is a vtable pointer and a name, and then what its kind adds: one
            // base, or flags, a count, and each base with its offset.
            unsafe {
                thrown_stamp.get_or_insert(self.stamp_if_read_only(type_info)?);
                match self.kind_of(runtime, type_info)? {
                    Kind::ClassWithOneBase => classes |= watched.add(load(type_info + 2 * WORD))?,
                    Kind::ClassWithBases => {
                        let counted = type_info + 2 * WORD;
                        let count = memory().array(counted as u64 + 4).map(u32::from_le_bytes);
                        for base in 0..count.ok()? as usize {
                            classes |= watched.add(load(counted + 8 + 2 * WORD * base))?;
                        }
                    }
                    // A handler gets the value of these, not a pointer into the thrown object.
                    Kind::Pointer => return None,
                    Kind::Fundamental
                        if memory().array(load(type_info + WORD) as u64) == Ok(*b"Dn") =>
                    {
                        return None;
                    }
                    Kind::Class | Kind::Fundamental | Kind::Enumeration => {}
                }
            }
        }
        for (_, &caught) in
            (0..).zip(watched.types()).filter(|(place, _)| classes >> place & 1 == 0)
        {
            // SAFETY: the caller's promise is the same.
            unsafe {
                self.stamp_if_read_only(caught)?;
                self.kind_of(runtime, caught)?;
            }
        }
        Some(thrown_stamp.unwrap_or(Stamp::FOREVER)).filter(|stamp| stamp.is_known())
    }

    #[inline(never)]
    unsafe fn kind_of(&self, runtime: &Runtime, type_info: usize) -> Option<Kind> {
        // SAFETY: the caller keeps the type loaded, and that keeps its vtable.
        unsafe {
            let vtable = load(type_info);
            let own =
                Kind::ALL.into_iter().find(|&kind| runtime.vtable(kind as usize) == Some(vtable));
            own.or_else(|| {
                self.stamp_if_read_only(vtable).and_then(|_| kind_of_copy(runtime, vtable))
            })
        }
    }

    #[inline(never)]
    unsafe fn stamp_if_read_only(&self, address: usize) -> Option<Stamp> {
        // SAFETY: the caller keeps what is there loaded.
        let Some((image, stamp)) = &(unsafe { self.tables.image(address) }) else {
            return None;
        };
        (address.is_multiple_of(WORD) && is_read_only(image, address)).then_some(*stamp)
    }
}

/// A program with fixed addresses has copies of the runtime's vtables, made by the loader.
///
/// # Safety
///
/// `vtable` is that of a `type_info` that stays loaded.
#[inline(never)]
unsafe fn kind_of_copy(runtime: &Runtime, vtable: usize) -> Option<Kind> {
    let family = runtime.family?;
    // SAFETY: a vtable that has the `type_info` of one of the runtime's is as long as that one.
    let same =
        |own: usize, at| unsafe { load(own.wrapping_add(at)) == load(vtable.wrapping_add(at)) };
    Kind::ALL.into_iter().find(|&kind| {
        runtime.vtable(kind as usize).is_some_and(|own| {
            same(own, WORD.wrapping_neg()) && kind.functions(family).all(|at| same(own, at))
        })
    })
}

//! Establishes that matching a thrown type against a call site always gives the same answer.
//!
//! The routine matches by calling virtual functions of the caught types, of the thrown type and of its
//! bases (Itanium C++ ABI, 2.9). The answer is fixed if every one of those is read-only and has a
//! vtable of the runtime's own, and the thrown type is not one whose value matters.

use underpin_elf::Elf;

use super::{Family, Runtime};
use crate::live::tables::{Stamp, Tables, contains, is_read_only};
use crate::live::{Unwinder, follow, load, memory};
use crate::lsda::{Action, CallSite, Lsda};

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
    fn functions(self, family: Family) -> impl Iterator<Item = u64> {
        let count = match (self, family) {
            (Self::Class | Self::ClassWithOneBase | Self::ClassWithBases, Family::Gnu) => 9,
            (Self::Class | Self::ClassWithOneBase | Self::ClassWithBases, Family::Llvm) => 8,
            (Self::Pointer, Family::Gnu) => 7,
            (_, Family::Gnu) => 6,
            (_, Family::Llvm) => 5,
        };
        (2..count).map(|slot| slot * 8)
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
    symbol: u64,
) -> Option<u64> {
    let vtable = (symbol != 0).then_some(symbol + 16)?;
    // SAFETY: the vtable has these functions.
    let is_own = |offset| contains(image, unsafe { load(vtable + offset) } as usize);
    Kind::ALL[kind].functions(family).all(is_own).then_some(vtable)
}

/// The types that an answer rests on: the thrown one, its bases, and those that the call site catches.
///
/// A program can unprotect a `type_info` and give it another vtable at any time, as cpptrace does. So
/// whoever uses the answer checks that these still have the vtables that they had.
pub(crate) struct Watched {
    types: [u64; Self::MAX],
    len: usize,
}

impl Watched {
    pub(crate) const MAX: usize = 32;

    pub(crate) const EMPTY: Self = Self { types: [0; _], len: 0 };

    /// The first is the thrown type. There are none if the routine compares no types.
    pub(crate) fn types(&self) -> &[u64] {
        &self.types[..self.len]
    }

    fn add(&mut self, type_info: u64) -> Option<()> {
        if !self.types().contains(&type_info) {
            *self.types.get_mut(self.len)? = type_info;
            self.len += 1;
        }
        Some(())
    }
}

/// Each `unsafe` method here needs types that stay loaded, and a runtime that is current.
impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Lists the types that the answer for `thrown` at `site` rests on, and gives the stamp of the thrown
    /// type. The others last as long as it or the frame does, which are bound to them. `None` if the
    /// routine must be asked every time.
    #[inline(always)]
    pub(crate) unsafe fn survey(
        &self,
        runtime: &Runtime,
        (lsda, site): (&Lsda<'_>, &CallSite),
        thrown: u64,
        watched: &mut Watched,
    ) -> Option<Stamp> {
        // For `catch (...)` the routine never looks at the type, which may then be no type at all.
        let mut stamp = Stamp::FOREVER;
        for action in lsda.actions(site) {
            // SAFETY: the caller keeps the frame's tables loaded, and with them the types.
            unsafe {
                let caught = match action.ok()? {
                    Action::Cleanup => continue,
                    Action::Specification(_) => return None,
                    Action::Catch(number) => follow(lsda.type_entry(number).ok()?),
                };
                if caught == 0 {
                    break;
                } else if watched.len == 0 {
                    stamp = self.survey_thrown(runtime, thrown, watched)?;
                }
                self.kind_of(runtime, caught)?;
                watched.add(caught)?;
            }
        }
        Some(stamp)
    }

    #[inline(never)]
    unsafe fn survey_thrown(
        &self,
        runtime: &Runtime,
        thrown: u64,
        watched: &mut Watched,
    ) -> Option<Stamp> {
        watched.add(thrown)?;
        let (mut done, mut first_stamp) = (0, None);
        while let Some(&type_info) = watched.types().get(done) {
            // SAFETY: a `type_info` is a vtable pointer and a name, and then what its kind adds: one
            // base, or flags, a count, and each base with its offset.
            unsafe {
                let (kind, stamp) = self.kind_of(runtime, type_info)?;
                first_stamp.get_or_insert(stamp);
                match kind {
                    Kind::ClassWithOneBase => watched.add(load(type_info + 16))?,
                    Kind::ClassWithBases => (0..load(type_info + 16) >> 32)
                        .try_for_each(|base| watched.add(load(type_info + 24 + 16 * base)))?,
                    // A handler gets the value of these, not a pointer into the thrown object.
                    Kind::Pointer => return None,
                    Kind::Fundamental if memory().array(load(type_info + 8)) == Ok(*b"Dn") => {
                        return None;
                    }
                    Kind::Class | Kind::Fundamental | Kind::Enumeration => {}
                }
            }
            done += 1;
        }
        first_stamp.filter(|stamp| stamp.is_known())
    }

    /// The kind of a read-only `type_info`, and the stamp of its module.
    #[inline(never)]
    unsafe fn kind_of(&self, runtime: &Runtime, type_info: u64) -> Option<(Kind, Stamp)> {
        // SAFETY: the caller keeps the type loaded, and that keeps its vtable. A vtable that has the
        // `type_info` of one of the runtime's is as long as that one.
        unsafe {
            let stamp = self.stamp_if_read_only(type_info)?;
            let (family, vtable) = (runtime.family?, load(type_info));
            let own = |kind: &Kind| runtime.vtable(*kind as usize);
            // A program with fixed addresses has copies of the vtables, made by the loader.
            let is_copy_of = |kind: &Kind| {
                let same = |own: u64, at| load(own.wrapping_add(at)) == load(vtable.wrapping_add(at));
                own(kind).is_some_and(|own| {
                    same(own, 8_u64.wrapping_neg()) && kind.functions(family).all(|at| same(own, at))
                })
            };
            let kind = Kind::ALL.into_iter().find(|kind| own(kind) == Some(vtable)).or_else(|| {
                self.stamp_if_read_only(vtable)?;
                Kind::ALL.into_iter().find(is_copy_of)
            });
            Some((kind?, stamp))
        }
    }

    #[inline(never)]
    unsafe fn stamp_if_read_only(&self, address: u64) -> Option<Stamp> {
        // SAFETY: the caller keeps what is there loaded.
        let (image, stamp) = &unsafe { self.tables.image(address as usize) }?;
        (address.is_multiple_of(8) && is_read_only(image, address as usize)).then_some(*stamp)
    }
}

//! Establishes that a personality routine is that of libstdc++ or of libc++abi.
//!
//! Its name is not enough: a tracer wraps it under the same one, and other runtimes have their own.
//! Both of these define it in one object file with `__cxa_call_unexpected`, so nothing that is linked
//! with them can replace it alone. A module that defines the pair, and also a symbol that only one of
//! the two runtimes has, therefore has that runtime's routine.
//!
//! `underpin-cxxabi` defines libstdc++'s three in the same way, and keeps to its layouts and answers.

use super::symbols::{self, Routine};
use super::types::{self, KINDS};
use crate::live::cache::{Subject, WORDS};
use crate::live::tables::{Stamp, Tables, contains};
use crate::live::{Unwinder, WORD};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// libstdc++, the libsupc++ that is part of it, or `underpin-cxxabi`.
    Gnu,
    /// libc++abi.
    Llvm,
}

/// What has been established about a personality routine.
#[derive(Clone, Copy)]
pub(crate) struct Runtime {
    /// `None` if it is not one that we know.
    pub(crate) family: Option<Family>,
    /// Whether it has been seen to fill in an exception's header where we would.
    pub(crate) is_layout_seen: bool,
    /// That of the module with the address by which tables name the routine.
    stamp: Stamp,
    /// An address in the runtime, which is a multiple of eight.
    base: usize,
    /// From `base` to the vtable of each kind of `type_info`. Zero if it lacks one that is all its own.
    vtables: [i32; KINDS],
}

impl Runtime {
    const UNKNOWN: Self = Self {
        family: None,
        is_layout_seen: false,
        stamp: Stamp::UNKNOWN,
        base: 0,
        vtables: [0; KINDS],
    };

    /// The address point of the vtable of the kind with this number.
    pub(super) fn vtable(&self, kind: usize) -> Option<usize> {
        (self.vtables[kind] != 0)
            .then(|| self.base.wrapping_add_signed(self.vtables[kind] as isize))
    }

    fn pack(&self) -> (u32, [u64; WORDS]) {
        let mut words = [0; WORDS];
        (words[0], words[1]) = (self.base as u64, self.stamp.0);
        for (word, &[low, high]) in words[2..].iter_mut().zip(self.vtables.as_chunks().0) {
            *word = u64::from(low as u32) | u64::from(high as u32) << 32;
        }
        let family = self.family.map_or(0, |family| family as u32 + 1);
        (family << 1 | u32::from(self.is_layout_seen), words)
    }

    #[inline(always)]
    fn unpack((half, words): (u32, [u64; WORDS])) -> Self {
        Self {
            family: match half >> 1 {
                0 => None,
                1 => Some(Family::Gnu),
                _ => Some(Family::Llvm),
            },
            is_layout_seen: half & 1 != 0,
            stamp: Stamp(words[1]),
            base: words[0] as usize,
            vtables: core::array::from_fn(|kind| (words[2 + kind / 2] >> (kind % 2 * 32)) as i32),
        }
    }
}

/// Each `unsafe` method here needs a routine that stays loaded.
impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// What is remembered of `routine`.
    #[inline(never)]
    pub(crate) unsafe fn known_runtime(&self, routine: usize) -> Option<Runtime> {
        let cached = self.cache.read(Subject::Runtime.key(routine as u64)).map(Runtime::unpack);
        // SAFETY: the caller keeps the routine loaded.
        cached.filter(|runtime| unsafe { self.is_current(routine, runtime.stamp) })
    }

    #[inline(never)]
    pub(crate) fn remember_runtime(&self, routine: usize, runtime: &Runtime) {
        let (half, words) = runtime.pack();
        self.cache.write(Subject::Runtime.key(routine as u64), half, &words);
    }

    /// Whose `routine` is, if it is one that we know. `None` if that cannot be told until it has been called.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn identify(&self, routine: usize) -> Option<Option<Family>> {
        // SAFETY: the caller's promise is the same.
        if let Some(runtime) = unsafe { self.known_runtime(routine) } {
            return Some(runtime.family);
        }
        let (mut runtime, mut address, mut found) = (Runtime::UNKNOWN, routine, [0; _]);
        // A program's PLT entry leads to a library, so there are two steps at most.
        for is_first in [true, false] {
            // SAFETY: the caller keeps the routine loaded, and its module keeps what it is bound to.
            let Some((image, stamp)) = &(unsafe { self.tables.image(address) }) else {
                break;
            };
            if is_first {
                runtime.stamp = *stamp;
            }
            // Identifying it again for every frame would cost more than calling it.
            if !runtime.stamp.is_known() {
                break;
            }
            // SAFETY: `image` gives only modules that are relocated.
            match unsafe { symbols::look_up(image, address, &mut found) } {
                Routine::Imported(target) if contains(image, target) => return None,
                Routine::Imported(target) => address = target,
                Routine::Other => break,
                Routine::Defined => {
                    runtime.family = family(&found);
                    runtime.base = address & !7;
                    let vtables = runtime.vtables.iter_mut().zip(&found[symbols::FIRST_VTABLE..]);
                    for (kind, (place, &symbol)) in vtables.enumerate() {
                        // SAFETY: the symbol is that vtable's, in a runtime of that family.
                        let vtable = runtime.family.and_then(|family| unsafe {
                            types::own_vtable(image, family, kind, symbol)
                        });
                        let distance =
                            vtable.map_or(0, |at| at.wrapping_sub(runtime.base) as isize);
                        *place = distance.try_into().unwrap_or(0);
                    }
                    break;
                }
            }
        }
        if runtime.stamp.is_known() {
            self.remember_runtime(routine, &runtime);
        }
        Some(runtime.family)
    }
}

fn family(found: &[usize]) -> Option<Family> {
    let has = |symbol: usize| found[symbol] != 0;
    match (has(symbols::ONLY_IN_LIBSTDCXX), has(symbols::ONLY_IN_LIBCXXABI)) {
        _ if !has(symbols::CALL_UNEXPECTED) => None,
        (true, false) => Some(Family::Gnu),
        // Where words are smaller, its dependent exceptions have another layout.
        (false, true) if WORD == 8 => Some(Family::Llvm),
        _ => None,
    }
}

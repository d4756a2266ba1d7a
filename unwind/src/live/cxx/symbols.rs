//! The symbols by which a C++ runtime is known, in a module's dynamic table or in a static link.

use underpin_elf::__private::Query;
use underpin_elf::{Dynamic, DynamicSymbols, Elf, Name, Symbol, Wanted};

use crate::live::load;
use crate::live::tables::contains;

/// Indexes into [`NAMES`]. The vtables are in the order of [`Kind`](super::types::Kind).
pub(super) const PERSONALITY: usize = 0;
pub(super) const CALL_UNEXPECTED: usize = 1;
pub(super) const ONLY_IN_LIBSTDCXX: usize = 2;
pub(super) const ONLY_IN_LIBCXXABI: usize = 3;
pub(super) const FIRST_VTABLE: usize = 4;

macro_rules! symbols {
    ($($name:literal,)*) => {
        const NAMES: [&str; COUNT] = [$($name),*];

        /// The addresses that the unwinder was linked to. A shared library that must not keep a C++
        /// runtime loaded is linked with zeros.
        #[inline(always)]
        fn linked() -> [usize; COUNT] {
            [$(weak_address!($name)),*]
        }
    };
}

const COUNT: usize = 10;

symbols! {
    "__gxx_personality_v0",
    "__cxa_call_unexpected",
    "_ZN9__gnu_cxx27__verbose_terminate_handlerEv",
    "_ZTIN10__cxxabiv116__shim_type_infoE",
    "_ZTVN10__cxxabiv117__class_type_infoE",
    "_ZTVN10__cxxabiv120__si_class_type_infoE",
    "_ZTVN10__cxxabiv121__vmi_class_type_infoE",
    "_ZTVN10__cxxabiv123__fundamental_type_infoE",
    "_ZTVN10__cxxabiv116__enum_type_infoE",
    "_ZTVN10__cxxabiv119__pointer_type_infoE",
}

/// What a module has at an address that some tables name as their personality routine.
pub(super) enum Routine {
    /// The C++ routine's symbol is defined there.
    Defined,
    /// A PLT entry, which stands for that symbol in a program with fixed addresses. It jumps to this
    /// address, which is in the program itself until the first call has bound it.
    Imported(usize),
    Other,
}

/// Says what is at `routine`. If it is defined there, also gives where the module defines each
/// symbol, with zero for those that it does not.
///
/// # Safety
///
/// The image is loaded and relocated.
#[inline(never)]
pub(super) unsafe fn look_up(
    image: &Elf<'_>,
    routine: usize,
    found: &mut [usize; COUNT],
) -> Routine {
    // The linker's `--wrap` redirects our own reference too, so the wrapper would pass for the routine.
    if routine == weak_address!("__wrap___gxx_personality_v0") {
        return Routine::Other;
    }
    *found = linked();
    // SAFETY: the caller's promise is the same.
    match unsafe { exported(image, routine, found) } {
        None if found[PERSONALITY] == routine => {
            found.iter_mut().filter(|at| !contains(image, **at)).for_each(|at| *at = 0);
            Routine::Defined
        }
        answer => answer.unwrap_or(Routine::Other),
    }
}

/// `None`, with `found` as it was, if the dynamic table has no C++ routine at that address.
///
/// # Safety
///
/// As for [`look_up`].
#[inline(always)]
unsafe fn exported(image: &Elf<'_>, routine: usize, found: &mut [usize; COUNT]) -> Option<Routine> {
    // These are large, so they are matched in place rather than moved out of their `Result`s.
    let Ok(Some(dynamic)) = &image.dynamic_in_use() else { return None };
    let Ok(symbols) = &dynamic.symbols() else { return None };
    let bias = image.bias()?;
    let address = |symbol: Symbol| symbol.address().in_memory(bias);
    for (place, (number, name)) in found.iter_mut().zip(NAMES.iter().enumerate()) {
        let symbol = find(symbols, name);
        if number == PERSONALITY {
            let (index, symbol) = symbol.filter(|&(_, symbol)| address(symbol) == routine)?;
            if !symbol.is_defined() {
                // SAFETY: the caller vouches for the image.
                return Some(unsafe { import(dynamic, index) }.unwrap_or(Routine::Other));
            }
        }
        match symbol.filter(|(_, symbol)| symbol.is_defined()) {
            Some((_, symbol)) => *place = address(symbol),
            // A program exports only what some library refers to, and is linked to the rest.
            None if contains(image, *place) => {}
            None => *place = 0,
        }
    }
    Some(Routine::Defined)
}

#[inline(never)]
fn find(symbols: &DynamicSymbols<'_>, name: &str) -> Option<(u32, Symbol)> {
    let mut query = Query::new(Name::new(name.as_bytes()), Wanted::Default);
    query.plt_entries = true;
    symbols.find_with(&query, |_| None)
}

/// # Safety
///
/// As for [`look_up`].
#[inline(never)]
unsafe fn import(dynamic: &Dynamic<'_>, symbol: u32) -> Option<Routine> {
    let slot = dynamic.plt_relocations().ok()?.find(|relocation| relocation.symbol == symbol)?;
    // SAFETY: the loader has relocated that word.
    Some(Routine::Imported(unsafe { load(slot.address.in_memory(dynamic.elf().bias()?)) }))
}

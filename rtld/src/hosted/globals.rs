//! The libraries that the host has opened with `RTLD_GLOBAL` since it started.
//!
//! glibc does not say which those are, so this asks its global scope for a symbol of each.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::ControlFlow::{Break, Continue};

use underpin_elf::{Dynamic, DynamicSymbols, Elf};

use super::process::process;
use super::startup;
use super::summaries::{self, Summarised};
use super::system_loader::{self, hold};
use crate::error::ErrorKind;
use crate::state::HostLibrary;
use crate::support::{ByteString, OutOfMemory, TryVec};

/// See [`Host::later_globals`](crate::state::Host::later_globals).
pub(super) fn for_each(
    known_local: usize,
    wanted: &mut dyn FnMut(&DynamicSymbols<'_>) -> bool,
    visit: &mut dyn FnMut(HostLibrary) -> Result<(), ErrorKind>,
) -> Result<(), ErrorKind> {
    if startup::is_all() {
        return Ok(());
    }
    let mut samples = Vec::new();
    let mut note = |library: &Summarised<'_>| -> Result<(), OutOfMemory> {
        let listed = library.listed;
        if listed.0.bias == known_local || !library.symbols().is_some_and(&mut *wanted) {
            return Ok(());
        }
        let sample = listed.dynamic().and_then(|dynamic| plain_symbols(&dynamic).next());
        let Some((name, _)) = sample else { return Ok(()) };
        samples.try_push((
            ByteString::new(listed.path().to_bytes())?,
            ByteString::new(name.to_bytes())?,
        ))
    };
    summaries::walk(startup::count(), |_, library| note(library).map_or_else(Break, Continue))
        .map_or(Ok(()), Err)?;
    for (path, sample) in samples {
        if global_symbol(sample.as_c_str(), None).is_some()
            && let Some(library) = hold(path.as_c_str())?.filter(is_global)
        {
            visit(library)?;
        }
    }
    Ok(())
}

/// Looks a symbol up among them.
pub(super) fn symbol(name: &[u8], version: Option<&CStr>) -> Option<usize> {
    if startup::is_all() {
        return None;
    }
    let name = ByteString::new(name).ok()?;
    // The first search is of the global scope alone. The second makes glibc keep the definer.
    global_symbol(name.as_c_str(), version)?;
    // SAFETY: glibc accepts that for a handle.
    unsafe { system_loader::symbol(libc::RTLD_DEFAULT, name.as_c_str(), version) }.ok()
}

/// The names and addresses of the exports that `dlsym` finds and simply returns.
fn plain_symbols<'a>(
    dynamic: &Dynamic<'a>,
) -> impl Iterator<Item = (&'a CStr, underpin_elf::Vaddr)> + use<'a> {
    dynamic.symbols().into_iter().flat_map(|symbols| {
        (symbols.first_searchable()..).take(PROBES).filter_map(move |index| {
            let symbol = symbols.plain(index)?;
            let name = symbols.name(&symbol).ok()?;
            let (found, _) = symbols
                .find(&underpin_elf::Name::new(name.to_bytes()), underpin_elf::Wanted::Default)?;
            (found == index).then_some((name, symbol.address()))
        })
    })
}

/// How many of a library's symbols are tried, before it is taken to be hidden behind others.
const PROBES: usize = 256;

fn global_symbol(name: &CStr, version: Option<&CStr>) -> Option<usize> {
    let program = core::ptr::with_exposed_provenance_mut(process().ok()?.program);
    // SAFETY: the handle is glibc's.
    unsafe { system_loader::symbol(program, name, version) }.ok()
}

/// Asks glibc's global scope for the library's symbols in turn. Getting the library's own address
/// proves that it is global, and getting nothing proves that it is not. Another library's address
/// proves neither, so the next symbol is tried.
fn is_global(library: &HostLibrary) -> bool {
    // SAFETY: the host library is held.
    let dynamic =
        unsafe { Elf::from_image(library.bias, library.segments) }.dynamic_in_use().ok().flatten();
    let answers = dynamic
        .iter()
        .flat_map(plain_symbols)
        .map_while(|(name, address)| Some((global_symbol(name, None)?, address)));
    answers.into_iter().any(|(found, own)| found == own.in_memory(library.bias))
}

//! Shows our objects to the host's unwinders, garbage collectors, profilers and leak checkers.
//!
//! They ask glibc, through `dl_iterate_phdr`, `dladdr` and `_dl_find_object`. So each load points the
//! host's imports of those at functions of ours, which add to what the former ones answer. The first
//! load also changes libc's [`exports`], for the libraries that glibc opens between two of our loads.
//!
//! For unwinders `__register_frame_info` would also work, but it makes every throw in the process take
//! a lock, and the first one sort every registered table.

use core::cell::{Cell, RefCell};
use core::ffi::{c_int, c_void};
use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{mem, ptr};

use super::libraries::soname;
use super::process::process;
use super::system_loader::{self, Listed};
use super::{LOADER, exports, startup, unwinder};
use crate::dl::{self, AddressInfo, PhdrInfo};
use crate::error::ErrorKind;
use crate::glibc::{ImportSlot, Library};
use crate::state::{Guarded, Object};
use crate::support::{List, Shared, unmappable};

/// These index the arrays below.
const ITERATE: usize = 0;
const DLADDR: usize = 1;
const FIND_OBJECT: usize = 2;
const NAMES: [&[u8]; 3] = [b"dl_iterate_phdr", b"dladdr", b"_dl_find_object"];

/// The function to ask about what is not ours: glibc's, an interposer's, or that of another copy of
/// this loader. It is 0 if there is none.
static FORMER: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];

static PROGRESS: Guarded<Progress> = Guarded::new(Progress {
    counts: Cell::new([0; 2]),
    is_used: Cell::new([false; 3]),
    stand_ins: Cell::new([0; 3]),
    were_unbound: RefCell::new(List::new()),
});

struct Progress {
    /// How many objects glibc had ever loaded and unloaded when we last looked.
    counts: Cell<[u64; 2]>,
    /// Whether an earlier load pointed any import at our function.
    is_used: Cell<[bool; 3]>,
    /// The PLT entry that is the function's address in a program that is not position-independent.
    stand_ins: Cell<[usize; 3]>,
    /// Another thread may have been binding these lazily as we wrote them, and have written last. Each
    /// says whether its library stays for good. The others are known to be there only while `counts` holds.
    were_unbound: RefCell<List<(ImportSlot, bool)>>,
}

fn ours(function: usize) -> usize {
    let functions = [dl_iterate_phdr as *const (), dladdr as _, dl::dl_find_object as _];
    functions[function].expose_provenance()
}

fn definition(startup: &[Shared<Object>], function: usize) -> Option<usize> {
    startup.iter().find_map(|object| object.definition(NAMES[function]))
}

/// Notes the former functions, before any import is changed.
pub(super) fn find_host(startup: &[Shared<Object>]) {
    // We cannot import the last, since glibc 2.34 does not have it.
    let find_object = definition(startup, FIND_OBJECT).unwrap_or(0);
    let formers =
        [system_loader::imported_iterate(), libc::dladdr as *const () as usize, find_object];
    FORMER.iter().zip(formers).for_each(|(former, function)| former.store(function, Release));
}

/// The `dl_iterate_phdr` that lists every object but ours.
pub(super) fn former_iterate() -> usize {
    Some(FORMER[ITERATE].load(Acquire))
        .filter(|&it| it != 0)
        .unwrap_or_else(system_loader::glibcs_iterate)
}

/// The `_dl_find_object` that finds every object but ours.
pub(super) fn former_find_object()
-> Option<unsafe extern "C" fn(*const c_void, *mut dl::FoundObject) -> c_int> {
    // SAFETY: the address is 0 or that of such a function.
    unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(FORMER[FIND_OBJECT].load(Acquire))) }
}

/// Changes the imports of the libraries that glibc has loaded since the last call. The caller holds
/// the load lock, so none comes or goes meanwhile.
pub(super) fn redirect_new_libraries() -> Result<(), ErrorKind> {
    let counts =
        system_loader::walk(0, |_, it| Break([it.0.added, it.0.removed])).unwrap_or_default();
    let (new, mut pass) = {
        let tables = LOADER.tables();
        let progress = PROGRESS.get(&tables);
        let (before, mut slots) = (progress.counts.get(), progress.were_unbound.borrow_mut());
        slots.retain(|&(_, stays)| stays || before == counts);
        for (slot, _) in slots.iter() {
            // SAFETY: the library is still there, and a slot that is bound lazily stays writable.
            let word = unsafe { slot.word() };
            let former = FORMER[slot.name].load(Relaxed);
            let _ = word.compare_exchange(former, ours(slot.name), Release, Relaxed);
        }
        if before == counts {
            return Ok(());
        }
        let (was_used, stand_ins) = (progress.is_used.get(), progress.stand_ins.get());
        (
            counts[0] - before[0],
            Pass { was_used, is_used: was_used, stand_ins, were_unbound: List::new() },
        )
    };
    let mut count = 0;
    system_loader::walk::<()>(0, |position, _| {
        count = position + 1;
        Continue(())
    });
    // The new ones that are still loaded end the list.
    let first = count.saturating_sub(usize::try_from(new).unwrap_or(usize::MAX));
    let failure = system_loader::walk(first, |position, listed| {
        pass.redirect(listed, position < startup::count()).map_or_else(Break, Continue)
    });
    if new == counts[0]
        && let Some(libc) = process()?.libc()
    {
        let change =
            |function: usize| (NAMES[function], FORMER[function].load(Relaxed), ours(function));
        // SAFETY: this thread holds the load lock, and our functions stay and call the former ones.
        unsafe { exports::replace(&libc, [ITERATE, DLADDR, FIND_OBJECT].map(change)) };
        pass.is_used = [true; 3];
    }
    let tables = LOADER.tables();
    let progress = PROGRESS.get(&tables);
    progress.is_used.set(pass.is_used);
    progress.stand_ins.set(pass.stand_ins);
    let mut slots = progress.were_unbound.borrow_mut();
    slots.make_room(pass.were_unbound.len())?;
    slots.append(&mut pass.were_unbound);
    failure.map_or(Ok(()), Err).inspect(|()| progress.counts.set(counts))
}

/// What one call of the above adds to the [`Progress`].
struct Pass {
    was_used: [bool; 3],
    is_used: [bool; 3],
    stand_ins: [usize; 3],
    were_unbound: List<(ImportSlot, bool)>,
}

impl Pass {
    fn redirect(&mut self, listed: &Listed<'_>, stays: bool) -> Result<(), ErrorKind> {
        let known = LOADER.startup().iter().find(|it| stays && it.bias == listed.0.bias);
        let Some(library) =
            known.map(|it| Library::of_object(it)).or_else(|| Library::of(listed.dynamic()?))
        else {
            return Ok(());
        };
        // Underpin's unwinder is told of each object.
        let is_told = library.holds(unwinder::underpins_address());
        let is_only_us = library.holds(ours(DLADDR))
            && soname(Some(library.dynamic())) == Some(b"libunderpin.so");
        if is_only_us || (is_told && !listed.path().is_empty()) {
            return Ok(());
        }
        for slot in library.imports_among(&NAMES).filter(|it| !(is_told && it.name == FIND_OBJECT))
        {
            // SAFETY: the library is listed.
            let (function, word) = (slot.name, unsafe { slot.word() });
            self.stand_ins[function] = slot.stand_in.unwrap_or(self.stand_ins[function]);
            let is_unbound = slot.is_lazy && library.holds(word.load(Relaxed));
            if !self.takes(&slot, is_unbound, stays) {
                continue;
            }
            if is_unbound {
                self.were_unbound.try_push((slot, stays))?;
            }
            // SAFETY: the library is relocated, and this thread holds the load lock.
            let outcome = unsafe { library.redirect(&slot, ours(function)) };
            // If its pages are sealed, it goes on seeing only glibc's objects. An unwinder cannot.
            let unwinds =
                || function == FIND_OBJECT || library.bytes("_Unwind_RaiseException").is_ok();
            outcome.or_else(|error| if unwinds() { Err(unmappable(error)) } else { Ok(()) })?;
            self.is_used[function] = true;
        }
        Ok(())
    }

    /// Whether a slot should be pointed at our function. That may change which one is the former.
    fn takes(&self, slot: &ImportSlot, is_unbound: bool, is_startup: bool) -> bool {
        // SAFETY: its library is listed.
        let (function, old) = (slot.name, unsafe { slot.word() }.load(Relaxed));
        let former = FORMER[function].load(Relaxed);
        let is_glibcs = || process().ok().and_then(|it| it.libc()).is_some_and(|it| it.holds(old));
        // The program's PLT entry leads to wherever the program's own slot does.
        if [0, ours(function), self.stand_ins[function]].contains(&old) {
            return false;
        }
        if slot.stand_in == Some(former) {
            // So we can no longer call that entry ourselves.
            let Some(real) =
                (!is_unbound).then_some(old).or_else(|| definition(LOADER.startup(), function))
            else {
                return false;
            };
            FORMER[function].store(real, Release);
            system_loader::replace_iterate(former, real);
            return true;
        }
        if is_unbound || old == former || is_glibcs() {
            return true;
        }
        // It is somebody's hook, which we must call. Once ours is in use, that may already call ours.
        // And in a library that was opened later, it may be a private function, which can be unloaded.
        let joins = is_startup && !self.was_used[function];
        if joins {
            FORMER[function].store(old, Release);
        }
        joins
    }
}

/// # Safety
///
/// As for glibc's.
unsafe extern "C-unwind" fn dl_iterate_phdr(
    visit: unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
    data: *mut c_void,
) -> c_int {
    // The caller might give a module's id to glibc's `__tls_get_addr`, which knows none of ours.
    // SAFETY: the contract is the same.
    unsafe { dl::iterate(&LOADER, visit, data, |info| PhdrInfo { tls_module: 0, ..info }) }
}

/// # Safety
///
/// As for glibc's.
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int {
    type Dladdr = unsafe extern "C" fn(*const c_void, *mut AddressInfo) -> c_int;
    let former = ptr::with_exposed_provenance::<()>(FORMER[DLADDR].load(Acquire));
    // SAFETY: the contract is the same, and that function was noted before this one could be called.
    unsafe {
        match LOADER.locate(address.addr()) {
            Some(_) => dl::dladdr(address, info),
            None => mem::transmute::<*const (), Dladdr>(former)(address, info),
        }
    }
}

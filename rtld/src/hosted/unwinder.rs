//! Makes the host's unwinders find our objects.
//!
//! Underpin's own is told of each object. Any other asks glibc, through `_dl_find_object` or
//! `dl_iterate_phdr`, so its import of that function is pointed at ours, which asks glibc in turn.
//! `__register_frame_info` would also work, but it makes every throw in the process take a lock, and
//! the first one sort every registered table.

use core::arch::global_asm;
use core::cell::{Cell, RefCell};
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{mem, ptr};

use super::LOADER;
use super::libraries::Glibc;
use crate::dl::{self, FoundObject};
use crate::error::ErrorKind;
use crate::glibc::{Library, Relro};
use crate::state::{Guarded, Host, Key, Object, Sought};
use crate::support::{List, Shared, unmappable};

type FindObject = unsafe extern "C" fn(*const c_void, *mut FoundObject) -> c_int;
type Register = unsafe extern "C" fn(start: usize, end: usize, eh_frame_hdr: usize) -> c_int;
type Deregister = unsafe extern "C" fn(start: usize);

/// The `_dl_find_object` to ask about what is not ours.
static HOSTS_FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The addresses of the two functions by which Underpin's unwinder is told, or 0.
static UNDERPINS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static REDIRECTED: Guarded<Redirected> = Guarded::new(Redirected {
    slots: RefCell::new(List::new()),
    has_startup: Cell::new(false),
    has_libgcc: Cell::new(false),
});

struct Redirected {
    slots: RefCell<List<Slot>>,
    /// Whose slots are among them.
    has_startup: Cell<bool>,
    has_libgcc: Cell<bool>,
}

/// An entry of the GOT of one of the host's libraries, and what it should hold.
struct Slot {
    object: Shared<Object>,
    address: usize,
    value: usize,
    was_written: Cell<bool>,
}

// Weak references also make the linker export the functions from a program that links them statically.
global_asm!(
    ".weak underpin_unwind_register_module, underpin_unwind_deregister_module",
    ".pushsection .data.rel.ro.underpin_unwinder, \"aw\"",
    ".balign 8",
    ".globl {table}",
    ".hidden {table}",
    "{table}: .8byte underpin_unwind_register_module, underpin_unwind_deregister_module",
    ".popsection",
    table = sym LINKED,
);

unsafe extern "C" {
    #[link_name = concat!("underpin_rtld_unwinder_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))]
    safe static LINKED: [usize; 2];
}

pub(super) fn find_host(startup: &[Shared<Object>]) {
    let definition =
        |name: &[u8]| startup.iter().find_map(|object| object.definition(name)).unwrap_or(0);
    HOSTS_FIND_OBJECT.store(definition(b"_dl_find_object"), Release);
    let names: [&[u8]; 2] =
        [b"underpin_unwind_register_module", b"underpin_unwind_deregister_module"];
    for ((function, linked), name) in UNDERPINS.iter().zip(LINKED).zip(names) {
        function.store(if linked != 0 { linked } else { definition(name) }, Release);
    }
}

pub(super) fn hosts_find_object() -> Option<FindObject> {
    // SAFETY: the address is 0 or that of such a function.
    unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(HOSTS_FIND_OBJECT.load(Acquire))) }
}

/// An address in Underpin's unwinder, or 0.
pub(super) fn underpins_address() -> usize {
    UNDERPINS[0].load(Acquire)
}

fn underpins() -> Option<(Register, Deregister)> {
    let [register, deregister] = UNDERPINS
        .each_ref()
        .map(|function| ptr::with_exposed_provenance::<()>(function.load(Acquire)));
    // SAFETY: each address is 0 or that of such a function.
    unsafe {
        mem::transmute::<*const (), Option<Register>>(register)
            .zip(mem::transmute::<*const (), Option<Deregister>>(deregister))
    }
}

pub(super) fn add(object: &Object) -> Result<(), ErrorKind> {
    redirect_imports()?;
    let (Some((register, _)), Some(tables)) = (underpins(), object.eh_frame_hdr()) else {
        return Ok(());
    };
    // SAFETY: the object stays mapped until `remove`.
    match unsafe { register(object.range().start, object.range().end, tables) } {
        0 => Ok(()),
        _ => Err(ErrorKind::Refused("the unwinder could not register it")),
    }
}

pub(super) fn remove(object: &Object) {
    if let (Some((_, deregister)), Some(_)) = (underpins(), object.eh_frame_hdr()) {
        // SAFETY: `add` registered it, and none of its code is running.
        unsafe { deregister(object.range().start) };
    }
}

fn redirect_imports() -> Result<(), ErrorKind> {
    if !REDIRECTED.get(&LOADER.tables()).has_libgcc.get() {
        // It is no start-up object if it arrived by `dlopen`: with us, or for any library.
        let name = b"libgcc_s.so.1";
        let tables = LOADER.tables();
        let mut libgcc =
            tables.main_space()?.find(Key::Name(name), &tables).filter(|known| known.is_hosts());
        drop(tables);
        if libgcc.is_none()
            && let Some(library) = Glibc.find(Sought::Name(name))?
        {
            libgcc = Some(LOADER.adopt(library)?);
        }
        let (tables, mut slots) = (LOADER.tables(), List::new());
        let redirected = REDIRECTED.get(&tables);
        let startup = LOADER.startup().iter().filter(|_| !redirected.has_startup.get());
        for object in startup.chain(libgcc.iter().filter(|libgcc| !libgcc.is_startup())) {
            find_slots(object, &mut slots)?;
            object.links(&tables).permanent.set(true);
        }
        let mut known = redirected.slots.borrow_mut();
        known.make_room(slots.len())?;
        known.append(&mut slots);
        redirected.has_startup.set(true);
        redirected.has_libgcc.set(libgcc.is_some());
    }
    // Each time, in case glibc was binding a slot lazily while we first wrote it.
    REDIRECTED.get(&LOADER.tables()).slots.borrow().iter().try_for_each(Slot::redirect)
}

fn find_slots(object: &Shared<Object>, slots: &mut List<Slot>) -> Result<(), ErrorKind> {
    let holds = |function: usize| object.range().contains(&function);
    if holds(underpins_address()) {
        return Ok(());
    }

    let mut add_imports = |name: &[u8]| {
        let (before, value) = (slots.len(), dl::symbol(name).unwrap_or_default());
        for address in Library::of(object.dynamic).iter().flat_map(|it| it.import_slots(name)) {
            let (object, was_written) = (object.clone(), Cell::new(false));
            slots.try_push(Slot { object, address, value, was_written })?;
        }
        Ok::<_, ErrorKind>(slots.len() > before)
    };
    // A program or library with a static libgcc has an unwinder too, but does not export it.
    let is_recent =
        object.dynamic.versions()?.needed().flatten().any(|it| it.name == c"GLIBC_2.35");
    let has_imports = is_recent && add_imports(b"_dl_find_object")?;
    if !has_imports
        && !holds(add as *const () as usize)
        && object.definition(b"_Unwind_RaiseException").is_some()
    {
        add_imports(b"dl_iterate_phdr")?;
    }
    Ok(())
}

impl Slot {
    fn redirect(&self) -> Result<(), ErrorKind> {
        // SAFETY: a GOT entry is an aligned word, which others only read whole or bind lazily.
        let slot = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(self.address)) };
        let old = slot.load(Relaxed);
        // Unbound, it leads back into the object's own PLT.
        let is_bound = !self.object.range().contains(&old);
        let is_find_object = self.value == dl::dl_find_object as *const () as usize;
        if old == self.value
            || (self.was_written.get() && is_bound && old != HOSTS_FIND_OBJECT.load(Acquire))
        {
            return Ok(());
        }
        // Another copy of this loader may have been here first. Its objects must still be found.
        if is_find_object && is_bound && !self.was_written.get() {
            HOSTS_FIND_OBJECT.store(old, Release);
        }
        let (relro, word) =
            (Relro(self.object.relro()?), self.address..self.address + size_of::<usize>());
        // SAFETY: the library stays for good, and this thread holds the load lock.
        unsafe { relro.unlock(word, || slot.store(self.value, Release)) }.map_err(unmappable)?;
        self.was_written.set(true);
        Ok(())
    }
}

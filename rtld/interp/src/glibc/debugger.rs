//! What `libthread_db` reads to find a thread-local variable for a debugger.
//!
//! It takes a module's id from the object's link map, and looks that up in a list of the loader's.
//! An entry there has a *generation*. If a thread's table (at `%fs:8`) has reached that generation,
//! the id is an index into the table. Otherwise, or if the table has no block there, it takes an
//! offset in static TLS from the entry's link map, where 0 means that the thread has no block yet.
//!
//! Our tables list the static blocks too, and give their length as their generation. So an entry's
//! generation is its own id, and one link map with an offset of 0 serves for all.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use underpin_rtld::glibc::{Library, Mismatch, confirm};
use underpin_rtld::{Error, ErrorKind, Object};

use super::{Glibc, PROGRAM, layout};

/// The list starts with its length and a pointer to a further part, which stays null. Each entry is
/// a generation and a link map.
type Pair = [usize; 2];

// The id is at offset 1120 in 2.34, and at 1168 in 2.43. If this fails, move `glibc_fields` in `Object`.
const _: () = assert!(Object::GLIBC_FIELDS.start <= 1088 && Object::GLIBC_FIELDS.end >= 1200);

pub struct Modules {
    /// The offset of the id in a link map.
    id_field: usize,
}

impl Modules {
    pub fn derive(libc: &Library<'_>) -> Result<Self, Mismatch> {
        let entries = libc.described("_thread_db_dtv_slotinfo_list_slotinfo")?;
        let map = libc.described("_thread_db_dtv_slotinfo_map")?;
        confirm((entries, map) == (size_of::<Pair>(), size_of::<usize>()), "the list of modules")?;
        let id_field = layout::module_id_field(libc)?;
        confirm(Object::GLIBC_FIELDS.contains(&id_field), "a module's id")?;
        Ok(Self { id_field })
    }
}

impl Glibc {
    /// Only the one thread that is starting the program or opening a library calls this.
    pub(super) fn show_to_debugger(&self, object: &Object) -> Result<(), Error> {
        let Some(id) = object.show_tls_id_at(self.modules.id_field) else { return Ok(()) };
        // SAFETY: the field is an aligned pointer, which only this function writes. It is null, or
        // leads to a list from below.
        let (head, length) = unsafe {
            let head = AtomicPtr::<Pair>::from_ptr(self.state.memory.field(self.state.modules));
            (head, head.load(Relaxed).as_ref().map_or(0, |[length, _]| *length))
        };
        if id >= length {
            let (length, mut list) = ((2 * id).max(16), Vec::<Pair>::new());
            let full = |_| Error::new(object.path().to_bytes(), ErrorKind::OutOfMemory);
            list.try_reserve_exact(1 + length).map_err(full)?;
            list.push([length, 0]);
            list.extend((0..length).map(|id| [id, ptr::from_ref(&PROGRAM).expose_provenance()]));
            // The shorter lists are not freed, and together are smaller than this one.
            head.store(list.leak().as_mut_ptr(), Release);
        }
        Ok(())
    }
}

//! The argument of a dynamic descriptor, where a word is too small for a module's index and an offset:
//! the address of a record that has both, and that lasts as long as the module.
//!
//! A variable has one record, however many libraries that refer to it come and go. To find it, the
//! records form a tree in which each bit of the offset in turn chooses a branch.

use crate::system::{boxed, unboxed};
use crate::{Error, Runtime, System};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

/// What a module keeps for its descriptors. It changes only under the runtime's lock.
#[derive(Debug)]
pub(crate) struct Arguments(AtomicPtr<Record>);

#[repr(C)]
pub(crate) struct Record {
    pub index: usize,
    pub offset: i32,
    branches: [Arguments; 2],
}

impl Arguments {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The argument for the variable at `offset` in the module at `index`.
    pub fn get(&self, runtime: &Runtime, index: usize, offset: i32) -> Result<usize, Error> {
        let _lock = runtime.lock_modules();
        let (mut tree, mut bits) = (self, offset.cast_unsigned());
        // SAFETY: only `free` ends a record, and that takes `&mut self`.
        while let Some(record) = unsafe { tree.0.load(Relaxed).as_ref() } {
            if record.offset == offset {
                return Ok(ptr::from_ref(record).expose_provenance());
            }
            (tree, bits) = (&record.branches[bits as usize % 2], bits / 2);
        }
        let branches = [Self::new(), Self::new()];
        let record = boxed(runtime.system, Record { index, offset, branches })?;
        tree.0.store(record.as_ptr(), Relaxed);
        Ok(record.as_ptr().expose_provenance())
    }

    /// The index and the offset again.
    ///
    /// # Safety
    /// The argument is from [`get`](Self::get), and has not been freed.
    pub unsafe fn read(argument: usize) -> (usize, i32) {
        // SAFETY: by the contract.
        let record = unsafe { &*ptr::with_exposed_provenance::<Record>(argument) };
        (record.index, record.offset)
    }

    /// # Safety
    /// The caller holds the lock of the runtime whose `system` this is. No argument is used again.
    pub unsafe fn free(&mut self, system: &dyn System) {
        if let Some(record) = NonNull::new(self.0.swap(ptr::null_mut(), Relaxed)) {
            // SAFETY: `get` boxed the record, and the contract is the same for its branches.
            unsafe { unboxed(system, record).branches.iter_mut().for_each(|it| it.free(system)) };
        }
    }
}

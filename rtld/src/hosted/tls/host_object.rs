//! Finding one of glibc's loaded objects by an address.
//!
//! This uses `dl_iterate_phdr` and our own symbol look-up. `dlsym` would take the lock that glibc
//! holds while it runs constructors, and one of those may be waiting for our loader.

use core::ffi::{c_int, c_void};
use underpin_elf::{Elf, Name, Segments, Vaddr, Wanted};

/// An object that stays loaded for as long as we use it.
pub(super) struct HostObject {
    pub bias: usize,
    pub segments: Segments<'static>,
    /// glibc's id for its TLS, or zero.
    pub tls_id: usize,
    /// The calling thread's block of that, or zero if glibc has not noted it in the thread's table.
    pub tls_block: usize,
}

impl HostObject {
    /// The first object that `accept` accepts, which must be one that is never unloaded.
    pub fn find(accept: impl Fn(&Self) -> bool) -> Option<Self> {
        type Search<'a> = (&'a dyn Fn(&HostObject) -> bool, Option<HostObject>);

        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            data: *mut c_void,
        ) -> c_int {
            // SAFETY: glibc describes a loaded object, and passes back the pointer given below.
            unsafe {
                let (info, (accept, found)) = (&*info, &mut *data.cast::<Search<'_>>());
                let object = HostObject {
                    bias: info.dlpi_addr as usize,
                    segments: Segments::from_raw(info.dlpi_phdr.cast(), info.dlpi_phnum.into()),
                    tls_id: info.dlpi_tls_modid,
                    tls_block: info.dlpi_tls_data.addr(),
                };
                *found = Some(object).filter(accept);
                found.is_some().into()
            }
        }

        let mut search: Search<'_> = (&accept, None);
        // SAFETY: `visit` expects a `Search`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// The object in which `address` lies.
    pub fn holding(address: usize) -> Option<Self> {
        Self::find(|object| {
            let address = Vaddr(address.wrapping_sub(object.bias) as u64);
            object.segments.containing(address, 1).is_some()
        })
    }

    /// The address and size of something that the object exports.
    pub fn symbol(&self, name: &str) -> Option<(usize, usize)> {
        // SAFETY: glibc mapped these segments, and no longer changes the tables in them.
        let elf = unsafe { Elf::from_image(self.bias, self.segments) };
        let symbols = elf.dynamic_in_use().ok()??.symbols().ok()?;
        let (_, symbol) = symbols.find(&Name::new(name.as_bytes()), Wanted::Default)?;
        Some((symbol.address().in_memory(self.bias), symbol.size() as usize))
    }
}

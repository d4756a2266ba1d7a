//! Finding one of glibc's loaded objects by an address.
//!
//! This uses `dl_iterate_phdr` and our own symbol look-up. `dlsym` would take the lock that glibc
//! holds while it runs constructors, and one of those may be waiting for our loader.

use crate::hosted::glibc;
use core::ptr;
use underpin_elf::{DynamicSymbols, Elf, Name, Segments, Vaddr, Wanted};

/// An object that is never unloaded.
pub(super) struct HostObject {
    pub bias: usize,
    pub segments: Segments<'static>,
    /// glibc's id for its TLS, or zero.
    pub tls_id: usize,
    /// The calling thread's block of that, or zero if glibc has not noted it in the thread's table.
    pub tls_block: usize,
}

impl HostObject {
    /// The first object that `accept` accepts.
    ///
    /// # Safety
    /// That object is never unloaded, and `accept` keeps nothing of the others.
    pub unsafe fn find(accept: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut found = None;
        glibc::iterate(&mut |info| {
            let object = Self {
                bias: info.bias,
                // SAFETY: glibc says that the headers are there, and the caller bounds their use.
                segments: unsafe { Segments::from_raw(info.headers, info.header_count.into()) },
                tls_id: info.tls_module,
                tls_block: info.tls_block.addr(),
            };
            found = Some(object).filter(&accept);
            found.is_some().into()
        });
        found
    }

    /// The object in which `address` lies.
    ///
    /// # Safety
    /// That object is never unloaded.
    pub unsafe fn holding(address: usize) -> Option<Self> {
        let holds = |object: &Self| {
            let address = Vaddr(address.wrapping_sub(object.bias) as u64);
            object.segments.containing(address, 1).is_some()
        };
        // SAFETY: by the contract.
        unsafe { Self::find(holds) }
    }

    pub fn exports(&self) -> Option<Exports> {
        // SAFETY: glibc mapped these segments, and no longer changes the tables in them.
        let elf = unsafe { Elf::from_image(self.bias, self.segments) };
        Some(Exports { bias: self.bias, symbols: elf.dynamic_in_use().ok()??.symbols().ok()? })
    }
}

/// What a [`HostObject`] exports.
pub(super) struct Exports {
    bias: usize,
    symbols: DynamicSymbols<'static>,
}

impl Exports {
    /// A symbol's address and size.
    pub fn symbol(&self, name: &str) -> Option<(usize, usize)> {
        let (_, symbol) = self.symbols.find(&Name::new(name.as_bytes()), Wanted::Default)?;
        Some((symbol.address().in_memory(self.bias), symbol.size() as usize))
    }

    /// The value of a variable, if it has the size of a `T`.
    ///
    /// # Safety
    /// The variable no longer changes, and any bytes make a `T`.
    pub unsafe fn constant<T: Copy>(&self, name: &str) -> Option<T> {
        let (address, _) = self.symbol(name).filter(|&(_, size)| size == size_of::<T>())?;
        // SAFETY: by the contract.
        Some(unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() })
    }
}

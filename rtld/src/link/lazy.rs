//! A function's first call, where `RTLD_LAZY` let it stay undefined, or put its resolver off.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;
use core::{fmt, ptr};

use underpin_elf::__private::Query;
use underpin_elf::{Name, Part, RelocationKind, Text};

use crate::arch::FirstCall;
use crate::error::{Error, ErrorKind};
use crate::link::dlsym::Among;
use crate::state::{Loader, Object};

impl FirstCall for Object {
    /// Where the PLT leads, through `arch::lazy_trampoline`, when a function that was left unbound at load
    /// time is first called. Returns the function, or ends the process.
    extern "C" fn bind(&self, relocation: usize) -> usize {
        let slot_and_query = || {
            let is_slot = |found: &underpin_elf::Relocation| found.kind == RelocationKind::JumpSlot;
            let missing = underpin_elf::Error::OutsideTable(Part::Relocations, relocation as u64);
            let found =
                self.dynamic.plt_relocations()?.nth(relocation).filter(is_slot).ok_or(missing)?;
            self.writable_segment(found.address, size_of::<usize>())?;
            let name = self.symbols.name(&self.symbols.get(found.symbol)?)?;
            Ok((
                found.address.in_memory(self.bias),
                Query::new(Name::new(name.to_bytes()), self.wanted(found.symbol)?),
            ))
        };
        let bind = || {
            let (slot, query) = slot_and_query().map_err(|cause: ErrorKind| self.error(cause))?;
            let function = self.look_up(Among::Scope, &query)?;
            // SAFETY: the slot was found aligned and outside RELRO when it was left for this call.
            // Others only read it whole, or write the same value.
            unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(slot)) }
                .store(function, Release);
            Ok(function)
        };
        bind().unwrap_or_else(|error: Error| {
            let Loader { platform, embedder, .. } = self.loader;
            if !cfg!(feature = "linux") {
                platform.abort(format_args!("{error}"));
            }
            // SAFETY: the embedder vouches for the arguments, which end with a null.
            let program = unsafe {
                let first = embedder.arguments().values.as_ref().and_then(|first| first.as_ref());
                first.map_or(c"", |name| CStr::from_ptr(name))
            };
            // These are glibc's words, which scripts look for.
            let cause = fmt::from_fn(|text| embedder.describe(&error, text));
            platform
                .abort(format_args!("{}: symbol lookup error: {cause}", Text(program.to_bytes())))
        })
    }
}

//! The two ways in which compiled code asks for a variable: `__tls_get_addr` and TLS descriptors.
//! Their fast paths are assembly, in `arch`. This is what they share, and where they go on a miss.

use crate::argument::Arguments;
use crate::runtime::UNKNOWN;
use crate::{Error, Runtime, arch};
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize};

/// The argument of `__tls_get_addr`: two words of the caller's GOT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct TlsIndex {
    /// A [`ModuleId`](crate::ModuleId), from a `DTPMOD` relocation.
    pub module: usize,
    /// The variable's offset in its block less [`Self::OFFSET_BIAS`], from a `DTPOFF` relocation.
    pub offset: usize,
}

impl TlsIndex {
    /// What `__tls_get_addr` adds to an offset: 0x800 on RISC-V, and otherwise zero.
    pub const OFFSET_BIAS: usize = arch::OFFSET_BIAS;
}

/// The two words that a `TLSDESC` relocation writes. Compiled code calls the first with the address
/// of the pair, and gets the variable's offset from the thread pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Descriptor {
    /// The address of a function that preserves every register but its result.
    pub resolver: usize,
    /// Whatever that function needs.
    pub argument: usize,
}

impl Descriptor {
    /// For a weak reference that nothing defines: the variable's address is just `addend`.
    pub fn undefined_weak(addend: isize) -> Self {
        Self::new(arch::resolve_undefined, addend as usize)
    }

    /// For a variable in static TLS.
    pub(crate) fn fixed(offset: isize) -> Self {
        Self::new(arch::resolve_static, offset as usize)
    }

    /// For any other. The argument is from [`Arguments`]. `fast` says that the vector is at a fixed offset.
    pub(crate) fn dynamic(argument: usize, fast: bool) -> Self {
        arch::prepare_slow_path();
        if fast {
            Self::new(arch::resolve_dynamic, argument)
        } else {
            Self::new(arch::resolve_slowly, argument)
        }
    }

    fn new(resolver: unsafe extern "C" fn(), argument: usize) -> Self {
        Self { resolver: resolver as usize, argument }
    }
}

/// `__tls_get_addr`: the address of the calling thread's variable.
///
/// A loader binds [`Runtime::tls_get_addr`] instead. This is for Rust callers, and for a program
/// that defines the symbol itself.
///
/// # Safety
/// A runtime is set up, and `index` names one of its modules or one of its host's.
#[inline]
pub unsafe extern "C" fn tls_get_addr(index: &TlsIndex) -> *mut u8 {
    // SAFETY: a runtime is set up, and the assembly is used only if the offset is fixed.
    unsafe {
        match SHARED.dtv_offset.load(Relaxed) {
            VARIES => variable(index),
            _ => arch::get_addr(index),
        }
    }
}

/// The `dtv_offset` where threads have none in common. No vector is at an odd offset.
pub(crate) const VARIES: isize = 1;

/// What the assembly reads. It is written once, before any code can reach an entry point.
#[repr(C, align(32))]
pub(crate) struct Shared {
    pub dtv_offset: AtomicIsize,
    pub first_id: AtomicUsize,
    runtime: AtomicPtr<Runtime>,
}

pub(crate) static SHARED: Shared = Shared {
    dtv_offset: AtomicIsize::new(0),
    first_id: AtomicUsize::new(0),
    runtime: AtomicPtr::new(ptr::null_mut()),
};

pub(crate) fn install(
    runtime: &'static Runtime,
    dtv_offset: isize,
    first_id: usize,
) -> Result<(), Error> {
    let runtime = ptr::from_ref(runtime).cast_mut();
    (SHARED.runtime)
        .compare_exchange(ptr::null_mut(), runtime, AcqRel, Acquire)
        .map_err(|_| Error::AlreadySetUp)?;
    SHARED.dtv_offset.store(dtv_offset, Relaxed);
    SHARED.first_id.store(first_id, Relaxed);
    Ok(())
}

/// # Safety
/// A runtime is set up.
pub(crate) unsafe fn runtime() -> &'static Runtime {
    // SAFETY: `install` stored a `&'static Runtime`.
    unsafe { &*SHARED.runtime.load(Acquire) }
}

/// The slow path of `__tls_get_addr`.
///
/// # Safety
/// As for [`tls_get_addr`].
pub(crate) unsafe extern "C" fn variable(index: &TlsIndex) -> *mut u8 {
    // SAFETY: by the contract.
    let runtime = unsafe { runtime() };
    let block = runtime.mode().and_then(|mode| {
        let block = match index.module.checked_sub(mode.first_id()) {
            Some(ours) => {
                (mode.dtv().block(ours)).map_or_else(|| runtime.first_access(ours), Ok)?
            }
            // An undefined weak variable.
            None if index.module == 0 => return Ok(ptr::null_mut()),
            None => {
                // SAFETY: by the contract, an id that is not ours is one of the host's.
                unsafe { mode.host.and_then(|host| host.block(index.module)) }.ok_or(UNKNOWN)?
            }
        };
        Ok(block.as_ptr())
    });
    match block {
        Ok(block) => block.wrapping_add(index.offset.wrapping_add(TlsIndex::OFFSET_BIAS)),
        Err(error) => runtime
            .system
            .abort(format_args!("cannot reach a variable of TLS module {}: {error}", index.module)),
    }
}

/// The slow path of a dynamic descriptor. It returns the variable's offset from the thread pointer.
///
/// # Safety
/// `argument` is that of a descriptor whose module is registered.
pub(crate) unsafe extern "C" fn described_variable(argument: usize) -> usize {
    // SAFETY: a registered module keeps its arguments.
    let (index, offset) = unsafe { Arguments::read(argument) };
    let index = TlsIndex {
        module: SHARED.first_id.load(Relaxed) + index,
        offset: (offset as usize).wrapping_sub(TlsIndex::OFFSET_BIAS),
    };
    // SAFETY: only a runtime that is set up makes descriptors.
    let address = unsafe { variable(&index) }.expose_provenance();
    address.wrapping_sub(arch::thread_pointer().addr())
}

//! Restartable sequences: each thread has an area in which the kernel says which processor it is on.
//!
//! The loader registers the main thread's. libc does so for a new thread if its creator has one.

use spin::mutex::SpinMutex;
use underpin_rtld::glibc::{Library, Memory};
use underpin_rtld::start::{Aux, Stack};
use underpin_tls::kernel::auxvec;
use underpin_tls::thread_pointer;

use super::Glibc;
use super::layout::Descriptor;
use crate::linux::{abi, call};

/// The size of the first `struct rseq`, which every kernel accepts,
pub const LEAST_SIZE: usize = 32;
/// and how much of that the first kernels used.
const LEAST_FEATURES: usize = 20;
/// The offset of `cpu_id`.
pub const CPU: usize = 4;

const AT_RSEQ_FEATURE_SIZE: Aux = Aux(auxvec::AT_RSEQ_FEATURE_SIZE as usize);
const AT_RSEQ_ALIGN: Aux = Aux(auxvec::AT_RSEQ_ALIGN as usize);

/// The offset and features of the main thread's area. The helper may be unmapped when they are needed.
static REGISTERED: SpinMutex<Option<(usize, usize)>> = SpinMutex::new(None);

/// The helper's variables that tell programs of the area.
pub struct Rseq {
    offset: Memory,
    /// How many of its bytes the kernel uses, or 0 if it is not registered.
    size: Memory,
}

impl Rseq {
    pub fn find(helper: &Library<'_>) -> Option<Self> {
        let offset = helper.variable("__rseq_offset", 8).ok()?;
        Some(Self { offset, size: helper.variable("__rseq_size", 4).ok()? })
    }
}

/// Registers the calling thread's area, or with the `flags` 1 withdraws it.
///
/// # Safety
///
/// The area is the thread's for as long as it lives, and has room for these `features`.
unsafe fn tell_kernel(offset: usize, features: usize, flags: usize) -> bool {
    /// `RSEQ_SIG`, which programs have before the code that restarts a sequence.
    const SIGNATURE: usize = 0x5305_3053;
    let area = thread_pointer().expose_provenance() + offset;
    // SAFETY: by the contract.
    unsafe { call(abi::__NR_rseq, [area, features.max(LEAST_SIZE), flags, SIGNATURE]) }.is_ok()
}

/// How many bytes of [`Descriptor::SPARE_RSEQ`] the kernel is to use.
fn features_in_spare_bytes(stack: &Stack) -> usize {
    let wanted = stack.auxiliary(AT_RSEQ_FEATURE_SIZE).unwrap_or(0).max(LEAST_FEATURES);
    let align = stack.auxiliary(AT_RSEQ_ALIGN).unwrap_or(0);
    let fits = wanted <= Descriptor::SPARE_RSEQ.len() && align <= Descriptor::ALIGN;
    if fits { wanted } else { wanted.min(LEAST_SIZE) }
}

impl Glibc {
    /// # Safety
    ///
    /// This is the only thread, its area is zeroed, and nothing is relocated: a program may have its
    /// own copies of the variables.
    pub(super) unsafe fn register_rseq(&self, stack: &Stack) {
        const UNINITIALISED: i32 = -1;
        const FAILED: i32 = -2;
        let Some(rseq) = &self.rseq else { return };
        let (offset, features) = match self.descriptor.rseq {
            Some(fixed) => (fixed, LEAST_FEATURES),
            None => (Descriptor::SPARE_RSEQ.start, features_in_spare_bytes(stack)),
        };
        let thread = self.descriptor.of(thread_pointer().expose_provenance());
        // SAFETY: the area is in the descriptor, which is never freed. RELRO is still writable.
        unsafe {
            rseq.offset.set(0, offset);
            thread.set(offset + CPU, UNINITIALISED);
            if !self.wishes.no_rseq && tell_kernel(offset, features, 0) {
                rseq.size.set(0, features as u32);
                *REGISTERED.lock() = Some((offset, features));
            } else {
                thread.set(offset + CPU, FAILED);
            }
        }
    }
}

/// Takes the main thread's area back from the kernel, so that glibc's loader can register its own.
pub fn withdraw() {
    const UNREGISTER: usize = 1;
    if let Some((offset, features)) = REGISTERED.lock().take() {
        // SAFETY: these are the values that it was registered with.
        unsafe { tell_kernel(offset, features, UNREGISTER) };
    }
}

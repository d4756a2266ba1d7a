//! The header that a C++ runtime keeps before an `_Unwind_Exception` (Itanium C++ ABI, 2.2.1), read
//! and filled in as that runtime's personality routine would.

use super::Family;
use crate::live::{WORD, load};

/// The end of `__cxa_exception`, which both runtimes share.
#[repr(C)]
struct Header {
    /// The `type_info`; but the thrown object, in a dependent exception of libstdc++.
    subject: usize,
    unused: [usize; 4],
    handler_count: i32,
    selector: i32,
    action_record: usize,
    lsda: usize,
    landing_pad: usize,
    adjusted_object: usize,
}

/// With the padding that aligns the `_Unwind_Exception`.
const HEADER_SIZE: usize = size_of::<Header>().next_multiple_of(16);
/// That of an `_Unwind_Exception`, which the thrown object follows.
const EXCEPTION_SIZE: usize = 32;

/// An exception that a runtime takes for its own.
#[derive(Clone, Copy)]
pub(crate) struct Thrown {
    header: *mut Header,
    family: Family,
    /// Whether it refers to another exception's object, as those of `std::rethrow_exception` do.
    is_dependent: bool,
}

/// The handler that phase 1 chooses.
#[derive(Clone, Copy)]
pub(crate) struct Catch {
    /// Positive: which handler the landing pad is to run.
    pub(crate) selector: i32,
    /// From the thrown object to the base class that is caught.
    pub(crate) adjustment: u32,
    /// From the LSDA to the action that matched.
    pub(crate) action_offset: u32,
}

impl Catch {
    /// Both offsets, as one word.
    pub(crate) fn offsets(self) -> u64 {
        u64::from(self.action_offset) << 32 | u64::from(self.adjustment)
    }

    #[inline(always)]
    pub(crate) fn unpack(selector: i32, offsets: u64) -> Self {
        Self { selector, adjustment: offsets as u32, action_offset: (offsets >> 32) as u32 }
    }
}

/// Each `unsafe` method here needs the exception to be valid, and to be this thread's alone.
impl Thrown {
    /// `exception` is an `_Unwind_Exception`. `None` if it is foreign to this family.
    #[inline(always)]
    pub(crate) unsafe fn of(exception: *mut u64, family: Family) -> Option<Self> {
        let primary = match family {
            Family::Gnu => u64::from_be_bytes(*b"GNUCC++\0"),
            Family::Llvm => u64::from_be_bytes(*b"CLNGC++\0"),
        };
        // SAFETY: an exception starts with its class.
        let class = unsafe { *exception }.wrapping_sub(primary);
        let header = exception.cast::<Header>().wrapping_byte_sub(HEADER_SIZE);
        (class < 2).then_some(Self { header, family, is_dependent: class == 1 })
    }

    #[inline(always)]
    unsafe fn object(self) -> usize {
        let header = self.header.expose_provenance();
        // SAFETY: a dependent exception's header has this word.
        unsafe {
            match (self.is_dependent, self.family) {
                (false, _) => header + HEADER_SIZE + EXCEPTION_SIZE,
                (true, Family::Gnu) => load(header),
                (true, Family::Llvm) => load(header - WORD),
            }
        }
    }

    /// The address of the `type_info`, once the runtime's layout has been seen. Some old releases
    /// of libc++abi pad the header, and have another word here.
    #[inline(always)]
    pub(crate) unsafe fn type_info(self) -> usize {
        // SAFETY: a thrown object follows its primary exception's header.
        unsafe {
            match (self.is_dependent, self.family) {
                (true, Family::Gnu) => load(self.object() - EXCEPTION_SIZE - HEADER_SIZE),
                _ => (*self.header).subject,
            }
        }
    }

    /// Leaves in the header what the routine would have, for phase 2 and `__cxa_begin_catch`. The
    /// layout must have been seen.
    #[inline(always)]
    pub(crate) unsafe fn set_handler(self, lsda: usize, landing_pad: usize, catch: Catch) {
        // SAFETY: the header is there, and is all integers.
        let (object, header) = unsafe { (self.object(), &mut *self.header) };
        header.selector = catch.selector;
        header.action_record = lsda + catch.action_offset as usize;
        (header.lsda, header.landing_pad) = (lsda, landing_pad);
        header.adjusted_object = object + catch.adjustment as usize;
    }

    /// The handler's number, if the header says that phase 1 chose an ordinary `catch` with this
    /// table and landing pad. In phase 2, the routine would do no more than pass it on.
    #[inline(always)]
    pub(crate) unsafe fn selector(self, lsda: usize, landing_pad: usize) -> Option<usize> {
        // SAFETY: as in `set_handler`.
        let header = unsafe { &*self.header };
        (header.selector > 0 && header.landing_pad == landing_pad && header.lsda == lsda)
            .then_some(header.selector as usize)
    }

    /// What the routine has just left in the header.
    pub(crate) unsafe fn handler(self, lsda: usize, landing_pad: usize) -> Option<Catch> {
        // SAFETY: as in `set_handler`.
        let (selector, object, header) =
            unsafe { (self.selector(lsda, landing_pad)?, self.object(), &*self.header) };
        Some(Catch {
            selector: selector as i32,
            adjustment: header.adjusted_object.checked_sub(object)?.try_into().ok()?,
            action_offset: header.action_record.checked_sub(lsda)?.try_into().ok()?,
        })
    }
}

//! Exceptions (Itanium C++ ABI, "C++ ABI", 2), with a module for each step of their lives.
//!
//! They have libstdc++'s class and layout, which debuggers, sanitisers and the unwinder's shortcuts read.

pub mod catch;
pub mod memory;
pub mod personality;
pub mod pointer;
pub mod terminate;
pub mod throw;
pub mod unexpected;

use core::ffi::c_int;
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use crate::flavour::{Exception, Unwinding};
use crate::rtti::Type;
use terminate::Handler;

/// A thrown object. It follows its [`Primary`].
pub type Object = NonNull<u8>;

/// The class of an exception that holds its object.
const PRIMARY: u64 = u64::from_be_bytes(*b"GNUCC++\0");
/// The class of one that shares another's object, so that the object can be in flight twice.
const DEPENDENT: u64 = PRIMARY + 1;
/// The class of a header that is never thrown. It stands for an exception of another language in the
/// list of those that are caught.
const STAND_IN: u64 = u64::from_be_bytes(*b"UPINFRGN");

/// `__cxa_exception`.
#[repr(C)]
pub struct Header {
    /// By class: the `type_info`, the shared object, or the other language's exception.
    subject: NonNull<u8>,
    /// The object's destructor, or zero.
    destructor: usize,
    unexpected: Handler,
    terminate: Handler,
    /// The exception of the next handler out.
    next: *mut Header,
    /// How many handlers are active. It is negated while the exception is being rethrown.
    handlers: c_int,
    // What phase 1 chose. A landing pad of zero ends the program.
    selector: c_int,
    action_record: usize,
    lsda: usize,
    landing_pad: usize,
    /// What the handler gets: a base class of the object, or the value of a thrown pointer.
    adjusted: *mut u8,
    exception: Exception,
}

/// `__cxa_refcounted_exception`.
#[repr(C)]
struct Primary {
    /// One for each `exception_ptr` and dependent exception, and one while it is itself thrown or caught.
    references: AtomicU32,
    /// Whether the block is from the heap, and has the size of a spare one. To libsupc++ this is padding.
    can_be_spare: bool,
    header: Header,
}

const _: () = {
    let expected = if size_of::<usize>() == 8 { 112 } else { 80 };
    assert!(size_of::<Header>() == expected && size_of::<Primary>() == expected + 16);
};

impl Primary {
    #[inline(always)]
    fn of(object: Object) -> *mut Self {
        object.as_ptr().cast::<Self>().wrapping_sub(1)
    }
}

/// Each `unsafe` function here needs a valid header or exception.
impl Header {
    #[inline(always)]
    fn new(
        class: u64,
        subject: NonNull<u8>,
        destructor: usize,
        cleanup: Option<unsafe extern "C" fn(c_int, Unwinding)>,
    ) -> Self {
        Self {
            subject,
            destructor,
            unexpected: unexpected::handler(),
            terminate: terminate::handler(),
            next: core::ptr::null_mut(),
            handlers: 0,
            selector: 0,
            action_record: 0,
            lsda: 0,
            landing_pad: 0,
            adjusted: core::ptr::null_mut(),
            exception: Exception { class, cleanup, stop: 0, target: 0 },
        }
    }

    /// `None` if the exception is another language's.
    #[inline(always)]
    unsafe fn of(exception: Unwinding) -> Option<*mut Self> {
        let header = exception.as_ptr().wrapping_byte_sub(offset_of!(Self, exception)).cast();
        // SAFETY: the exception is valid.
        matches!(unsafe { (*exception.as_ptr()).class }, PRIMARY | DEPENDENT).then_some(header)
    }

    /// The exception that was thrown.
    #[inline(always)]
    unsafe fn unwinding(this: *mut Self) -> Unwinding {
        // SAFETY: the header is valid.
        unsafe {
            match (*this).exception.class {
                STAND_IN => (*this).subject.cast(),
                _ => NonNull::new_unchecked(&raw mut (*this).exception),
            }
        }
    }

    /// `None` for a stand-in.
    #[inline(always)]
    unsafe fn object(this: *mut Self) -> Option<Object> {
        // SAFETY: the header is valid, and a primary one has its object next.
        unsafe {
            match (*this).exception.class {
                PRIMARY => Some(NonNull::new_unchecked(this.add(1).cast())),
                DEPENDENT => Some((*this).subject),
                _ => None,
            }
        }
    }
}

/// # Safety
///
/// The object has been thrown, or given to `__cxa_init_primary_exception`, and is still referred to.
#[inline(always)]
unsafe fn type_of(object: Object) -> Type {
    // SAFETY: the subject of a primary header is the `type_info`.
    unsafe { Type::at((*Primary::of(object)).header.subject) }
}

//! `operator new` and `operator delete`.
//!
//! A program may replace any of them. So, as C++ requires, each of the other forms calls the basic one by
//! its symbol.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::System;
use crate::exception::catch;
use crate::exception::terminate::{Choice, Handler};
use crate::exception::throw::Standard;
use crate::flavour::{Flavour, Outcome};

/// `__STDCPP_DEFAULT_NEW_ALIGNMENT__`.
const DEFAULT_ALIGNMENT: usize = 16;

// Those that may throw are called only by `Flavour::attempt`.
unsafe extern "C" {
    #[link_name = with_size!("_Znw", "")]
    fn operator_new(size: usize) -> *mut u8;
    #[link_name = with_size!("_Zna", "")]
    pub(crate) fn operator_new_array(size: usize) -> *mut u8;
    #[link_name = with_size!("_Znw", "St11align_val_t")]
    fn operator_new_aligned(size: usize, alignment: usize) -> *mut u8;
    #[link_name = with_size!("_Zna", "St11align_val_t")]
    fn operator_new_aligned_array(size: usize, alignment: usize) -> *mut u8;
    #[link_name = "_ZdlPv"]
    pub(crate) fn operator_delete(block: *mut u8);
    #[link_name = "_ZdaPv"]
    pub(crate) fn operator_delete_array(block: *mut u8);
}

static CHOICE: Choice<Option<Handler>> = Choice::none();

/// `std::get_new_handler`.
pub extern "C" fn new_handler() -> Option<Handler> {
    CHOICE.get()
}

/// `std::set_new_handler`.
pub unsafe extern "C" fn set_new_handler(handler: Option<Handler>) -> Option<Handler> {
    CHOICE.replace(handler)
}

/// `operator new(size_t)`.
pub extern "C" fn new<F: Flavour>(size: usize) -> Outcome {
    allocate::<F>(size, DEFAULT_ALIGNMENT)
}

/// `operator new(size_t, align_val_t)`.
pub extern "C" fn new_aligned<F: Flavour>(size: usize, alignment: usize) -> Outcome {
    allocate::<F>(size, alignment)
}

#[inline(always)]
fn allocate<F: Flavour>(size: usize, alignment: usize) -> Outcome {
    match try_once::<F::System>(size, alignment) {
        Some(block) => Ok(block).into(),
        None => keep_trying::<F>(size, alignment),
    }
}

#[inline(always)]
fn try_once<S: System>(size: usize, alignment: usize) -> Option<usize> {
    let layout = Layout::from_size_align(size.max(1), alignment).ok()?;
    Some(S::allocate(layout).expose_provenance()).filter(|&block| block != 0)
}

#[cold]
#[inline(never)]
extern "C" fn keep_trying<F: Flavour>(size: usize, alignment: usize) -> Outcome {
    while let Some(handler) = CHOICE.get() {
        // SAFETY: whoever chose the handler vouched for it.
        if let Err(exception) = unsafe { F::attempt(handler as usize, [0; 2]) } {
            return Outcome::throwing(exception);
        } else if let Some(block) = try_once::<F::System>(size, alignment) {
            return Ok(block).into();
        }
    }
    Outcome::throwing(Standard::Alloc.launch::<F>())
}

/// The four forms of `operator new` that take `std::nothrow`.
pub unsafe extern "C" fn new_or_null<F: Flavour, const IS_ARRAY: bool, const IS_ALIGNED: bool>(
    size: usize,
    alignment: usize,
) -> Outcome {
    let throwing = match (IS_ARRAY, IS_ALIGNED) {
        (false, false) => operator_new as *const (),
        (true, false) => operator_new_array as *const (),
        (false, true) => operator_new_aligned as *const (),
        (true, true) => operator_new_aligned_array as *const (),
    };
    // SAFETY: the function takes these arguments, or only the first. What it throws is valid.
    unsafe {
        match F::attempt(throwing.expose_provenance(), [size, alignment]) {
            // The cancellation of a thread must go on.
            Err(exception) if exception.as_ref().stop == 0 => {
                catch::enter::<F::System>(exception);
                catch::leave::<F>().into()
            }
            result => result.into(),
        }
    }
}

/// `operator delete(void *)` and `operator delete(void *, align_val_t)`.
pub unsafe extern "C" fn delete<S: System>(block: Option<NonNull<u8>>) {
    if let Some(block) = block {
        // SAFETY: the block is from `operator new`.
        unsafe { S::free(block) }
    }
}

/// `operator delete(void *, size_t, align_val_t)`, for an object or an array.
pub unsafe extern "C" fn delete_sized_aligned<const IS_ARRAY: bool>(
    block: *mut u8,
    _size: usize,
    alignment: usize,
) {
    unsafe extern "C" {
        #[link_name = "_ZdlPvSt11align_val_t"]
        fn object(block: *mut u8, alignment: usize);
        #[link_name = "_ZdaPvSt11align_val_t"]
        fn array(block: *mut u8, alignment: usize);
    }
    // SAFETY: the contract is the same.
    unsafe { if IS_ARRAY { array(block, alignment) } else { object(block, alignment) } }
}

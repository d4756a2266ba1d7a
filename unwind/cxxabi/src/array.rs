//! The `__cxa_vec_*` functions, which construct and destroy arrays (Itanium C++ ABI, 3.3.4).
//!
//! Addresses of elements and of functions are plain numbers here, and a function of zero is none. An
//! array with padding before it keeps its length in the padding's last word.

use core::ptr;

use crate::exception::terminate;
use crate::exception::throw::Standard;
use crate::flavour::{Flavour, Outcome, Unwinding};
use crate::new::{operator_delete_array, operator_new_array};

/// Each `unsafe` method needs an array of that many elements, and functions that can be called on them.
#[derive(Clone, Copy)]
struct Array {
    start: usize,
    count: usize,
    size: usize,
    destructor: usize,
}

impl Array {
    /// Constructs each element, from that of `source` if the constructor takes one.
    unsafe fn construct<F: Flavour>(
        self,
        constructor: usize,
        source: usize,
    ) -> Result<(), Unwinding> {
        for count in (0..self.count).take_while(|_| constructor != 0) {
            let arguments = [self.start, source].map(|start| start + count * self.size);
            // SAFETY: the caller's promise is the same.
            unsafe {
                F::attempt(constructor, arguments)
                    .inspect_err(|_| Self { count, ..self }.clean_up::<F>())
            }?;
        }
        Ok(())
    }

    /// Destroys every element, last first. A second exception ends the program.
    unsafe fn destroy<F: Flavour>(self) -> Result<(), Unwinding> {
        for count in (0..self.count).rev().take_while(|_| self.destructor != 0) {
            // SAFETY: the caller's promise is the same.
            unsafe {
                self.destroy_one::<F>(count).inspect_err(|_| Self { count, ..self }.clean_up::<F>())
            }?;
        }
        Ok(())
    }

    /// The same, with an exception already in flight.
    unsafe fn clean_up<F: Flavour>(self) {
        for index in (0..self.count).rev().take_while(|_| self.destructor != 0) {
            // SAFETY: the caller's promise is the same.
            unsafe { terminate::if_thrown::<F>(self.destroy_one::<F>(index)) };
        }
    }

    unsafe fn destroy_one<F: Flavour>(self, index: usize) -> Result<(), Unwinding> {
        // SAFETY: the caller's promise is the same.
        unsafe { F::attempt(self.destructor, [self.start + index * self.size, 0]) }.map(drop)
    }

    /// Frees the memory, whether or not `result` is an exception.
    unsafe fn free<F: Flavour>(
        self,
        padding: usize,
        free: usize,
        result: Result<(), Unwinding>,
    ) -> Result<(), Unwinding> {
        // SAFETY: the caller's promise is the same. The function takes the size, or only the address.
        unsafe {
            let freed = F::attempt(free, [self.start - padding, self.count * self.size + padding])
                .map(drop);
            result.inspect_err(|_| terminate::if_thrown::<F>(freed)).and(freed)
        }
    }

    fn stored_count(self) -> *mut usize {
        ptr::with_exposed_provenance_mut(self.start - size_of::<usize>())
    }
}

/// `__cxa_vec_new`.
pub unsafe extern "C" fn new_array<F: Flavour>(
    count: usize,
    size: usize,
    padding: usize,
    constructor: usize,
    destructor: usize,
) -> Outcome {
    let [allocate, free] = [operator_new_array as *const (), operator_delete_array as *const ()]
        .map(<*const ()>::expose_provenance);
    // SAFETY: the contract is the same.
    unsafe { new_array_with::<F>(count, size, padding, constructor, destructor, allocate, free) }
}

/// `__cxa_vec_new2` and `__cxa_vec_new3`.
pub unsafe extern "C" fn new_array_with<F: Flavour>(
    count: usize,
    size: usize,
    padding: usize,
    constructor: usize,
    destructor: usize,
    allocate: usize,
    free: usize,
) -> Outcome {
    let Some(total) = count.checked_mul(size).and_then(|total| total.checked_add(padding)) else {
        return Outcome::throwing(Standard::ArrayNewLength.launch::<F>());
    };
    // SAFETY: the caller vouches for the functions, and the block has room for the padding and the array.
    unsafe {
        let array = match F::attempt(allocate, [total, 0]) {
            Ok(block @ 1..) => Array { start: block + padding, count, size, destructor },
            failed => return failed.into(),
        };
        if padding != 0 {
            array.stored_count().write_unaligned(count);
        }
        let constructed = array.construct::<F>(constructor, 0);
        constructed
            .or_else(|thrown| array.free::<F>(padding, free, Err(thrown)))
            .map(|()| array.start)
            .into()
    }
}

/// `__cxa_vec_ctor`.
pub unsafe extern "C" fn construct_array<F: Flavour>(
    start: usize,
    count: usize,
    size: usize,
    constructor: usize,
    destructor: usize,
) -> Outcome {
    // SAFETY: the contract is the same.
    unsafe { copy_array::<F>(start, 0, count, size, constructor, destructor) }
}

/// `__cxa_vec_cctor`.
pub unsafe extern "C" fn copy_array<F: Flavour>(
    start: usize,
    source: usize,
    count: usize,
    size: usize,
    constructor: usize,
    destructor: usize,
) -> Outcome {
    // SAFETY: the caller vouches for the arrays and the functions.
    unsafe { Array { start, count, size, destructor }.construct::<F>(constructor, source) }.into()
}

/// `__cxa_vec_dtor`.
pub unsafe extern "C" fn destroy_array<F: Flavour>(
    start: usize,
    count: usize,
    size: usize,
    destructor: usize,
) -> Outcome {
    // SAFETY: as above.
    unsafe { Array { start, count, size, destructor }.destroy::<F>() }.into()
}

/// `__cxa_vec_cleanup`.
pub unsafe extern "C" fn clean_up_array<F: Flavour>(
    start: usize,
    count: usize,
    size: usize,
    destructor: usize,
) {
    // SAFETY: as above.
    unsafe { Array { start, count, size, destructor }.clean_up::<F>() }
}

/// `__cxa_vec_delete`.
pub unsafe extern "C" fn delete_array<F: Flavour>(
    start: usize,
    size: usize,
    padding: usize,
    destructor: usize,
) -> Outcome {
    // SAFETY: the contract is the same.
    unsafe {
        delete_array_with::<F>(
            start,
            size,
            padding,
            destructor,
            (operator_delete_array as *const ()).expose_provenance(),
        )
    }
}

/// `__cxa_vec_delete2` and `__cxa_vec_delete3`.
pub unsafe extern "C" fn delete_array_with<F: Flavour>(
    start: usize,
    size: usize,
    padding: usize,
    destructor: usize,
    free: usize,
) -> Outcome {
    let mut array = Array { start, count: 0, size, destructor };
    if start == 0 {
        return Ok(()).into();
    }
    // SAFETY: the array is from `__cxa_vec_new`, and the caller vouches for the functions.
    unsafe {
        if padding != 0 {
            array.count = array.stored_count().read_unaligned();
        }
        array.free::<F>(padding, free, array.destroy::<F>()).into()
    }
}

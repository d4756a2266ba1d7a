//! Results that C++ returns through a hidden pointer: any class with a destructor or a copy
//! constructor of its own, such as `std::string` (Itanium C++ ABI, 3.1.3.1).

use super::arch;
use crate::{Own, Slot};
use core::marker::PhantomData;
use core::pin::Pin;

/// Ties an [`Out`] to the one [`Returned`] that it can become.
type Brand<'r, T> = PhantomData<*mut (&'r (), T)>;

/// The caller's place for a result. `Text name() const` is declared as
/// `fn name<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text>`, where `Text` is a
/// [`StdString`](super::StdString) or your `#[repr(C)]` likeness of the class. If the class points
/// into itself, give the likeness a `PhantomPinned`, or safe code could move it.
#[derive(Debug)]
pub struct Out<'r, T>(*mut T, Brand<'r, T>);

/// Proof that an [`Out`] was filled.
#[derive(Debug)]
#[must_use]
pub struct Returned<'r, T>(Brand<'r, T>);

impl<'r, T> Out<'r, T> {
    /// Where the result will stay, for a value that points into itself.
    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    /// Moves `value` into the place.
    pub fn write(self, value: T) -> Returned<'r, T> {
        // SAFETY: the place is vacant storage for a `T`.
        unsafe { self.construct(|place| place.write(value)) }
    }

    /// Has `constructor` fill the place.
    ///
    /// # Safety
    /// If `constructor` returns, it has left a valid `T` at the address that it was given.
    pub unsafe fn construct(self, constructor: impl FnOnce(*mut T)) -> Returned<'r, T> {
        constructor(self.0);
        Returned(PhantomData)
    }

    /// Has `function` fill the place. `call` gets the first argument and the address
    /// to call.
    ///
    /// # Safety
    /// `function` returns a `T` through a hidden pointer, and `call` calls what it is given.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn call(
        self,
        function: *const (),
        call: impl FnOnce(*mut u8, *const ()),
    ) -> Returned<'r, T> {
        // SAFETY: the caller's contract.
        unsafe { self.construct(|at| arch::call_with_hidden_pointer(at.cast(), function, call)) }
    }
}

/// Has `method` leave a `T` at `place`.
///
/// # Safety
/// `place` is vacant storage for a `T`.
#[inline(always)]
pub unsafe fn fill<T>(place: *mut T, method: impl for<'r> FnOnce(Out<'r, T>) -> Returned<'r, T>) {
    let _filled = method(Out(place, PhantomData));
}

/// Calls a method that takes an [`Out`], and leaves its result in `slot`:
/// `let slot = pin!(Slot::new()); let name = receive(slot, |out| shape.name(out));`
pub fn receive<T>(
    slot: Pin<&mut Slot<T>>,
    method: impl for<'r> FnOnce(Out<'r, T>) -> Returned<'r, T>,
) -> Pin<Own<'_, T>> {
    // SAFETY: the place is vacant, and `method` can return only by filling it.
    slot.emplace_pinned(|place| unsafe {
        fill(place.as_mut_ptr(), method);
        place.assume_init_mut()
    })
}

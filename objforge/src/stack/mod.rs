//! Rust objects in a [`Slot`] or an [`Arena`], behind the one-word owning handle [`Own`].
//!
//! ```text
//! | padding | class | table pointer | fields ...
//!                                   ^ the handle
//! ```
//!
//! The table is the compiler's own, so any trait that can be `dyn` works, with no annotation.
//!
//! ```
//! use core::{fmt::Display, mem::MaybeUninit};
//! use underpin_objforge::{Arena, Own, erase};
//!
//! fn answer<'a>(arena: &'a Arena, in_words: bool) -> Own<'a, dyn Display> {
//!     match in_words {
//!         true => erase!(arena.put("forty-two").unwrap()),
//!         false => erase!(arena.put(42).unwrap()),
//!     }
//! }
//!
//! let mut bytes = [MaybeUninit::uninit(); 64];
//! let arena = Arena::new(&mut bytes);
//! assert_eq!(answer(&arena, false).to_string(), "42");
//! ```

mod arena;
mod object;
mod own;
mod slot;

pub use arena::{Arena, Error};
pub use object::layout_of;
pub use own::Own;
pub use slot::Slot;

/// Declares a variable that owns an object in the current stack frame.
///
/// `forge!(let name: dyn Trait = value)` makes `name` an [`Own<dyn Trait>`](Own), and
/// `forge!(pin let ...)` a `Pin<Own<dyn Trait>>`.
///
/// ```
/// use core::task::{Context, Poll, Waker};
/// use underpin_objforge::forge;
///
/// forge!(let mut numbers: dyn Iterator<Item = u8> = 1..4);
/// assert_eq!(numbers.next(), Some(1));
///
/// forge!(pin let mut task: dyn Future<Output = u8> = async { 7 });
/// assert_eq!(task.as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(7));
/// ```
#[macro_export]
macro_rules! forge {
    (let $($name:ident)+ : $interface:ty = $value:expr) => {
        let mut slot = $crate::Slot::new();
        let $($name)+: $crate::Own<'_, $interface> = $crate::erase!(slot.put($value));
    };
    (pin let $($name:ident)+ : $interface:ty = $value:expr) => {
        let slot = ::core::pin::pin!($crate::Slot::new());
        let $($name)+: ::core::pin::Pin<$crate::Own<'_, $interface>> =
            $crate::erase!(pin slot.put_pinned($value));
    };
}

/// Turns an `Own<T>` into an `Own<dyn Trait>`, as the compiler does by itself for a `Box`.
///
/// It also goes from a trait to its supertrait. `erase!(pin handle)` takes a `Pin<Own<T>>`.
#[macro_export]
macro_rules! erase {
    (pin $handle:expr) => {
        match $handle {
            // SAFETY: the closure is an implicit coercion, which the compiler has checked.
            handle => unsafe { $crate::Own::erase_pinned(handle, |pointer| pointer) },
        }
    };
    ($handle:expr) => {
        match $handle {
            // SAFETY: as above.
            handle => unsafe { $crate::Own::erase(handle, |pointer| pointer) },
        }
    };
}

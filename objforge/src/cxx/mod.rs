//! C++ classes under the Itanium ABI, declared as traits and implemented by Rust types.
//!
//! [`#[interface]`](interface) declares a class that C++ also declares, and [`#[class]`](class)
//! derives a new one from it. The vtables, thunks and RTTI are constants, so an [`Object`] is only
//! its bytes, and lives wherever a Rust value can. A [`Ref`] is what C++ calls a `Shape &`.
//!
//! ```
//! use underpin_objforge::cxx::{self, Object, Ref};
//!
//! // struct Shape { virtual ~Shape(); virtual double area() const = 0; };
//! #[cxx::interface("geo::Shape")]
//! trait Shape {
//!     fn drop(&mut self);
//!     fn area(&self) -> f64;
//! }
//!
//! #[cxx::class("geo::Square": Shape)]
//! struct Square(f64);
//!
//! impl Shape for Square {
//!     fn area(&self) -> f64 {
//!         self.0 * self.0
//!     }
//! }
//!
//! // RTTI refers to the C++ runtime.
//! #[link(name = "stdc++")]
//! unsafe extern "C" {}
//!
//! let square = Object::new(Square(3.0));
//! let shape = square.base::<dyn Shape>(); // Pass this to C++.
//! assert_eq!(shape.area(), 9.0);
//! assert!(Ref::is_forged(shape));
//! ```

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
mod arch;
mod check;
mod construct;
mod declaration;
mod entry;
mod exception;
mod inherit;
mod object;
mod out;
#[cfg(feature = "alloc")]
mod owned;
mod pass;
mod reference;
mod string;
mod symbol;
mod type_info;
mod verdict;
mod vtable;

pub use check::Error;
pub use construct::{Constructor, Constructors};
pub use declaration::Interface;
pub use exception::throw;
pub use inherit::{Inherited, Receiver, inherited, this};
pub use object::{Class, Object};
pub use out::{Out, Returned, receive};
#[cfg(feature = "alloc")]
pub use owned::Owned;
pub use pass::{Member, Pass};
pub use reference::Ref;
pub use string::{Libcxx, Library, Libstdcxx, StdString, StringView};
pub use underpin_objforge_macros::{class, interface};
pub use verdict::{Doubt, SlotCheck, Verdict};

/// What the macros expand to. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use super::arch::{fits_hidden_pointer, hidden_pointer_entry};
    pub use super::declaration::{Declaration, Interface, member};
    pub use super::entry::{Entry, Function};
    pub use super::exception::function;
    pub use super::inherit::{Code, Overrider, base};
    pub use super::object::{Class, Members, Start, deleter, destructor, value};
    pub use super::out::fill;
    pub use super::reference::{member_at, slot};
    pub use super::type_info::TypeInfo;
    pub use super::vtable::{Group, Implement, Place, Plus, Thunks, Top, Word};
    pub use super::{Constructor, Inherited, Out, Pass, Receiver, Ref, Returned};
}

/// A `for` loop over a slice, which constant functions cannot yet have.
macro_rules! each {
    ($index:ident, $item:pat in $slice:expr => $body:block) => {
        let mut $index = 0;
        while $index < $slice.len() {
            let $item = &$slice[$index];
            $body
            $index += 1;
        }
    };
}
use each;

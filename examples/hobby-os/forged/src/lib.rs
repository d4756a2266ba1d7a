//! A C++ object, with its vtable and RTTI, that Rust makes on its own stack.

#![no_std]

use underpin_objforge::cxx::{self, Object, Ref};

/// `struct Shape` of `programs/demo.h`.
#[cxx::interface("Shape")]
trait Shape {
    fn drop(&mut self);
    fn area(&self) -> i64;
}

#[cxx::class("Square": Shape)]
struct Square(i64);

impl Shape for Square {
    fn area(&self) -> i64 {
        self.0 * self.0
    }
}

#[unsafe(no_mangle)]
extern "C" fn with_square(side: i64, visit: extern "C" fn(Ref<'_, dyn Shape>)) {
    visit(Object::new(Square(side)).base());
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

/// The precompiled `core` names this, but a panic here never unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

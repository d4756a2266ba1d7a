//! A C++ class that is defined in Rust, for the demo's plugin to call.

use underpin_objforge::cxx::{self, Object, Ref};

/// The `Shape` of `demo.h`.
#[cxx::interface("Shape")]
trait Shape {
    fn drop(&mut self);
    fn area(&self) -> f64;
}

#[cxx::class("rust::Square": Shape)]
struct Square(f64);

impl Shape for Square {
    fn area(&self) -> f64 {
        self.0 * self.0
    }
}

// RTTI refers to the C++ runtime.
#[link(name = "stdc++")]
unsafe extern "C" {}

/// Builds a square in this function's frame, and lends it to C++.
#[unsafe(no_mangle)]
extern "C" fn with_square(side: f64, visit: extern "C" fn(Ref<'_, dyn Shape>)) {
    let square = Object::new(Square(side));
    visit(square.base());
}

//! Create an object, call it through a pointer that the optimiser cannot see through, and drop it.
//! The ordinary tests count the allocations: a counting allocator here would slow `Box` down.

#[path = "../tests/support/mod.rs"]
mod support;

use std::ffi::c_void;
use std::hint::black_box;
use std::time::Instant;

use smallbox::{SmallBox, smallbox, space::S1};
use support::loaded;
use underpin_objforge::cxx::{self, Object, Ref};
use underpin_objforge::forge;
use xtask::bench::{Side, Table};
use xtask::{Fixture, fixture_path};

const COUNT: u32 = 1_000_000;

#[link(name = "stdc++")]
unsafe extern "C" {}

#[cxx::interface("Shape")]
trait Shape {
    fn drop(&mut self);
    fn area(&self) -> u32;
}

#[cxx::class("Rectangle": Shape)]
struct Rectangle(u32, u32);

impl Shape for Rectangle {
    fn area(&self) -> u32 {
        self.0 * self.1
    }
}

/// Times `run`, which must add up the areas of `COUNT` rectangles.
fn timed(run: impl Fn(u32) -> u32 + 'static) -> Side<'static> {
    let expected = (0..COUNT).fold(0_u32, |total, width| total.wrapping_add(width * 16));
    Box::new(move || {
        let start = Instant::now();
        assert_eq!(run(black_box(COUNT)), expected);
        start.elapsed().as_secs_f64() * 1e9 / f64::from(COUNT)
    })
}

fn each(area: impl Fn(Rectangle) -> u32 + 'static) -> Side<'static> {
    timed(move |count| {
        (0..count).fold(0_u32, |total, width| total.wrapping_add(area(Rectangle(width, 16))))
    })
}

fn main() {
    let forged = || {
        each(|rectangle| {
            forge!(let shape: dyn Shape = rectangle);
            black_box(shape).area()
        })
    };
    let forged_class = each(|rectangle| {
        let object = Object::new(rectangle);
        let shape = black_box(object.base::<dyn Shape>());
        let area = shape.area();
        // SAFETY: this is the object's last use.
        unsafe { Ref::destroy(shape) };
        area
    });
    let boxed = each(|rectangle| black_box::<Box<dyn Shape>>(Box::new(rectangle)).area());
    let small = each(|rectangle| black_box::<SmallBox<dyn Shape, S1>>(smallbox!(rectangle)).area());

    let library = Fixture::library("libplacement.so").source(fixture_path!("placement.cc"));
    let library = library.flags(["-O2", "-fno-devirtualize"]).build();
    let function = loaded::symbol(&library, c"create_call_and_drop");
    // SAFETY: the fixture's function has this signature.
    let function =
        unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(u32) -> u32>(function) };
    let placement = || timed(move |count| function(count));

    let table = Table::new("Create, call and drop an object", "ns", &["Peer"]);
    table.row("forge! beside Box<dyn>", forged(), vec![Some(boxed)]);
    table.row("forge! beside smallbox", forged(), vec![Some(small)]);
    table.row("forge! beside placement new", forged(), vec![Some(placement())]);
    let case = "cxx::Object beside placement new";
    table.row(case, forged_class, vec![Some(placement())]);
}

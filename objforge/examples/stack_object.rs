//! Polymorphic objects on the stack: virtual calls, a downcast and drop, with no heap.

use std::mem::MaybeUninit;
use underpin_objforge::stack::{Error, layout_of};
use underpin_objforge::{Arena, Own, erase, forge};

trait Shape {
    fn area(&self) -> u32;
}

struct Square(u32);

struct Rectangle {
    width: u32,
    height: u32,
}

impl Shape for Square {
    fn area(&self) -> u32 {
        self.0 * self.0
    }
}

impl Shape for Rectangle {
    fn area(&self) -> u32 {
        self.width * self.height
    }
}

impl Drop for Rectangle {
    fn drop(&mut self) {
        println!("dropped a {} by {} rectangle", self.width, self.height);
    }
}

/// A factory needs no `Box`: its caller lends the storage.
fn make<'a>(arena: &'a Arena, width: u32, height: u32) -> Result<Own<'a, dyn Shape>, Error> {
    if width == height {
        return Ok(erase!(arena.put(Square(width))?));
    }
    Ok(erase!(arena.put(Rectangle { width, height })?))
}

fn main() -> Result<(), Error> {
    forge!(let mut shape: dyn Shape = Rectangle { width: 8, height: 16 });
    println!(
        "area {}: a handle of {} bytes to an object of {}, forged: {}",
        shape.area(),
        size_of_val(&shape),
        layout_of::<Rectangle>().size(),
        Own::is_forged(&shape),
    );
    if let Some(rectangle) = shape.downcast_mut::<Rectangle>() {
        rectangle.height = 512;
    }
    println!("area {} after a downcast and a write", shape.area());

    let mut bytes = [MaybeUninit::uninit(); 64];
    let arena = Arena::new(&mut bytes);
    let shapes = [make(&arena, 3, 3)?, make(&arena, 2, 5)?];
    println!("areas in an arena: {:?}", shapes.map(|shape| shape.area()));
    if let Err(error) = make(&arena, 1, 1) {
        println!("{error}");
    }
    Ok(())
}

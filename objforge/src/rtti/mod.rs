//! The C++ classes in an ELF file or a loaded image: their bases, offsets and vtable slots.
//!
//! It reads any architecture, 32-bit or 64-bit, and runs nothing. Names are mangled, and are bytes
//! from the file: print them through [`Text`].
//!
//! ```
//! use underpin_objforge::rtti::{Elf, Library, Text};
//!
//! fn describe(file: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
//!     let library = Library::new(Elf::parse(file)?)?;
//!     for class in library.classes() {
//!         let class = class?;
//!         println!("{}", Text(class.name()));
//!         for base in class.bases() {
//!             let base = base?;
//!             println!("  {} at {}", Text(base.name), base.offset);
//!         }
//!         for table in class.tables() {
//!             for slot in table?.slots() {
//!                 println!("  {:?}", slot?.symbol().map(Text));
//!             }
//!         }
//!     }
//!     Ok(())
//! }
//! # describe(&std::fs::read(std::env::current_exe().unwrap()).unwrap()).unwrap();
//! ```

mod bases;
mod class;
#[cfg(feature = "alloc")]
mod construction;
mod error;
#[cfg(feature = "alloc")]
mod index;
mod library;
mod name;
mod relative;
mod table;
#[cfg(feature = "alloc")]
mod unnamed;

pub use bases::Base;
pub use class::Class;
pub use error::Error;
pub use library::Library;
#[allow(unused_imports, reason = "`cxx` is not built for every target")]
pub(crate) use name::{split_identifier, without_thunk};
pub use table::{Slot, Table};
#[doc(no_inline)]
pub use underpin_elf::{Elf, Text, Vaddr};

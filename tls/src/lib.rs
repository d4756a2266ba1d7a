#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(test)]
extern crate std;

mod arch;
#[cfg_attr(target_pointer_width = "64", path = "argument/packed.rs")]
#[cfg_attr(target_pointer_width = "32", path = "argument/boxed.rs")]
mod argument;
mod array;
mod destructors;
mod entry;
mod error;
mod guest;
pub mod layout;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod linux;
mod lock;
mod mirror;
mod module;
mod owned;
mod registry;
mod reserve;
mod runtime;
mod system;
mod thread;

pub use arch::*;
pub use destructors::{Destructor, Forward};
pub use entry::{Descriptor, TlsIndex, tls_get_addr};
pub use error::Error;
pub use guest::{Host, ThreadId};
#[cfg(all(feature = "linux", target_os = "linux"))]
pub use linux::Linux;
#[cfg(all(feature = "linux", target_os = "linux"))]
#[doc(hidden)]
pub use linux::{Sanitiser, kernel};
pub use module::Module;
pub use owned::{StaticArea, ThreadBlock};
pub use registry::ModuleId;
pub use reserve::Region;
pub use runtime::Runtime;
pub use system::System;
pub use thread::Dtv;
pub use underpin_elf::{TlsTemplate, Vaddr};

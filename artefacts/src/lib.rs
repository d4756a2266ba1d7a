#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod capi;
mod cxxabi;
mod error;
mod handover;
mod interp;
mod libgcc;

pub use builder::Builder;
pub use error::Error;

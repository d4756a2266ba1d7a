//! The hosted loader, through its C interface beside glibc's, and through its Rust interface.

mod bad_input;
mod binding;
mod extras;
mod habits;
mod hosts;
mod layers;
mod lifetime;
mod locks;
mod reload;
mod search;
#[path = "../support/mod.rs"]
mod support;

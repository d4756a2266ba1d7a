//! The `underpin` command of the dist tree.

mod bad_input;
mod check;
mod debug_files;
mod deps;
mod eh;
mod handover;
mod json;
mod run;
mod stat;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tree;
mod vtables;

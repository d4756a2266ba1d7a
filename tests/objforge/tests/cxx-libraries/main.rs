//! Programs that use the traits that `underpin-bind` writes, with real C++ libraries.

mod build_script;
mod hierarchies;
mod ledger;
mod libraries;
mod program;
mod refusals;
mod spellings;
#[path = "../support/mod.rs"]
mod support;

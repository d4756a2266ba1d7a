//! Compiles and runs the manual's snippets.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/objforge.md")]
struct Manual;

//! The macros of underpin-objforge.

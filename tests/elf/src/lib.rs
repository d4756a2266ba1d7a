//! The ELF model against real files.

//! The first and the last instructions of an interpreter, for each architecture. Besides those,
//! each module has:
//!
//! - `prepare_to_run`, which sets up what the program's code needs before its entry point has run;
//! - `__architecture_symbols!`, which defines the C symbols that only it has;
//! - `__indirect_relocations!`: how linkers name the relocations of a static program's indirect functions.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "x86", path = "i386.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod native;

pub(super) use native::{jump, prepare_to_run};

//! `underpin run`: replaces this process with a program on Underpin's runtime, as `env` would.
//!
//! It only sets the environment and executes the program. The rest is done inside that process, and
//! inside each of its children, by the library in `cli/handover`.

mod launch;
mod program;
mod search;

use std::convert::Infallible;
use std::ffi::OsString;

pub use self::launch::Launch;
pub use self::program::{Kind, binary_behind, gains_privilege};
use crate::failure::Result;

/// The exit statuses of `env`.
pub const OWN_FAILURE: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Options {
    /// Keep the system's loader and TLS, and swap only the unwinder
    #[arg(long)]
    system_loader: bool,
    /// Leave the environment as it is, so that the program's children do not run on Underpin
    #[arg(long)]
    no_children: bool,
    /// Explain each library search and symbol binding on standard error
    #[arg(long, conflicts_with = "system_loader")]
    trace: bool,
    /// Any NAME=VALUE to set; then the program, found as the shell finds it, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<Infallible> {
    let Options { system_loader, no_children, trace, command } = options;
    // SAFETY: this command starts no thread.
    unsafe { Launch { system_loader, no_children, trace, unwinder: None }.execute(command) }
}

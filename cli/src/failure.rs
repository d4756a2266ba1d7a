//! Why a command stopped, and with which exit status.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::os::unix::ffi::OsStrExt;

use underpin_elf::Text;

pub type Result<T> = std::result::Result<T, Failure>;

/// A message for the user that names a file and what is wrong with it.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: i32,
}

impl Failure {
    pub fn new(file: impl AsRef<OsStr>, cause: impl Display) -> Self {
        Self { message: format!("{}: {cause}", text(&file)), status: 1 }
    }

    pub fn io(file: impl AsRef<OsStr>, error: &io::Error) -> Self {
        let cause = error.to_string();
        Self::new(file, cause.split(" (os error ").next().unwrap_or(&cause))
    }

    pub fn with_status(self, status: i32) -> Self {
        Self { status, ..self }
    }
}

/// A path or an argument, made safe to print.
pub fn text(name: &impl AsRef<OsStr>) -> Text<'_> {
    Text(name.as_ref().as_bytes())
}

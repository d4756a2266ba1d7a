//! A failed step of a recipe.

use std::fmt;
use std::path::Path;

/// What failed, and why: a file and its error, or a command and what it printed.
#[derive(Debug)]
pub struct Error(String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(subject: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!("{subject}: {cause}"))
    }

    /// For `map_err`: names the file that an error is about.
    pub(crate) fn about<E: fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::new(path.display(), cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

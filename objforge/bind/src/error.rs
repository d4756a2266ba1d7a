//! Why there are no bindings.

use std::fmt;
use std::path::Path;

/// Names the header, and each class or member that is at fault or else what clang said.
pub struct Error(String);

impl Error {
    pub(crate) fn new(file: &Path, cause: impl fmt::Display) -> Self {
        Error(format!("{}: {cause}", printable(&file.to_string_lossy())))
    }

    pub(crate) fn list(file: &Path, causes: &[String]) -> Self {
        let lines: Vec<_> = causes.iter().map(|cause| printable(cause)).collect();
        match &lines[..] {
            [only] => Error::new(file, only),
            _ => Error::new(file, format!("cannot be bound:\n  {}", lines.join("\n  "))),
        }
    }
}

/// Escapes what would end a line, or what a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    let keep = |c| matches!(c, '"' | '\'' | '\\');
    text.chars().map(|c| if keep(c) { c.into() } else { c.escape_debug().to_string() }).collect()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same text, since this is what a build script prints when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

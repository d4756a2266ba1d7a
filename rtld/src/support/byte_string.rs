//! Paths and symbol names: bytes that need not be UTF-8, and that print safely.

use alloc::boxed::Box;
use core::ffi::CStr;
use core::fmt;

use underpin_elf::Text;

use crate::support::fallible::{OutOfMemory, try_with_capacity};

/// A path or a name. It prints with control characters and invalid UTF-8 escaped.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ByteString {
    /// The bytes and a NUL, unless it is empty. A box keeps errors, which hold several, small.
    terminated: Option<Box<[u8]>>,
}

impl ByteString {
    pub(crate) const EMPTY: Self = Self { terminated: None };

    pub(crate) fn new(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        Self::concat([bytes])
    }

    pub(crate) fn concat<const N: usize>(parts: [&[u8]; N]) -> Result<Self, OutOfMemory> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if length == 0 {
            return Ok(Self::EMPTY);
        }
        let mut terminated = try_with_capacity(length + 1)?;
        parts.iter().for_each(|part| terminated.extend_from_slice(part));
        terminated.push(0);
        // It is full, so this does not allocate.
        Ok(Self { terminated: Some(terminated.into_boxed_slice()) })
    }

    /// For reports, which are better without a name than not made.
    pub(crate) fn or_empty(bytes: &[u8]) -> Self {
        Self::new(bytes).unwrap_or_default()
    }

    /// The bytes themselves.
    pub fn as_bytes(&self) -> &[u8] {
        self.terminated.as_deref().and_then(<[u8]>::split_last).map_or(&[], |(_, bytes)| bytes)
    }

    /// The bytes up to the first NUL.
    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.terminated.as_deref().unwrap_or_default())
            .unwrap_or_default()
    }
}

impl fmt::Display for ByteString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text(self.as_bytes()).fmt(f)
    }
}

impl fmt::Debug for ByteString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// What follows the last `/`.
#[cfg(feature = "hosted")]
pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What precedes the last `/`, or `.` if there is none.
pub(crate) fn directory(path: &[u8]) -> &[u8] {
    match path.iter().rposition(|&byte| byte == b'/') {
        None => b".",
        Some(slash) => &path[..slash.max(1)],
    }
}

//! Paths and symbol names: bytes that need not be UTF-8, and that print safely.

use core::alloc::Layout;
use core::ffi::CStr;
use core::fmt;

use allocator_api2::alloc::Allocator;
use underpin_elf::Text;

use crate::support::{Box, LockSafe, OutOfMemory};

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
        let layout = Layout::array::<u8>(length + 1).map_err(|_| OutOfMemory)?;
        let start = LockSafe.allocate(layout).map_err(|_| OutOfMemory)?.as_ptr();
        // SAFETY: the block is fresh, and the parts and the NUL fill it exactly.
        unsafe {
            let end = parts.iter().fold(start.cast::<u8>(), |at, part| {
                at.copy_from_nonoverlapping(part.as_ptr(), part.len());
                at.add(part.len())
            });
            end.write(0);
            Ok(Self { terminated: Some(Box::from_raw_in(start, LockSafe)) })
        }
    }

    /// For reports, which are better without a name than not made.
    pub(crate) fn or_empty(bytes: &[u8]) -> Self {
        Self::new(bytes).unwrap_or_default()
    }

    /// The bytes themselves.
    #[inline(never)]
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
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What precedes the last `/`, or `.` if there is none.
pub fn directory(path: &[u8]) -> &[u8] {
    match path.iter().rposition(|&byte| byte == b'/') {
        None => b".",
        Some(slash) => &path[..slash.max(1)],
    }
}

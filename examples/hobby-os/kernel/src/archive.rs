//! The files: a tar archive that the boot loader left in memory.

use core::ffi::CStr;
use core::iter;

const BLOCK: usize = 512;

pub struct Archive(&'static [u8]);

impl Archive {
    pub fn new(bytes: &'static [u8]) -> Self {
        Self(bytes)
    }

    /// The number of the file at an absolute path.
    pub fn find(&self, path: &[u8]) -> Option<usize> {
        let path = path.strip_prefix(b"/")?;
        self.files().position(|(name, _)| name == path)
    }

    pub fn contents(&self, number: usize) -> Option<&'static [u8]> {
        self.files().nth(number).map(|(_, contents)| contents)
    }

    /// Each file is a block with its name and its size in octal, then its contents in whole blocks.
    fn files(&self) -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
        let mut rest = self.0;
        iter::from_fn(move || {
            let (header, body) = rest.split_at_checked(BLOCK)?;
            let field = |offset| CStr::from_bytes_until_nul(&header[offset..]).ok();
            let size = usize::from_str_radix(field(124)?.to_str().ok()?, 8).ok()?;
            rest = body.get(size.next_multiple_of(BLOCK)..)?;
            Some((field(0)?.to_bytes(), &body[..size]))
        })
    }
}

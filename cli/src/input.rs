//! The file that a command reads.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{ptr, slice};

use crate::failure::{Failure, Result};

/// A file's name and contents.
pub struct Input {
    pub path: PathBuf,
    contents: Contents,
}

enum Contents {
    /// Mapped, since one function of a 100 MB library touches only a few of its pages.
    Mapped(*mut libc::c_void, usize),
    /// For what cannot be mapped: an empty file or a pipe.
    Read(Vec<u8>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let contents = Contents::of(path).map_err(|error| Failure::io(path, &error))?;
        Ok(Self { path: path.to_owned(), contents })
    }

    pub fn bytes(&self) -> &[u8] {
        match self.contents {
            // SAFETY: the mapping is readable and lives as long as `self`. Like every tool that
            // maps its input, we rely on the user not rewriting the file while the command runs.
            Contents::Mapped(start, len) => unsafe { slice::from_raw_parts(start.cast(), len) },
            Contents::Read(ref bytes) => bytes,
        }
    }
}

impl Contents {
    fn of(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let len = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        let (read, private) = (libc::PROT_READ, libc::MAP_PRIVATE);
        // SAFETY: the kernel chooses the address, so the new mapping replaces nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, read, private, file.as_raw_fd(), 0) };
        if start != libc::MAP_FAILED {
            return Ok(Self::Mapped(start, len));
        }
        // A device may never end, so read on only if it starts like an ELF file.
        let mut bytes = Vec::new();
        (&mut file).take(1024).read_to_end(&mut bytes)?;
        if underpin_elf::Header::parse(&bytes).is_ok() {
            file.read_to_end(&mut bytes)?;
        }
        Ok(Self::Read(bytes))
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        if let Self::Mapped(start, len) = *self {
            // SAFETY: this is our own mapping, and every slice of it borrowed from `self`.
            unsafe { libc::munmap(start, len) };
        }
    }
}

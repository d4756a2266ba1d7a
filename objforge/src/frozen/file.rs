//! Segments in files: an atomic save, a safe read and a mapping. Errors name the file.

use super::format::MAX_LENGTH;
use super::{Bytes, Error};
use core::ops::Deref;
use core::sync::atomic::{AtomicUsize, Ordering};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::{format, process};

fn naming<T>(path: &Path, job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    job().map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))
}

/// Replaces the file at `path` atomically: after a failure or a crash it holds either all of
/// `segment` or what it held before, and whoever has the old file mapped keeps the old contents.
///
/// A file that is replaced keeps its permissions, and a symbolic link to it stays a link.
pub fn save(path: impl AsRef<Path>, segment: &[u8]) -> io::Result<()> {
    let path = path.as_ref();
    naming(path, || {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let old = fs::metadata(&path).ok();
        let replaceable = old.as_ref().is_none_or(|old| old.is_file());
        let folder = path.parent().filter(|_| replaceable).ok_or_else(not_a_file)?;

        let (temporary, mut file) = create_temporary(folder, old.is_some())?;
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))
            .and_then(|()| file.write_all(segment))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&temporary, &path))
            .inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        // The new name is durable only once its folder is.
        if cfg!(unix) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    })
}

/// One that will take over the permissions of an old file is `private` until it has them.
fn create_temporary(folder: &Path, private: bool) -> io::Result<(PathBuf, File)> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let mut options = File::options();
    options.write(true).create_new(true);
    if private {
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    loop {
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = folder.join(format!(".segment-{}-{serial}.tmp", process::id()));
        match options.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            result => return Ok((path, result?)),
        }
    }
}

fn not_a_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")
}

/// Opens a regular file, and only that: opening a pipe could block for ever.
fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(not_a_file());
    }
    File::open(path)
}

impl Bytes {
    /// Reads a file into an aligned buffer. This copies, and so is safe whatever happens to it.
    /// It fails if the file cannot be read, is not a regular one, or is too long to be a segment.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Bytes> {
        let path = path.as_ref();
        naming(path, || {
            let mut file = open(path)?;
            let length = file.metadata()?.len();
            if length > MAX_LENGTH as u64 {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, Error::TooLarge));
            }
            let mut bytes = Bytes::zeroed(length as usize);
            file.read_exact(&mut bytes)?;
            Ok(bytes)
        })
    }
}

/// A file mapped read-only.
#[derive(Debug)]
pub struct Mapping(memmap2::Mmap);

impl Mapping {
    /// Maps the file at `path`. It fails if that cannot be read, or is not a regular file.
    ///
    /// # Safety
    /// Nobody writes to the file or truncates it while the mapping lives. [`save`] does neither.
    pub unsafe fn open(path: impl AsRef<Path>) -> io::Result<Mapping> {
        let path = path.as_ref();
        // SAFETY: the caller's contract.
        naming(path, || unsafe { memmap2::Mmap::map(&open(path)?) }).map(Mapping)
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

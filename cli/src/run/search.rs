//! Finding a program as `execvp` does.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use super::{CANNOT_RUN, NOT_FOUND};
use crate::failure::{Failure, Result};

/// The file that a command's first word means.
pub fn find(name: &OsStr) -> Result<PathBuf> {
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return executable(name.as_ref()).map(|()| name.into());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    // A file that cannot be run is reported only if no later folder has one that can.
    let mut refused = None;
    for path in env::split_paths(&folders).map(|folder| folder.join(name)) {
        match executable(&path) {
            Ok(()) => return Ok(path),
            Err(failure) if path.exists() => refused = refused.or(Some(failure)),
            Err(_) => {}
        }
    }
    Err(refused.unwrap_or_else(|| Failure::new(name, "not found on PATH").with_status(NOT_FOUND)))
}

/// Whether the kernel would let this process execute `path`.
pub fn executable(path: &Path) -> Result<()> {
    check(path).map_err(|error| {
        let missing = error.kind() == io::ErrorKind::NotFound;
        Failure::io(path, &error).with_status(if missing { NOT_FOUND } else { CANNOT_RUN })
    })
}

fn check(path: &Path) -> io::Result<()> {
    let file = path.metadata()?;
    if !file.is_file() {
        return Err(io::Error::from_raw_os_error(match file.is_dir() {
            true => libc::EISDIR,
            false => libc::EACCES,
        }));
    }
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a terminated string, which the call only reads.
    match unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::X_OK, libc::AT_EACCESS) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

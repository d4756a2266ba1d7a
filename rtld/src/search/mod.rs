//! Where to look for a library, in what order, and why.
//!
//! This is planning only. It opens nothing itself and works for files of any architecture, so a
//! tool can use it to explain a program's dependencies. The order is that of `ld.so(8)`:
//! `DT_RPATH`, `LD_LIBRARY_PATH`, `DT_RUNPATH`, `ld.so.cache`, the system's directories.
//!
//! ```
//! use core::ffi::CStr;
//! use underpin_rtld::search::{Files, Reason, Requester, Settings, find};
//!
//! struct OnlyOne;
//! impl Files for OnlyOne {
//!     type Found = Reason;
//!     fn try_file(&mut self, path: &CStr, reason: Reason) -> Option<Reason> {
//!         (path == c"/opt/app/../lib/libfoo.so").then_some(reason)
//!     }
//! }
//!
//! let settings = Settings::new();
//! let program = Requester::new(&settings, b"/opt/app", None, Some(b"$ORIGIN/../lib"), None)?;
//! assert_eq!(find(&settings, &program, b"libfoo.so", &mut OnlyOne)?, Some(Reason::Runpath));
//! # Ok::<(), underpin_rtld::OutOfMemory>(())
//! ```

mod cache;
mod requester;
mod settings;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;

pub use self::requester::Requester;
pub use self::settings::Settings;
#[doc(hidden)]
pub use self::settings::Token;
use crate::support::{OutOfMemory, TryVec};

/// Why a path was tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The name has a slash, so it is the path.
    Path,
    /// It is in a `DT_RPATH`.
    Rpath {
        /// Whose: 0 for the requester's own, 1 for that of the object that loaded it, and so on.
        ancestor: usize,
    },
    /// It is in `LD_LIBRARY_PATH`.
    LibraryPath,
    /// It is in the requester's `DT_RUNPATH`.
    Runpath,
    /// `ld.so.cache` lists it.
    Cache,
    /// It is in one of the system's directories.
    System,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Path => "path",
            Self::Rpath { ancestor: 0 } => "RPATH",
            Self::Rpath { .. } => "inherited RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "RUNPATH",
            Self::Cache => "ld.so.cache",
            Self::System => "system directory",
        })
    }
}

/// The file system, as a search sees it.
pub trait Files {
    /// What ends the search.
    type Found;

    /// Considers one candidate. `None` goes on to the next, as is right for a file that is missing
    /// or of another architecture.
    fn try_file(&mut self, path: &CStr, reason: Reason) -> Option<Self::Found>;

    /// The contents of [`Settings::cache_path`]. Called only if the search gets that far.
    fn cache(&mut self) -> Option<&[u8]> {
        None
    }

    /// Whether there is a directory at `path`. Asked about `glibc-hwcaps` subdirectories only.
    fn is_directory(&mut self, _path: &CStr) -> bool {
        false
    }

    /// Whether there is no such `directory`, so that its candidates need not be tried.
    #[doc(hidden)]
    fn is_missing(&mut self, _directory: &[u8]) -> bool {
        false
    }
}

/// Offers `files` each candidate for the library `name`, until it takes one.
pub fn find<F: Files>(
    settings: &Settings<'_>,
    requester: &Requester,
    name: &[u8],
    files: &mut F,
) -> Result<Option<F::Found>, OutOfMemory> {
    match (Search { settings, name, files, path: Vec::new() }).run(requester) {
        Ok(()) => Ok(None),
        Err(Stop::Found(found)) => Ok(Some(found)),
        Err(Stop::OutOfMemory) => Err(OutOfMemory),
    }
}

/// Ends a search early, by way of `?`.
enum Stop<T> {
    Found(T),
    OutOfMemory,
}

impl<T> From<OutOfMemory> for Stop<T> {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

struct Search<'a, F> {
    settings: &'a Settings<'a>,
    name: &'a [u8],
    files: &'a mut F,
    /// Where each candidate is spelled out.
    path: Vec<u8>,
}

impl<F: Files> Search<'_, F> {
    fn run(&mut self, requester: &Requester) -> Result<(), Stop<F::Found>> {
        let settings = self.settings;
        if self.name.contains(&b'/') {
            return match settings.expand(self.name, requester.origin(), false)? {
                Some(path) => self.try_path(&[&path], Reason::Path),
                None => Ok(()),
            };
        }
        for (directory, ancestor) in requester.rpath() {
            self.try_directory(directory, Reason::Rpath { ancestor })?;
        }
        for entry in settings.library_path_entries() {
            if !entry.contains(&b'$') {
                self.try_directory(entry, Reason::LibraryPath)?;
            } else if let Some(directory) =
                settings.expand(entry, settings.program_origin, false)?
            {
                self.try_directory(&directory, Reason::LibraryPath)?;
            }
        }
        for directory in requester.runpath() {
            self.try_directory(directory, Reason::Runpath)?;
        }
        self.try_cache(requester)?;
        if !requester.shuns_system_directories {
            for directory in settings.system_directories {
                self.try_directory(directory.as_bytes(), Reason::System)?;
            }
        }
        Ok(())
    }

    fn try_cache(&mut self, requester: &Requester) -> Result<(), Stop<F::Found>> {
        let settings = self.settings;
        let Some(path) =
            settings.cache_reader.and_then(|read| read(self.files.cache()?, self.name, settings))
        else {
            return Ok(());
        };
        let is_in = |directory: &&str| {
            path.strip_prefix(directory.as_bytes()).is_some_and(|rest| rest.starts_with(b"/"))
        };
        if requester.shuns_system_directories && settings.system_directories.iter().any(is_in) {
            return Ok(());
        }
        let path = spell(&mut self.path, &[path])?;
        self.files.try_file(path, Reason::Cache).map_or(Ok(()), |found| Err(Stop::Found(found)))
    }

    fn try_directory(
        &mut self,
        mut directory: &[u8],
        reason: Reason,
    ) -> Result<(), Stop<F::Found>> {
        if directory.is_empty() {
            directory = b".";
        }
        while let Some(shorter) = directory.strip_suffix(b"/") {
            directory = shorter;
        }
        if self.files.is_missing(directory) {
            return Ok(());
        }
        if let Some(levels) = self.settings.hwcaps
            && self.files.is_directory(spell(&mut self.path, &[directory, b"/glibc-hwcaps"])?)
        {
            for level in levels() {
                self.try_path(
                    &[directory, b"/glibc-hwcaps/", level.as_bytes(), b"/", self.name],
                    reason,
                )?;
            }
        }
        self.try_path(&[directory, b"/", self.name], reason)
    }

    fn try_path(&mut self, parts: &[&[u8]], reason: Reason) -> Result<(), Stop<F::Found>> {
        let path = spell(&mut self.path, parts)?;
        self.files.try_file(path, reason).map_or(Ok(()), |found| Err(Stop::Found(found)))
    }
}

/// Joins `parts` into a C string. One with a NUL inside becomes the empty path, which names nothing.
fn spell<'a>(buffer: &'a mut Vec<u8>, parts: &[&[u8]]) -> Result<&'a CStr, OutOfMemory> {
    buffer.clear();
    buffer.make_room(parts.iter().map(|part| part.len()).sum::<usize>() + 1)?;
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
    buffer.push(0);
    Ok(CStr::from_bytes_with_nul(buffer).unwrap_or_default())
}

//! The directories that one object adds to the search for its dependencies.

use alloc::vec::Vec;

use super::Settings;
use crate::support::{ByteString, OutOfMemory, TryVec};

/// An object that needs a library, or calls `dlopen`.
///
/// It holds a copy of what it inherits, so the object that loaded it may be unloaded first.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    origin: ByteString,
    /// Its own `DT_RPATH` and then its ancestors', each with how many loads away it came from.
    rpath: Vec<(ByteString, usize)>,
    runpath: Option<Vec<ByteString>>,
    pub(super) shuns_system_directories: bool,
}

impl Requester {
    /// Nobody in particular, who adds no directories.
    pub const ANONYMOUS: Self = Self {
        origin: ByteString::EMPTY,
        rpath: Vec::new(),
        runpath: None,
        shuns_system_directories: false,
    };

    /// An object in the directory `origin` (empty if unknown), with the `DT_RPATH` and `DT_RUNPATH`
    /// given, that was loaded because of `parent`.
    pub fn new(
        settings: &Settings<'_>,
        origin: &[u8],
        rpath: Option<&[u8]>,
        runpath: Option<&[u8]>,
        parent: Option<&Self>,
    ) -> Result<Self, OutOfMemory> {
        let directories = |list: &[u8]| -> Result<Vec<ByteString>, OutOfMemory> {
            let mut directories = Vec::new();
            for entry in list.split(|&byte| byte == b':').filter(|_| !list.is_empty()) {
                if let Some(directory) = settings.expand(entry, origin, parent.is_some())? {
                    directories.try_push(ByteString::new(&directory)?)?;
                }
            }
            Ok(directories)
        };
        let mut new = Self { origin: ByteString::new(origin)?, ..Self::ANONYMOUS };
        // gABI, "Shared Object Dependencies": DT_RUNPATH cancels the same object's DT_RPATH.
        if let Some(list) = runpath {
            new.runpath = Some(directories(list)?);
        } else if let Some(list) = rpath {
            for directory in directories(list)? {
                new.rpath.try_push((directory, 0))?;
            }
        }
        let own = new.rpath.len();
        for (directory, ancestor) in parent.iter().flat_map(|parent| &parent.rpath) {
            if !new.rpath[..own].iter().any(|(known, _)| known == directory) {
                new.rpath.try_push((ByteString::new(directory.as_bytes())?, ancestor + 1))?;
            }
        }
        Ok(new)
    }

    /// Says whether the object has `DF_1_NODEFLIB`, which rules out the system's directories.
    #[must_use]
    pub fn shun_system_directories(mut self, shun: bool) -> Self {
        self.shuns_system_directories = shun;
        self
    }

    /// What `$ORIGIN` stands for; empty if that is unknown.
    pub fn origin(&self) -> &[u8] {
        self.origin.as_bytes()
    }

    /// An object with a `DT_RUNPATH` uses no `DT_RPATH`, though it passes its ancestors' on.
    pub(super) fn rpath(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let used = if self.runpath.is_some() { &[] } else { self.rpath.as_slice() };
        used.iter().map(|(directory, ancestor)| (directory.as_bytes(), *ancestor))
    }

    pub(super) fn runpath(&self) -> impl Iterator<Item = &[u8]> {
        self.runpath.iter().flatten().map(ByteString::as_bytes)
    }
}

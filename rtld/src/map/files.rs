//! Carries out a [search](crate::search) on the platform's files.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::{mem, ptr, slice};

use underpin_elf::Error::BigEndian;

use crate::error::{About, Attempt, Error, ErrorKind};
use crate::map::source::{Candidate, OpenFile, Source};
use crate::map::{Load, Need};
use crate::platform::{Access, FileStatus, MapRequest, OsError, Placement};
use crate::search::{self, Files, Reason, Requester, Settings};
use crate::state::{Event, Key, Loader, Object, Sought};
use crate::support::{ByteString, OutOfMemory, PageSize, Pages, Shared, TryVec, unmappable};

pub(crate) enum Found {
    /// The search led to a file that is already loaded.
    Loaded(Shared<Object>),
    File(ByteString, Candidate<'static>),
}

impl Load {
    #[inline(never)]
    pub fn search(&mut self, need: Need<'_>) -> Result<Found, Error> {
        let settings = self.loader.embedder.search_settings();
        let sought = self.loader.embedder.redirect(need.name).map_or(need.name, CStr::to_bytes);
        let with_origin;
        let mut requester = need.requester;
        if requester.origin().is_empty() && sought.contains(&b'$') {
            let origin = self.loader.embedder.program_origin();
            with_origin =
                Requester::new(&settings, origin, None, None, Some(requester)).about(need.name)?;
            requester = &with_origin;
        }
        let remembers = self.loader.habits().remembers_directories;
        let mut probe = Probe {
            load: self,
            name: need.name,
            cache_path: settings.cache_path,
            attempts: Vec::new(),
            shortage: None,
            may_skip: remembers,
            has_skipped: false,
            outcome: None,
        };
        loop {
            let (mut settings, pruned) = (settings, probe.pruned(&settings).about(need.name)?);
            if let Some([whole, rest]) = pruned.as_deref() {
                settings.library_path = rest.as_bytes();
                probe.has_skipped |= whole != rest;
            }
            search::find(&settings, requester, sought, &mut probe).about(need.name)?;
            if !cfg!(feature = "linux") || !probe.has_skipped {
                break;
            }
            match (&probe.outcome, mem::take(&mut probe.may_skip)) {
                // A directory that was missing may have been made since.
                (None, true) => probe.attempts.clear(),
                (Some(_), false) => {
                    probe.load.loader.tables().directories.clear();
                    break;
                }
                _ => break,
            }
        }
        let failure = || probe.shortage.unwrap_or(ErrorKind::NotFound(probe.attempts));
        probe.outcome.unwrap_or_else(|| Err(Error::new(need.name, failure())))
    }

    #[inline(never)]
    fn examine(&self, path: &CStr) -> Result<Found, ErrorKind> {
        let loaded = |key| self.space.find(key, &self.loader.tables()).map(Found::Loaded);
        if let Some(known) = self.current(path.to_bytes())? {
            return Ok(Found::Loaded(known));
        }
        let file = OpenFile::open(self.loader.platform, path)?;
        let identity = file.status.map(|status| status.identity);
        if let Some(found) = identity.and_then(|identity| loaded(Key::File(identity))) {
            return Ok(found);
        }
        let candidate = Candidate::identify(Source::File(file))?;
        if let (Some(host), Some(identity), false) =
            (self.loader.host(), identity, self.space.is_isolated())
            && let Some(library) = host.find(Sought::File(identity, candidate.segments()))?
        {
            return self.loader.adopt(library).map(Found::Loaded);
        }
        Ok(Found::File(ByteString::new(path.to_bytes())?, candidate))
    }
}

struct Probe<'a> {
    load: &'a mut Load,
    name: &'a [u8],
    cache_path: Option<&'a CStr>,
    attempts: Vec<Attempt>,
    /// Why the cache could not be read, if another try might read it. Going on without it could
    /// find a different library.
    shortage: Option<ErrorKind>,
    /// Whether to pass over the directories that were once missing, and whether there was one.
    may_skip: bool,
    has_skipped: bool,
    /// What ended the search. It is large, so it is kept here and not handed up through the search.
    outcome: Option<Result<Found, Error>>,
}

impl Probe<'_> {
    /// The library path with and without its missing directories, if those are to be passed over.
    fn pruned(
        &self,
        settings: &Settings<'_>,
    ) -> Result<Option<Shared<[ByteString; 2]>>, OutOfMemory> {
        let applies = cfg!(feature = "linux") && self.may_skip && !settings.library_path.is_empty();
        applies.then(|| self.load.loader.tables().directories.pruned(settings)).transpose()
    }

    /// The outcome of the search, if this file ends it.
    fn judge(&mut self, path: &CStr, reason: Reason) -> Option<Result<Found, Error>> {
        if let Some(shortage) = self.shortage.take() {
            return Some(Err(Error::new(self.name, shortage)));
        }
        let (outcome, path) = (self.load.examine(path), path.to_bytes());
        self.load.loader.trace(Event::Tried {
            name: self.name,
            path,
            reason,
            failure: outcome.as_ref().err(),
        });
        match outcome {
            // A damaged file ends the search: quietly taking another would hide the damage.
            Err(
                failure @ (ErrorKind::Unreadable(_)
                | ErrorKind::WrongArchitecture(..)
                | ErrorKind::BadFile(BigEndian)),
            ) if reason != Reason::Path && !is_shortage(&failure) => {
                let noted = ByteString::new(path)
                    .and_then(|path| self.attempts.try_push(Attempt { path, reason, failure }));
                noted.about(self.name).err().map(Err)
            }
            outcome => Some(outcome.about(path)),
        }
    }
}

impl Files for Probe<'_> {
    type Found = ();

    fn try_file(&mut self, path: &CStr, reason: Reason) -> Option<()> {
        self.outcome = Some(self.judge(path, reason)?);
        Some(())
    }

    fn cache(&mut self) -> Option<&[u8]> {
        let checked = self.load.cache.check(self.load.loader, self.cache_path?);
        self.shortage = checked.err().filter(is_shortage);
        self.load.cache.bytes()
    }

    fn is_directory(&mut self, path: &CStr) -> bool {
        let platform = self.load.loader.platform;
        !self.is_missing(path.to_bytes())
            && platform.open(path).map(|it| platform.close(it)).is_ok()
    }

    fn is_missing(&mut self, directory: &[u8]) -> bool {
        // What a relative path means changes with the current directory.
        if !(cfg!(feature = "linux") && self.may_skip && directory.starts_with(b"/")) {
            return false;
        }
        let loader = self.load.loader;
        let noted = loader.tables().directories.exists(directory);
        let probe = || {
            let path = ByteString::new(directory).ok()?;
            let opened = loader.platform.open(path.as_c_str()).map(|it| loader.platform.close(it));
            let exists = opened != Err(OsError::NotFound);
            loader.tables().directories.note(path, exists);
            Some(exists)
        };
        let is_missing = noted.or_else(probe) == Some(false);
        self.has_skipped |= is_missing;
        is_missing
    }
}

/// Whether a failure says nothing about the file, and may not happen again.
pub(super) fn is_shortage(failure: &ErrorKind) -> bool {
    matches!(failure, ErrorKind::OutOfMemory | ErrorKind::Unreadable(OsError::TooManyFiles))
}

/// `ld.so.cache`. One load hands it on to the next, which checks that it is still the current file.
#[derive(Default)]
pub(crate) struct CacheFile {
    mapped: Option<(Pages, FileStatus)>,
    is_checked: bool,
}

impl CacheFile {
    fn check(&mut self, loader: &'static Loader, path: &CStr) -> Result<(), ErrorKind> {
        if mem::replace(&mut self.is_checked, true) {
            return Ok(());
        }
        let old = loader.tables().cache.take();
        let open = OpenFile::open(loader.platform, path)?;
        let Some(status) = open.status else { return Ok(()) };
        self.mapped = old.filter(|(_, known)| *known == status);
        if self.mapped.is_none() {
            let size = PageSize::of(loader.platform).up(status.size as usize);
            let request =
                MapRequest::of_file(Placement::Anywhere, size, Access::READ, open.file, 0);
            self.mapped =
                Some((Pages::map(loader.platform, &request).map_err(unmappable)?, status));
        }
        Ok(())
    }

    fn bytes(&self) -> Option<&[u8]> {
        let (pages, status) = self.mapped.as_ref()?;
        // SAFETY: that much of the file is mapped, and `ldconfig` replaces it rather than writes it.
        Some(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(pages.start), status.size as usize)
        })
    }

    pub fn hand_on(&mut self, loader: &'static Loader) {
        if self.mapped.is_some() {
            loader.tables().cache.set(self.mapped.take());
        }
    }
}

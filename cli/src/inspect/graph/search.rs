//! The search for one library, by the rules of the file's interpreter.

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use underpin_elf::{Class, Header, Machine};
use underpin_rtld::search::{self, Reason, Settings};

use super::interpreter::{Interpreter, Rules};
use super::{Module, musl};
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::inspect::label::Label;

/// What every search of one graph shares.
pub struct Finder<'a> {
    settings: Settings<'a>,
    architecture: (Machine, Class),
    interpreter: Interpreter,
    cache: OnceCell<Option<Vec<u8>>>,
}

/// The folders that a module adds to the search for its needs, with those that it inherits.
pub enum Requester {
    Glibc(search::Requester),
    Musl(Vec<(PathBuf, Reason)>),
}

/// The file that ends a search and why it was a candidate, or why it cannot be read.
pub type Ending = Result<(Input, String)>;

/// The candidates that were passed over, and why each was a candidate.
pub type Tried = Vec<(Label, String)>;

impl<'a> Finder<'a> {
    pub fn new(settings: Settings<'a>, root: &Module, interpreter: Interpreter) -> Result<Self> {
        let elf = root.elf()?;
        let architecture = (elf.machine(), elf.class());
        Ok(Self { settings, architecture, interpreter, cache: OnceCell::new() })
    }

    pub fn requester(
        &self,
        module: &Module,
        origin: &[u8],
        parent: Option<&Requester>,
    ) -> Result<Requester> {
        let (rpath, runpath, shuns) = module.read(|table| {
            let [rpath, runpath] =
                [table.rpath()?, table.runpath()?].map(|p| p.map(CStr::to_bytes));
            Ok((rpath, runpath, table.flags().no_default_paths))
        })?;
        let (parent, inherited) = match parent {
            Some(Requester::Glibc(parent)) => (Some(parent), &[][..]),
            Some(Requester::Musl(folders)) => (None, &folders[..]),
            None => (None, &[][..]),
        };
        if self.interpreter.rules != Rules::Musl {
            let new = search::Requester::new(&self.settings, origin, rpath, runpath, parent);
            let new = new.map_err(|error| Failure::new(&module.input.path, error))?;
            return Ok(Requester::Glibc(new.shun_system_directories(shuns)));
        }
        let reason =
            if runpath.is_some() { Reason::Runpath } else { Reason::Rpath { ancestor: 0 } };
        let origin_is_trusted = |list: &&[u8]| {
            !(self.settings.untrusted && module.parent.is_none() && list.contains(&b'$'))
        };
        let list = runpath.or(rpath).filter(origin_is_trusted).unwrap_or_default();
        let own = musl::own_folders(list, origin).into_iter().map(|folder| (folder, reason));
        let inherited = inherited.iter().map(|it| (it.0.clone(), Reason::Rpath { ancestor: 1 }));
        Ok(Requester::Musl(own.chain(inherited).collect()))
    }

    pub fn find(&self, requester: &Requester, name: &[u8]) -> Result<(Option<Ending>, Tried)> {
        let mut attempt = Attempt { finder: self, tried: Vec::new() };
        let chosen = self.interpreter.choice(name, self.architecture.0);
        let chosen = chosen.and_then(|(path, reason)| attempt.open(&path, reason.into()));
        let ending = match requester {
            _ if chosen.is_some() => chosen,
            Requester::Glibc(requester) => {
                let found = search::find(&self.settings, requester, name, &mut attempt);
                found.map_err(|error| Failure::new(OsStr::from_bytes(name), error))?
            }
            Requester::Musl(_) if musl::is_part_of_libc(name) => None,
            Requester::Musl(folders) => attempt.find_as_musl(folders, name),
        };
        Ok((ending, attempt.tried))
    }
}

/// The search for one name.
struct Attempt<'a> {
    finder: &'a Finder<'a>,
    tried: Tried,
}

impl Attempt<'_> {
    fn find_as_musl(&mut self, own: &[(PathBuf, Reason)], name: &[u8]) -> Option<Ending> {
        let Finder { settings, interpreter, architecture: (machine, _), .. } = self.finder;
        let file = Path::new(OsStr::from_bytes(name));
        if name.contains(&b'/') {
            return self.open(file, Reason::Path.to_string());
        }
        let variable = musl::folders(settings.library_path).filter(|_| !settings.untrusted);
        let system = musl::system_folders(&interpreter.musl(*machine), *machine);
        let variable = variable.map(|folder| (folder, Reason::LibraryPath));
        let mut folders = variable.chain(own.iter().cloned()).chain(system);
        folders.find_map(|(folder, reason)| self.open(&folder.join(file), reason.to_string()))
    }

    /// `None` goes on to the next candidate. A damaged file ends the search, as it does a loader's.
    fn open(&mut self, path: &Path, reason: String) -> Option<Ending> {
        let passed_over = |why: &dyn std::fmt::Display| format!("{reason}, but {why}");
        let note = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                passed_over(&"its folder cannot be read")
            }
            Err(_) if path.is_symlink() => passed_over(&"a link to nothing"),
            Err(_) => reason,
            // Opening a pipe would wait for a writer.
            Ok(file) if !file.is_file() => {
                return Some(Err(Failure::new(path, "not a regular file")));
            }
            Ok(_) => match Input::open(path) {
                Err(_) => passed_over(&"it cannot be read"),
                Ok(input) => match Header::parse(input.bytes()) {
                    Ok(it) if (it.machine, it.class) != self.finder.architecture => {
                        let why = format!("built for {}", it.machine);
                        if self.finder.interpreter.rules == Rules::Musl {
                            return Some(Err(Failure::new(path, why)));
                        }
                        passed_over(&why)
                    }
                    _ => return Some(Ok((input, reason))),
                },
            },
        };
        self.tried.push((path.into(), note));
        None
    }
}

impl search::Files for Attempt<'_> {
    type Found = Ending;

    fn try_file(&mut self, path: &CStr, reason: Reason) -> Option<Self::Found> {
        self.open(OsStr::from_bytes(path.to_bytes()).as_ref(), reason.to_string())
    }

    fn cache(&mut self) -> Option<&[u8]> {
        let path = OsStr::from_bytes(self.finder.settings.cache_path?.to_bytes());
        self.finder.cache.get_or_init(|| fs::read(path).ok()).as_deref()
    }

    fn is_directory(&mut self, path: &CStr) -> bool {
        Path::new(OsStr::from_bytes(path.to_bytes())).is_dir()
    }
}

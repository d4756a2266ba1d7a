//! The libraries that loading a file would bring in, found by the loader's own search.

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use underpin_elf::{Class, Dynamic, Elf, FileKind, Header, Machine, Name, Wanted};
use underpin_rtld::search::{self, Reason, Requester, Settings};

use super::Cause;
use super::label::Label;
use crate::failure::{Failure, Result};
use crate::input::Input;

/// A file and all its libraries, breadth first: the order in which symbols are looked up.
pub struct Graph {
    pub modules: Vec<Module>,
    /// The interpreter that the file names.
    pub interpreter: Option<PathBuf>,
}

pub struct Module {
    /// The name that first asked for it; for the root, its path.
    pub name: Label,
    pub input: Input,
    /// The module whose need brought it in.
    pub parent: Option<usize>,
    pub needs: Vec<Need>,
    soname: Option<Label>,
    identity: Option<(u64, u64)>,
}

/// One `DT_NEEDED` entry.
pub struct Need {
    pub name: Label,
    pub found: Found,
    /// The candidates that were passed over, and why each was a candidate.
    pub tried: Vec<(Label, String)>,
}

pub enum Found {
    /// This need brought the module in, for this reason.
    New(usize, String),
    /// An earlier need had done so.
    Loaded(usize),
    /// The search ended at a file that cannot be loaded.
    Broken(String),
    Missing,
}

impl Found {
    pub fn module(&self) -> Option<usize> {
        match *self {
            Self::New(module, _) | Self::Loaded(module) => Some(module),
            _ => None,
        }
    }
}

impl Module {
    fn new(name: Label, input: Input, parent: Option<usize>) -> Result<Self> {
        super::linked(&input)?;
        let identity = identity(&input.path);
        let mut module = Self { name, input, parent, needs: Vec::new(), soname: None, identity };
        module.soname = module.read(|table| Ok(table.soname()?.map(Label::from)))?;
        Ok(module)
    }

    pub fn elf(&self) -> Result<Elf<'_>> {
        super::linked(&self.input)
    }

    /// Reads something from the dynamic table, naming this file in any error. A static program
    /// has no table, and gives the default.
    pub fn read<'a, T: Default>(
        &'a self,
        read: impl FnOnce(&Dynamic<'a>) -> std::result::Result<T, Cause>,
    ) -> Result<T> {
        let table = self.elf()?.dynamic().map_err(Cause::from);
        let value = table.and_then(|table| table.as_ref().map(read).transpose());
        value.map(Option::unwrap_or_default).map_err(|cause| Failure::new(&self.input.path, cause))
    }

    pub fn is_program(&self) -> Result<bool> {
        let elf = self.elf()?;
        let fixed = elf.header().is_ok_and(|header| header.kind == FileKind::Executable);
        // Older linkers do not mark a PIE, and some libraries name an interpreter to be runnable.
        let unmarked = self.soname.is_none() && matches!(elf.interpreter(), Ok(Some(_)));
        Ok(fixed || unmarked || self.read(|table| Ok(table.flags().pie))?)
    }
}

impl Graph {
    pub fn of(path: &Path) -> Result<Self> {
        let root = Module::new(path.into(), Input::open(path)?, None)?;
        let elf = root.elf()?;
        let interpreter = elf.interpreter().map_err(|error| Failure::new(path, error))?;
        let interpreter = interpreter.map(|path| PathBuf::from(OsStr::from_bytes(path.to_bytes())));
        // The kernel reports a program's real path, so that is where its `$ORIGIN` is.
        let real = root.is_program()?.then(|| path.canonicalize().ok()).flatten();
        let root_origin = origin(real.as_deref().unwrap_or(path));
        let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut settings = match elf.machine() {
            Machine::NATIVE => Settings::native_linux(),
            other => Settings::linux(other),
        };
        settings.library_path = library_path.as_bytes();
        settings.program_origin = &root_origin;
        let architecture = (elf.machine(), elf.class());
        let mut graph = Self { modules: vec![root], interpreter: interpreter.clone() };
        let finder = Finder { settings, architecture, interpreter, cache: OnceCell::new() };

        let mut requesters: Vec<Requester> = Vec::new();
        while let Some(module) = graph.modules.get(requesters.len()) {
            let here = module.parent.map_or(root_origin.clone(), |_| origin(&module.input.path));
            let parent = module.parent.map(|parent| &requesters[parent]);
            let (requester, names): (_, Vec<Label>) = module.read(|table| {
                let [rpath, runpath] =
                    [table.rpath()?, table.runpath()?].map(|p| p.map(CStr::to_bytes));
                let requester = Requester::new(&settings, &here, rpath, runpath, parent)?;
                let names = table.needed().map(|name| name.map(Label::from));
                let names = names.collect::<std::result::Result<_, _>>()?;
                Ok((requester.shun_system_directories(table.flags().no_default_paths), names))
            })?;
            let index = requesters.len();
            for name in names {
                let need = graph.satisfy(&finder, &requester, index, name)?;
                graph.modules[index].needs.push(need);
            }
            requesters.push(requester);
        }
        Ok(graph)
    }

    fn satisfy(
        &mut self,
        finder: &Finder<'_>,
        requester: &Requester,
        by: usize,
        name: Label,
    ) -> Result<Need> {
        let known = |module: &Module| module.name == name || module.soname.as_ref() == Some(&name);
        if let Some(module) = self.modules.iter().position(known) {
            return Ok(Need { name, found: Found::Loaded(module), tried: Vec::new() });
        }
        let mut attempt = Attempt { finder, tried: Vec::new() };
        let found = match attempt.find(requester, name.as_bytes())? {
            None => Found::Missing,
            Some((input, reason)) => match Module::new(name.clone(), input, Some(by)) {
                Ok(new) => self.add(new, reason),
                Err(failure) => Found::Broken(failure.message),
            },
        };
        Ok(Need { name, found, tried: attempt.tried })
    }

    /// One file is one module, however it is named.
    fn add(&mut self, new: Module, reason: String) -> Found {
        let same = |module: &Module| module.identity.is_some() && module.identity == new.identity;
        self.modules.iter().position(same).map(Found::Loaded).unwrap_or_else(|| {
            self.modules.push(new);
            Found::New(self.modules.len() - 1, reason)
        })
    }

    /// A function that gives the modules which define a symbol, in look-up order.
    pub fn definitions(&self) -> Result<impl Fn(&CStr, Wanted<'_>) -> Vec<usize>> {
        let tables =
            self.modules.iter().map(|module| module.read(|table| Ok(Some(table.symbols()?))));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        Ok(move |name: &CStr, wanted: Wanted<'_>| {
            let name = Name::new(name.to_bytes());
            let defines =
                |&index: &usize| tables[index].is_some_and(|t| t.find(&name, wanted).is_some());
            (0..tables.len()).filter(defines).collect()
        })
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn origin(file: &Path) -> Vec<u8> {
    let mut folder = path::absolute(file).unwrap_or_default();
    folder.pop();
    folder.into_os_string().into_vec()
}

/// What every search of one graph shares.
struct Finder<'a> {
    settings: Settings<'a>,
    architecture: (Machine, Class),
    interpreter: Option<PathBuf>,
    cache: OnceCell<Option<Vec<u8>>>,
}

/// The search for one name.
struct Attempt<'a> {
    finder: &'a Finder<'a>,
    tried: Vec<(Label, String)>,
}

impl Attempt<'_> {
    fn find(&mut self, requester: &Requester, name: &[u8]) -> Result<Option<(Input, String)>> {
        let name_text = OsStr::from_bytes(name);
        // The interpreter is loaded before any search, and answers to its name.
        let interpreter =
            self.finder.interpreter.as_ref().filter(|p| p.file_name() == Some(name_text));
        if let Some(found) = interpreter.and_then(|path| self.open(path, "interpreter".into())) {
            return Ok(Some(found));
        }
        let found = search::find(&self.finder.settings, requester, name, self);
        found.map_err(|error| Failure::new(name_text, error))
    }

    fn open(&mut self, path: &Path, reason: String) -> Option<(Input, String)> {
        // Opening a pipe would wait for a writer.
        let input = path.is_file().then(|| Input::open(path).ok()).flatten();
        let note = match input.as_ref().map(|input| Header::parse(input.bytes())) {
            Some(Ok(other)) if (other.machine, other.class) != self.finder.architecture => {
                format!("{reason}, but built for {}", other.machine)
            }
            Some(_) => return input.map(|input| (input, reason)),
            None => reason,
        };
        self.tried.push((path.into(), note));
        None
    }
}

impl search::Files for Attempt<'_> {
    type Found = (Input, String);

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

//! The libraries that loading a file would bring in, found as its own interpreter would find them.

mod interpreter;
mod musl;
mod search;

use std::env;
use std::ffi::CStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use underpin_elf::{Dynamic, Elf, FileKind, Machine, Name, Wanted};
use underpin_rtld::search::{Reason, Settings};

pub use self::interpreter::{Interpreter, Rules};
use self::search::{Finder, Requester, Tried};
use super::label::Label;
use super::{Cause, warning};
use crate::failure::{Failure, Result, text};
use crate::input::Input;
use crate::run;

/// A file and all its libraries, breadth first: the order in which symbols are looked up.
pub struct Graph {
    pub modules: Vec<Module>,
    pub interpreter: Interpreter,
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

/// One `DT_NEEDED` entry, or a library that is preloaded.
pub struct Need {
    pub name: Label,
    pub found: Found,
    pub tried: Tried,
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

    /// The same for a file that a search found. No loader takes a program for a library.
    fn library(name: Label, input: Input, parent: usize) -> Result<Self> {
        let new = Self::new(name, input, Some(parent))?;
        let fixed = new.elf()?.header().is_ok_and(|header| header.kind == FileKind::Executable);
        match fixed || new.read(|table| Ok(table.flags().pie))? {
            true => Err(Failure::new(&new.input.path, "a program, not a library")),
            false => Ok(new),
        }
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
    /// Finds the libraries, and warns of what makes them uncertain.
    pub fn of(path: &Path) -> Result<Self> {
        let root = Module::new(path.into(), Input::open(path)?, None)?;
        let (interpreter, is_program) = (Interpreter::of(&root)?, root.is_program()?);
        // The kernel reports a program's real path, so that is where its `$ORIGIN` is.
        let real = is_program.then(|| path.canonicalize().ok()).flatten();
        let root_origin = origin(real.as_deref().unwrap_or(path));
        let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut settings = match root.elf()?.machine() {
            Machine::NATIVE => Settings::native_linux(),
            other => Settings::linux(other),
        };
        settings.library_path = library_path.as_bytes();
        settings.program_origin = &root_origin;
        settings.untrusted = is_program && run::gains_privilege(path);
        let finder = Finder::new(settings, &root, interpreter.clone())?;
        let mut graph = Self { modules: vec![root], interpreter };

        let mut requesters: Vec<Requester> = Vec::new();
        while let Some(module) = graph.modules.get(requesters.len()) {
            let here = module.parent.map_or(root_origin.clone(), |_| origin(&module.input.path));
            let parent = module.parent.map(|parent| &requesters[parent]);
            let (requester, index) = (finder.requester(module, &here, parent)?, requesters.len());
            let names: Vec<Label> =
                module.read(|table| table.needed().map(|name| Ok(name?.into())).collect())?;
            if index == 0 && is_program && graph.interpreter.path.is_some() {
                graph.preload(&finder, &requester, settings.untrusted)?;
            }
            for name in names {
                let need = graph.satisfy(&finder, &requester, index, name)?;
                graph.modules[index].needs.push(need);
            }
            requesters.push(requester);
        }
        graph.warn();
        Ok(graph)
    }

    /// A loader goes on without a preload that it cannot load.
    fn preload(&mut self, finder: &Finder, root: &Requester, is_privileged: bool) -> Result<()> {
        for (name, source) in self.interpreter.preloads(is_privileged) {
            let mut need = self.satisfy(finder, root, 0, name[..].into())?;
            if let Found::New(_, reason) = &mut need.found {
                *reason = source.into();
                self.modules[0].needs.push(need);
            }
        }
        Ok(())
    }

    fn satisfy(
        &mut self,
        finder: &Finder<'_>,
        requester: &Requester,
        by: usize,
        name: Label,
    ) -> Result<Need> {
        let by_soname = self.interpreter.rules != Rules::Musl;
        let known = |it: &Module| it.name == name || by_soname && it.soname.as_ref() == Some(&name);
        if let Some(module) = self.modules.iter().position(known) {
            return Ok(Need { name, found: Found::Loaded(module), tried: Vec::new() });
        }
        let (ending, tried) = finder.find(requester, name.as_bytes())?;
        let read = |(input, reason)| Ok((Module::library(name.clone(), input, by)?, reason));
        let found = match ending.map(|ending| ending.and_then(read)) {
            None => Found::Missing,
            Some(Ok((new, reason))) => self.add(new, reason),
            Some(Err(failure)) => Found::Broken(failure.message),
        };
        Ok(Need { name, found, tried })
    }

    fn warn(&self) {
        self.modules.iter().for_each(|module| warning::if_damaged(&module.input));
        let built_in = [Reason::Cache, Reason::System].map(|reason| reason.to_string());
        let is_in_doubt = |need: &Need| match &need.found {
            Found::New(_, reason) if built_in.contains(reason) => true,
            _ => need.tried.iter().any(|(_, reason)| built_in.contains(reason)),
        };
        if let Interpreter { rules: Rules::Unknown, path: Some(path) } = &self.interpreter
            && path.is_file()
            && self.modules.iter().flat_map(|module| &module.needs).any(is_in_doubt)
        {
            let doubt =
                "may have a cache and system directories of its own; the system's were used";
            let doubt = format!("its interpreter, {}, {doubt}", text(path));
            warning::print(Failure::new(&self.modules[0].input.path, doubt));
        }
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

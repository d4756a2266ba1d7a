//! Finds a library and its dependencies and maps them. None of their code runs here.

pub(crate) mod files;
mod large_pages;
pub(crate) mod protect;
mod reload;
pub(crate) mod segments;
pub(crate) mod source;

use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::FileKind;

use crate::error::{About, Error, ErrorKind};
use crate::map::files::{CacheFile, Found, is_shortage};
use crate::map::source::Candidate;
use crate::platform::FileStatus;
use crate::search::Requester;
use crate::state::{
    Blueprint, Event, HostLibrary, Key, Loader, Mapping, Memory, Object, ObjectSet, Postponed,
    Sought, Space, Stage, check_versions,
};
use crate::support::{ByteString, Limit, List, OutOfMemory, Shared, TryVec, directory, try_filled};

/// One load in progress.
///
/// It has no undo log. Nothing holds its objects until it commits, so if it is dropped before that,
/// they are collected like any library that is no longer used.
pub(crate) struct Load {
    pub loader: &'static Loader,
    pub space: Shared<Space>,
    /// What it has mapped, in order.
    pub mapped: Vec<Shared<Object>>,
    pub cache: CacheFile,
    /// The bias of the library that the host last loaded for it, or 0.
    pub loaded_by_host: usize,
    _postponed: Postponed,
}

/// A need for a library.
#[derive(Clone, Copy)]
pub(crate) struct Need<'a> {
    pub name: &'a [u8],
    pub requester: &'a Requester,
    /// The path of the object that depends on it; empty for a call of `dlopen`.
    pub dependent: &'a [u8],
    /// False to find it only among what is already loaded.
    pub may_load: bool,
}

impl Load {
    pub fn new(loader: &'static Loader, space: Shared<Space>) -> Self {
        let postponed = loader.tables().postpone_unloading();
        Self {
            loader,
            space,
            mapped: Vec::new(),
            cache: CacheFile::default(),
            loaded_by_host: 0,
            _postponed: postponed,
        }
    }

    /// The object that meets `need`, loaded now if it has to be.
    pub fn satisfy(&mut self, need: Need<'_>) -> Result<Shared<Object>, Error> {
        // What a name with `$ORIGIN` means depends on who asks.
        let is_plain = !need.name.contains(&b'$');
        let blame = |file: &[u8], cause| Error::new(file, cause).for_dependent(need.dependent);
        if is_plain
            && let Some(known) =
                self.already_loaded(need.name).map_err(|cause| blame(need.name, cause))?
        {
            return Ok(known);
        }
        let found = self.search(need).map_err(|error| error.for_dependent(need.dependent))?;
        let object = match found {
            Found::Loaded(object) => object,
            Found::File(path, _) if !need.may_load => {
                return Err(blame(path.as_bytes(), ErrorKind::NotLoaded));
            }
            Found::File(path, candidate) => self
                .leave_to_host(need.name, candidate.source.status())
                .transpose()
                .unwrap_or_else(|| self.map_library(path.as_c_str(), candidate, need))
                .map_err(|cause| blame(path.as_bytes(), cause))?,
        };
        let tables = self.loader.tables();
        if is_plain
            && object.space == self.space
            && self.space.find(Key::Name(need.name), &tables).is_none()
        {
            self.space.insert(Key::Name(need.name), &object, &tables).about(need.name)?;
        }
        Ok(object)
    }

    /// The object that goes by `name`, here or, if it can be borrowed, in the host.
    fn already_loaded(&self, name: &[u8]) -> Result<Option<Shared<Object>>, ErrorKind> {
        let own = self.current(name)?;
        let tables = self.loader.tables();
        if own.is_some() || (self.space.is_isolated() && !self.space.borrows(name, &tables)) {
            return Ok(own);
        }
        let borrowed = self
            .space
            .is_isolated()
            .then(|| tables.main_space().ok()?.find(Key::Name(name), &tables))
            .flatten();
        drop(tables);
        let (None, Some(host)) = (&borrowed, self.loader.host()) else { return Ok(borrowed) };
        let library = host.find(Sought::Name(name))?;
        library.map(|library| self.loader.adopt(library)).transpose()
    }

    /// Has the host load the library `soname`, if the file with this `status` is one of its own.
    fn leave_to_host(
        &mut self,
        soname: &[u8],
        status: Option<FileStatus>,
    ) -> Result<Option<Shared<Object>>, ErrorKind> {
        let Some(host) = self.loader.host().filter(|host| host.insists_on(soname)) else {
            return Ok(None);
        };
        let library = host.load(soname, status.map(|status| status.identity))?;
        self.loaded_by_host = library.as_ref().map_or(self.loaded_by_host, |library| library.bias);
        library.map(|library| self.loader.adopt(library)).transpose()
    }

    pub fn map_library(
        &mut self,
        path: &CStr,
        candidate: Candidate<'_>,
        need: Need<'_>,
    ) -> Result<Shared<Object>, ErrorKind> {
        if candidate.header.kind != FileKind::Shared {
            return Err(ErrorKind::NotALibrary(candidate.header.kind));
        }
        let (status, is_file) = (candidate.source.status(), candidate.source.is_file());
        let origin = if path.to_bytes().contains(&b'/') {
            self.loader.origin_of(path.to_bytes())?
        } else {
            ByteString::EMPTY
        };
        let object = self.map(path.to_bytes(), origin.as_bytes(), candidate, Some(need))?;
        if object.flags.pie {
            return Err(ErrorKind::NotALibrary(FileKind::Shared));
        }
        if let Some(soname) = object.dynamic.soname()?.map(CStr::to_bytes) {
            // Only now is it clear what the file is, and some libraries must not be there twice.
            let host = self.loader.host().filter(|host| host.insists_on(soname));
            let is_borrowed =
                self.space.is_isolated() && self.space.borrows(soname, &self.loader.tables());
            if (host.is_some() || is_borrowed || (is_file && status.is_none()))
                && let Some(known) = self.already_loaded(soname)?
            {
                return Ok(known);
            }
            if let Some(hosts) = self.leave_to_host(soname, status)? {
                return Ok(hosts);
            }
        }
        self.keep(&object, status.map(|status| Key::File(status.identity)))?;
        Ok(object)
    }

    /// Maps a library that meets `need`, or without one the program.
    #[inline(never)]
    pub fn map(
        &self,
        path: &[u8],
        origin: &[u8],
        candidate: Candidate<'_>,
        need: Option<Need<'_>>,
    ) -> Result<Shared<Object>, ErrorKind> {
        let mapping = Mapping::new(self.loader.platform, candidate)?;
        // What `dlopen` loads inherits the program's search paths, not those of its caller.
        let parent = need.map(|need| match (need.dependent, self.loader.startup()) {
            (b"", [program, ..]) => &program.requester,
            _ => need.requester,
        });
        let blueprint = Blueprint {
            path: ByteString::new(path)?,
            origin,
            bias: mapping.bias,
            // SAFETY: the object owns the mapping, and drops it last.
            segments: unsafe { mapping.segments() },
            memory: Memory::Mapped(mapping),
            space: &self.space,
            parent,
            dependent: need.map_or(b"", |need| need.dependent),
            is_program: need.is_none(),
        };
        // SAFETY: the mapping has just put those segments at that bias.
        unsafe { blueprint.build(self.loader) }
    }

    /// Makes a new object part of this load.
    pub fn keep(
        &mut self,
        object: &Shared<Object>,
        key: Option<Key<'_>>,
    ) -> Result<(), OutOfMemory> {
        self.mapped.try_push(object.clone())?;
        self.loader.register(object, key)?;
        self.loader.trace(Event::Mapped(object));
        if cfg!(feature = "file-mapping") {
            object.prepare_data();
        }
        Ok(())
    }

    /// Completes `group` with every direct and indirect dependency of its objects, breadth first.
    #[inline(never)]
    pub fn dependencies(&mut self, group: &mut ObjectSet) -> Result<(), Error> {
        let (mut position, mut depth, mut level_end) = (0, 0, group.len());
        while let Some(object) = group.get(position).cloned() {
            if position == level_end {
                (depth, level_end) = (depth + 1, group.len());
            }
            let within_limits =
                Limit::DependencyDepth.check(depth).and(Limit::Dependencies.check(position as u64));
            within_limits.map_err(|cause| group[0].error(cause))?;
            if !object.links(&self.loader.tables()).needed_is_known.get() {
                self.direct_dependencies(&object)?;
            }
            group
                .add_needed(position, &self.loader.tables())
                .map_err(|cause| object.error(cause))?;
            position += 1;
        }
        let unlinked = |objects: &[Shared<Object>]| {
            objects.iter().filter(|object| object.stage() < Stage::Committed).count()
        };
        if unlinked(group) > unlinked(&self.mapped) {
            return Err(group[0].error(ErrorKind::StillLinking));
        }
        Ok(())
    }

    fn direct_dependencies(&mut self, object: &Shared<Object>) -> Result<(), Error> {
        let (mut needed, mut filtees) = (List::new(), 0);
        let mut add = |name: Result<&CStr, underpin_elf::Error>, is_required| {
            let name = name.map_err(|cause| object.error(cause))?;
            let Some(dependency) = self.dependency(object, name, is_required)? else {
                return Ok(0);
            };
            needed.try_push(dependency).map(|()| 1).map_err(|cause| object.error(cause))
        };
        for name in object.dynamic.needed() {
            add(name, true)?;
        }
        for (name, is_required) in object.dynamic.filtees() {
            filtees += add(name, is_required)?;
        }
        if !object.is_hosts() {
            check_versions(object, &needed).map_err(|cause| object.error(cause))?;
        }
        let tables = self.loader.tables();
        needed
            .iter()
            .for_each(|dependency| tables.collector.count_up(&dependency.links(&tables).holders));
        object.links(&tables).needed.replace(needed);
        object.links(&tables).filtees.set(filtees);
        object.links(&tables).needed_is_known.set(true);
        Ok(())
    }

    /// The library that `object` calls `name`, unless there is none and it can do without.
    fn dependency(
        &mut self,
        object: &Object,
        name: &CStr,
        is_required: bool,
    ) -> Result<Option<Shared<Object>>, Error> {
        // The host has met the needs of its libraries, in its own namespace. We only want to know how.
        let is_ours = !(cfg!(feature = "hosted") && object.is_hosts());
        let (name, requester, dependent) =
            (name.to_bytes(), &object.requester, object.path_bytes());
        let need = Need { name, requester, dependent, may_load: is_ours };
        let outcome = match is_ours {
            true => self.satisfy(need),
            false => Load::new(self.loader, object.space.clone()).satisfy(need),
        };
        match outcome {
            Ok(dependency) => Ok((is_ours || dependency.is_hosts()).then_some(dependency)),
            Err(error) if (is_ours && is_required) || is_shortage(error.kind()) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Hands over what was mapped, which from now on stays for as long as something holds it.
    pub fn commit(&mut self) {
        let tables = self.loader.tables();
        let load = tables.next_serial();
        for object in self.mapped.drain(..) {
            object.links(&tables).load.set(load);
            object.advance(Stage::Committed);
            object.settle_permanence(&tables);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.cache.hand_on(self.loader);
        // Collection may be some time away, and nobody must find these meanwhile.
        for object in &self.mapped {
            object.withdraw(&self.loader.tables());
        }
    }
}

impl Loader {
    /// The directory of `path`, made absolute because the program may change directory later.
    pub(crate) fn origin_of(&self, path: &[u8]) -> Result<ByteString, OutOfMemory> {
        if !path.starts_with(b"/") {
            let mut buffer = try_filled(0, 4096)?;
            if let Some(current) =
                self.platform.current_directory(&mut buffer).and_then(|length| buffer.get(..length))
            {
                return ByteString::concat([current, b"/", directory(path)]);
            }
        }
        ByteString::new(directory(path))
    }

    /// Enters a new object in the tables, under its path, its `DT_SONAME` and `key`.
    pub(crate) fn register(
        &'static self,
        object: &Shared<Object>,
        key: Option<Key<'_>>,
    ) -> Result<(), OutOfMemory> {
        // The program's path may be only its `argv[0]`, which must not stand in for a library.
        let path = if object.is_program { b"" } else { object.path_bytes() };
        let names = [path, object.soname().unwrap_or_default().to_bytes()];
        let tables = self.tables();
        tables.enter(object)?;
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            object.space.insert(Key::Name(name), object, &tables)?;
        }
        key.map_or(Ok(()), |key| object.space.insert(key, object, &tables))
    }

    /// The object that stands for one of the host's libraries. The caller has postponed unloading.
    pub(crate) fn adopt(&'static self, library: HostLibrary) -> Result<Shared<Object>, ErrorKind> {
        let key = Key::Headers(library.segments.as_bytes().as_ptr().addr());
        let tables = self.tables();
        let (space, program) = (tables.main_space()?.clone(), tables.program());
        let known = space.find(key, &tables);
        drop(tables);
        if let Some(known) = known {
            return Ok(known);
        }
        let HostLibrary { path, bias, segments, tls_id, hold } = library;
        let is_program = path.as_bytes().is_empty();
        let origin = if is_program {
            ByteString::EMPTY
        } else {
            ByteString::new(directory(path.as_bytes()))?
        };
        let blueprint = Blueprint {
            path,
            origin: origin.as_bytes(),
            bias,
            segments,
            memory: Memory::Hosts { tls_id, _hold: hold },
            space: &space,
            parent: program.as_ref().map(|program| &program.requester),
            dependent: b"",
            is_program,
        };
        // SAFETY: the `Host` contract keeps a library mapped while its hold lives.
        let object = unsafe { blueprint.build(self)? };
        self.register(&object, Some(key))?;
        Ok(object)
    }
}

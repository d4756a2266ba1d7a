//! Loading a main program, in steps between which an interpreter has work of its own to do.

// Compiled regardless, so that the parts of the core that only it uses need no conditions.
#![cfg_attr(not(feature = "start"), allow(dead_code))]

use core::ffi::CStr;
use core::{fmt, ptr};

use underpin_elf::{FileKind, Segments};

use crate::error::{About, AddressUse, Error, ErrorKind};
use crate::initialise::initialise;
use crate::link::relocate::{Binding, relocate};
use crate::map::source::{Candidate, OpenFile, Source};
use crate::map::{Load, Need};
use crate::state::{Blueprint, Loader, Memory, Object, ObjectSet, Stage};
use crate::support::{ByteString, List, Shared};

/// An object that the kernel has mapped, and that stays for the life of the process.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// Its path, or what to call it.
    pub path: &'a [u8],
    /// How far above its link-time addresses it is.
    pub bias: usize,
    /// Its program headers.
    pub segments: Segments<'static>,
}

impl<'a> Image<'a> {
    /// Describes one.
    pub const fn new(path: &'a [u8], bias: usize, segments: Segments<'static>) -> Self {
        Self { path, bias, segments }
    }
}

/// The program, mapped. Next come its libraries.
pub struct MappedProgram {
    load: Load,
    /// The program, the preloads, and then the dependencies of both.
    group: ObjectSet,
    entry: usize,
}

/// The program and its libraries, mapped, with their TLS modules registered in that order.
pub struct LoadedProgram {
    program: MappedProgram,
    dependencies_first: List<Shared<Object>>,
}

/// The program and its libraries, relocated. RELRO is still writable.
pub(crate) struct RelocatedProgram(LoadedProgram);

/// The last step before the program's `main`.
pub(crate) struct Initialisers {
    program: Shared<Object>,
    dependencies_first: List<Shared<Object>>,
    with_program: bool,
}

impl Loader {
    /// Maps the program at `path`, whether position-independent or fixed. `origin` is what its
    /// `$ORIGIN` stands for, by default the directory in `path`.
    ///
    /// # Safety
    ///
    /// Until the program is initialised only this thread uses the loader, which has no program yet.
    /// The files must not be written to while they are loaded.
    pub(crate) unsafe fn map_program(
        &'static self,
        path: &CStr,
        origin: Option<&[u8]>,
    ) -> Result<MappedProgram, Error> {
        let map = |load: &mut Load| {
            let candidate =
                Candidate::identify(Source::File(OpenFile::open(self.platform, path)?))?;
            let header = candidate.header;
            if !matches!(header.kind, FileKind::Executable | FileKind::Shared)
                || header.entry.0 == 0
            {
                return Err(ErrorKind::NotAProgram(header.kind));
            }
            let default = self.origin_of(path.to_bytes())?;
            let program =
                load.map(path.to_bytes(), origin.unwrap_or(default.as_bytes()), candidate, None)?;
            load.keep(&program, None)?;
            let entry = header.entry.in_memory(program.bias);
            Ok((program, entry))
        };
        self.begin_program(map).about(path.to_bytes())
    }

    /// Takes charge of a program that the kernel has mapped, and that starts at `entry`.
    ///
    /// # Safety
    ///
    /// As for [`map_program`](Self::map_program). The image is as it says, and not yet relocated.
    pub(crate) unsafe fn adopt_program(
        &'static self,
        image: Image<'_>,
        origin: &[u8],
        entry: usize,
    ) -> Result<MappedProgram, Error> {
        // SAFETY: the caller vouches for the image.
        self.begin_program(|load| Ok((unsafe { load.keep_image(image, Some(origin))? }, entry)))
            .about(image.path)
    }

    fn begin_program(
        &'static self,
        get: impl FnOnce(&mut Load) -> Result<(Shared<Object>, usize), ErrorKind>,
    ) -> Result<MappedProgram, ErrorKind> {
        let space = self.tables().main_space()?.clone();
        let (mut load, mut group) = (Load::new(self, space), ObjectSet::default());
        let (program, entry) = get(&mut load)?;
        group.add(&program)?;
        Ok(MappedProgram { load, group, entry: program.check_code(entry, AddressUse::Entry)? })
    }
}

impl Load {
    /// With an `origin`, the image is the program.
    ///
    /// # Safety
    ///
    /// The image is as it says, for good.
    unsafe fn keep_image(
        &mut self,
        image: Image<'_>,
        origin: Option<&[u8]>,
    ) -> Result<Shared<Object>, ErrorKind> {
        let blueprint = Blueprint {
            path: ByteString::new(image.path)?,
            origin: origin.unwrap_or_default(),
            bias: image.bias,
            segments: image.segments,
            memory: Memory::Given,
            space: &self.space,
            parent: None,
            dependent: b"",
            is_program: origin.is_some(),
        };
        // SAFETY: the caller vouches for the image.
        let object = unsafe { blueprint.build(self.loader)? };
        self.keep(&object, None)?;
        Ok(object)
    }
}

impl MappedProgram {
    /// The program itself.
    pub fn object(&self) -> &Object {
        &self.group[0]
    }

    /// The address of the program's entry point.
    pub(crate) fn entry(&self) -> usize {
        self.entry
    }

    /// Adds an object that needs no relocating, initialising or finalising, such as the interpreter
    /// itself or the vDSO. It is listed, and meets any dependency on its path or `DT_SONAME`; only
    /// then are its symbols in the global scope.
    ///
    /// # Errors
    ///
    /// If its tables are damaged, or memory runs out.
    ///
    /// # Safety
    ///
    /// The image is as it says, ready to run, and its dynamic table holds link-time addresses.
    pub unsafe fn add_ready(&mut self, image: Image<'_>) -> Result<(), Error> {
        // SAFETY: the caller vouches for the image.
        let object = unsafe { self.load.keep_image(image, None) }.about(image.path)?;
        object.advance(Stage::Ready);
        object.links(&self.load.loader.tables()).permanent.set(true);
        Ok(())
    }

    /// Maps a library whose symbols come before those of the program's dependencies, as
    /// `LD_PRELOAD` asks.
    ///
    /// # Errors
    ///
    /// If it cannot be found or mapped. It is fine to go on without it.
    pub fn preload(&mut self, name: &[u8]) -> Result<&Object, Error> {
        let need =
            Need { name, requester: &self.group[0].requester, dependent: b"", may_load: true };
        let library = self.load.satisfy(need)?;
        self.group.add(&library).about(name)?;
        Ok(&self.group[self.group.position(&library).unwrap_or_default()])
    }

    /// Maps all the dependencies.
    pub(crate) fn load_libraries(mut self) -> Result<LoadedProgram, Error> {
        self.load.dependencies(&mut self.group)?;
        // The interpreter is listed last, as in glibc. Sanitisers insist on being the first library,
        // and unwinders take whatever precedes the interpreter to be loaded for good.
        let mapped = &mut self.load.mapped;
        if let Some(last_ready) = mapped.iter().rposition(|object| object.stage() == Stage::Ready) {
            (last_ready + 1..mapped.len()).for_each(|next| mapped.swap(next - 1, next));
        }
        let (tables, blame) = (self.load.loader.tables(), |cause| self.group[0].error(cause));
        tables.set_startup(&self.group).map_err(blame)?;
        let dependencies_first = self.group.dependencies_first(&tables).map_err(blame)?;
        Ok(LoadedProgram { program: self, dependencies_first })
    }
}

impl LoadedProgram {
    /// The program and its libraries, in the order in which symbols are searched for.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = &Object> + Clone {
        self.program.group.iter().map(|object| &**object)
    }

    /// Relocates everything, gives thread-local variables their initial values, and fills in the
    /// program's `DT_DEBUG`. For `lazy`, see [`OpenOptions::lazy`](crate::OpenOptions::lazy).
    ///
    /// # Safety
    ///
    /// IFUNC resolvers run, and must be sound. Static TLS is laid out, and the thread pointer set.
    pub(crate) unsafe fn relocate(self, lazy: bool) -> Result<RelocatedProgram, Error> {
        let program = &self.program.group[0];
        let is_writable = |slot: &_| {
            !program.flags.text_relocations
                && program.writable_segment(*slot, size_of::<usize>()).is_ok()
        };
        if let Some(slot) = program.dynamic.debug_slot().filter(is_writable) {
            let interface = ptr::from_ref(program.loader.debug_interface()).expose_provenance();
            // SAFETY: the word is writable, and nothing else uses the program yet.
            unsafe {
                ptr::with_exposed_provenance_mut::<usize>(slot.in_memory(program.bias))
                    .write_unaligned(interface)
            };
        }
        // SAFETY: the caller trusts the resolvers.
        unsafe {
            relocate(program, &self.dependencies_first, Binding { lazy, ..Binding::default() })?
                .finish()?
        };
        Ok(RelocatedProgram(self))
    }
}

impl RelocatedProgram {
    /// Protects RELRO and tells the debugger. Returns the entry point, and the initialisers that are
    /// due: the program's own among them only if `with_program`, since glibc's start-up code runs those.
    pub fn seal(self, with_program: bool) -> Result<(usize, Initialisers), Error> {
        let LoadedProgram { program: MappedProgram { mut load, group, entry }, dependencies_first } =
            self.0;
        // SAFETY: this type shows that relocation is over.
        unsafe { load.seal()? };
        load.commit();
        Ok((entry, Initialisers { program: group[0].clone(), dependencies_first, with_program }))
    }
}

impl Initialisers {
    /// Runs the program's `DT_PREINIT_ARRAY`, and then the rest. [`Loader::finalise_all`] runs the
    /// finalisers, the program's included.
    ///
    /// # Safety
    ///
    /// The initialisers and finalisers must be sound.
    pub unsafe fn run(self) {
        let count = self.dependencies_first.len() - usize::from(!self.with_program);
        // No lock is held: an initialiser may wait for a thread that opens a library.
        // SAFETY: the caller trusts the code.
        unsafe {
            self.program.preinitialise();
            initialise(&self.dependencies_first[..count]);
        }
        self.program.reach(Stage::Ready);
    }
}

impl fmt::Debug for MappedProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MappedProgram").field(self.object()).finish()
    }
}

impl fmt::Debug for LoadedProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoadedProgram").field(self.program.object()).finish()
    }
}

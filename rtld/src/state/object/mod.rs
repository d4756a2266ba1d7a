//! One ELF object in memory: what never changes about it, and its links to the others.

pub(crate) mod blueprint;
pub(crate) mod versions;

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
use core::{fmt, ptr};

use underpin_elf::__private::{Filter, Query};
use underpin_elf::{
    Dynamic, DynamicFlags, DynamicSymbols, Elf, Name, Segments, Symbol, Vaddr, Wanted,
};
use underpin_tls::Module;

pub(crate) use self::blueprint::Blueprint;
use self::versions::VersionNames;
use crate::error::{AddressUse, Error, ErrorKind};
use crate::search::Requester;
use crate::state::{Guarded, Hold, LinkMap, Loader, Space, Tables};
use crate::support::{ByteString, List, Once, OutOfMemory, Pages, Shared};

/// A program or a shared library in memory. It prints as its path.
// C code takes a pointer to one for a handle, and often for a `struct link_map *`.
#[repr(C)]
pub struct Object {
    pub(crate) link_map: LinkMap,
    /// Tells our handles from glibc's, which have a pointer here.
    pub(crate) mark: u64,
    pub(crate) symbols: DynamicSymbols<'static>,
    /// Rules most names out before `symbols` is searched.
    pub(crate) filter: Filter<'static>,
    /// A host library gets this only once something depends on it.
    pub(crate) versions: Once<VersionNames>,
    pub(crate) bias: usize,
    pub(crate) is_program: bool,
    stage: AtomicU8,
    has_substitutes: AtomicBool,
    /// The start and length of the `group` in its links, once it has one.
    pub(crate) group: (AtomicPtr<Shared<Object>>, AtomicUsize),
    pub(crate) in_startup: AtomicBool,
    pub(crate) flags: DynamicFlags,
    pub(crate) loader: &'static Loader,
    pub(crate) space: Shared<Space>,
    pub(crate) dynamic: Dynamic<'static>,
    range: Range<usize>,
    path: ByteString,
    /// The path of the object whose dependency it was loaded as.
    dependent: ByteString,
    pub(crate) requester: Requester,
    links: Guarded<Links>,
    /// Lies where glibc's `struct link_map` has the TLS module id, which debuggers read.
    #[cfg(all(feature = "linux", feature = "start"))]
    glibc_fields: [AtomicUsize; 48],
    tls: Once<Module>,
    /// Last, because the fields above refer to this memory.
    pub(crate) memory: Memory,
}

#[cfg(all(feature = "linux", feature = "start"))]
#[doc(hidden)]
impl Object {
    /// The offsets in an object at which a field of glibc's can be shown.
    pub const GLIBC_FIELDS: Range<usize> =
        core::mem::offset_of!(Self, glibc_fields)..core::mem::offset_of!(Self, tls);

    /// Writes its TLS module id, if it has one, at one of those offsets, and returns the id.
    pub fn show_tls_id_at(&self, offset: usize) -> Option<usize> {
        let id = self.tls.get()?.id().get();
        let index = (offset - Self::GLIBC_FIELDS.start) / size_of::<usize>();
        self.glibc_fields[index].store(id, Release);
        Some(id)
    }
}

/// Who mapped an object.
pub(crate) enum Memory {
    /// This loader.
    Mapped(Mapping),
    /// The kernel, for good.
    Given,
    /// The host's loader.
    Hosts { tls_id: usize, _hold: Option<Hold> },
}

/// An object's segments in memory. Dropping it unmaps them.
pub(crate) struct Mapping {
    pub _pages: Pages,
    /// A page of the file, if the segments are only a copy of it. Otherwise nothing would keep a
    /// deleted file's identity from passing to a new file, which would be taken for this object.
    pub _anchor: Option<Pages>,
    pub bias: usize,
    pub table: Vec<u8>,
    /// Where a segment maps the program headers, if one does.
    pub headers_at: Option<Vaddr>,
}

/// How far an object has come. It only ever moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Mapped,
    /// Only the second pass of relocation is left, in which one resolver may lead to another.
    Resolving,
    Relocated,
    /// Its load can no longer fail.
    Committed,
    Initialising,
    Ready,
    Finalised,
}

/// What changes as other objects come and go.
#[derive(Default)]
pub(crate) struct Links {
    /// Open handles.
    pub opens: Cell<usize>,
    /// `thread_local` destructors that have yet to run.
    pub pins: Cell<usize>,
    pub permanent: Cell<bool>,
    /// Its definition of a unique symbol is in use, for which glibc would never unload it.
    pub has_unique: Cell<bool>,
    /// How many entries of other objects' `needed` and `bound` name this one.
    pub holders: Cell<usize>,
    /// Its `DT_NEEDED` objects and then its filtees, in order, once `needed_is_known`.
    pub needed: RefCell<List<Shared<Object>>>,
    /// How many of those are *filtees*: libraries whose definitions replace its own.
    pub filtees: Cell<usize>,
    pub needed_is_known: Cell<bool>,
    /// The objects to whose symbols it is bound.
    pub bound: RefCell<List<Shared<Object>>>,
    /// If it was opened: itself and all its dependencies, breadth first.
    pub group: RefCell<List<Shared<Object>>>,
    /// The objects whose `group` it is in, oldest first.
    pub leaders: RefCell<List<Shared<Object>>>,
    /// The object that it was loaded for has been unloaded.
    pub is_orphan: Cell<bool>,
    /// Its first group comes before the global scope.
    pub deep_bind: Cell<bool>,
    pub global: Cell<bool>,
    /// The hashes of its entries in its namespace.
    pub keys: RefCell<List<u64>>,
    /// Nothing new may find it or bind to it.
    pub withdrawn: Cell<bool>,
    /// It is in the address map.
    pub has_addresses: Cell<bool>,
    /// The embedder has accepted it.
    pub announced: Cell<bool>,
    /// When it was last initialised, relative to others.
    pub order: Cell<u64>,
    /// Which load brought it in, relative to others.
    pub load: Cell<u64>,
    /// Its turn to be finalised: a load, and a step after that load's own objects.
    pub rank: Cell<(u64, u32)>,
    /// The collector's notes.
    pub doubted: Cell<bool>,
    pub doubted_holders: Cell<usize>,
}

impl Object {
    pub(crate) const MARK: u64 = u64::from_be_bytes(*b"underpin");

    /// The path that it was loaded from, or the name given to its bytes.
    pub fn path(&self) -> &CStr {
        self.path.as_c_str()
    }

    /// The same, without looking for its end.
    pub(crate) fn path_bytes(&self) -> &[u8] {
        self.path.as_bytes()
    }

    /// Its `DT_SONAME`.
    pub fn soname(&self) -> Option<&CStr> {
        self.dynamic.soname().ok()?
    }

    /// How far above its link-time addresses it is mapped.
    pub fn bias(&self) -> usize {
        self.bias
    }

    /// The addresses that it spans.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Its tables, in memory.
    ///
    /// # Safety
    ///
    /// The result can also read the object's variables. Nothing may write a byte while the result is
    /// reading it, or while a slice or string that it returned covers it.
    pub unsafe fn image(&self) -> &Elf<'_> {
        self.elf()
    }

    pub(crate) fn elf(&self) -> &Elf<'_> {
        self.dynamic.elf()
    }

    /// The address of its `.eh_frame_hdr`.
    pub fn eh_frame_hdr(&self) -> Option<usize> {
        Some(self.elf().eh_frame_hdr().ok()??.0.in_memory(self.bias))
    }

    /// Its entry in the list that debuggers read.
    pub fn link_map(&self) -> &LinkMap {
        &self.link_map
    }

    /// Where its own definition of `name` is. It searches no other object and runs no code, so for
    /// an indirect function this is the resolver.
    pub fn definition(&self, name: &[u8]) -> Option<usize> {
        let (_, symbol) = self.find(&Query::new(Name::new(name), Wanted::Default))?;
        Some(self.address_of(&symbol))
    }

    /// Its program headers as C code expects them: in the image, if they are mapped.
    pub fn program_headers(&self) -> Segments<'_> {
        let segments = self.elf().segments();
        let Memory::Mapped(mapping) = &self.memory else { return segments };
        let mapped = mapping
            .headers_at
            .and_then(|at| self.elf().bytes(at, segments.as_bytes().len() as u64).ok());
        mapped.map_or(segments, |table| Segments::new(segments.class(), table))
    }

    /// From now on [`Embedder::substitute`](crate::Embedder::substitute) is asked about each of its
    /// symbols that is looked up.
    pub fn allow_substitutes(&self) {
        self.has_substitutes.store(true, Release);
    }

    #[inline]
    pub(crate) fn has_substitutes(&self) -> bool {
        self.has_substitutes.load(Acquire)
    }

    pub(crate) fn address(&self) -> usize {
        ptr::from_ref(self).expose_provenance()
    }

    pub(crate) fn links<'a>(&'a self, tables: &'a Tables) -> &'a Links {
        self.links.get(tables)
    }

    pub(crate) fn stage(&self) -> Stage {
        use Stage::{Committed, Finalised, Initialising, Mapped, Ready, Relocated, Resolving};
        [Mapped, Resolving, Relocated, Committed, Initialising, Ready, Finalised]
            [usize::from(self.stage.load(Acquire))]
    }

    pub(crate) fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, Release);
    }

    /// Whether it came with the program, be it in the global scope or, like the vDSO, not.
    #[doc(hidden)]
    pub fn is_part_of_start_up(&self) -> bool {
        self.is_startup() || matches!(self.memory, Memory::Given)
    }

    pub(crate) fn is_startup(&self) -> bool {
        self.in_startup.load(Acquire)
    }

    pub(crate) fn is_hosts(&self) -> bool {
        matches!(self.memory, Memory::Hosts { .. })
    }

    #[inline]
    pub(crate) fn find(&self, query: &Query<'_>) -> Option<(u32, Symbol)> {
        self.symbols.find_with(query, |index| self.version_name(index))
    }

    #[inline]
    pub(crate) fn address_of(&self, symbol: &Symbol) -> usize {
        symbol.address().in_memory(if symbol.is_absolute() { 0 } else { self.bias })
    }

    /// Checks that the loader may call `address`.
    pub(crate) fn check_code(
        &self,
        address: usize,
        purpose: AddressUse,
    ) -> Result<usize, ErrorKind> {
        let linked_at = Vaddr(address.wrapping_sub(self.bias) as u64);
        match self.elf().segments().containing(linked_at, 1) {
            Some(segment) if segment.permissions.execute => Ok(address),
            _ => Err(ErrorKind::BadAddress(purpose, linked_at)),
        }
    }

    /// The link-time addresses of the segment in which a relocation may write these bytes.
    #[inline(never)]
    pub(crate) fn writable_segment(
        &self,
        address: Vaddr,
        size: usize,
    ) -> Result<Range<u64>, ErrorKind> {
        match self.elf().segments().containing(address, size as u64) {
            Some(segment) if segment.permissions.write || self.flags.text_relocations => {
                Ok(segment.vaddr.0..segment.end().0)
            }
            _ => Err(ErrorKind::BadAddress(AddressUse::Relocation, address)),
        }
    }

    /// Its TLS module, if it has thread-local variables.
    pub(crate) fn tls_module(&self) -> Result<Option<&Module>, ErrorKind> {
        if let (None, &Memory::Hosts { tls_id: tls_id @ 1.., .. }, Some(host)) =
            (self.tls.get(), &self.memory, self.loader.host())
        {
            // SAFETY: the module is dropped before the hold on the host library.
            self.loader.once(&self.tls, || unsafe { host.tls_module(tls_id) })?;
        }
        Ok(self.tls.get())
    }

    /// An error for which this object is to blame.
    #[cold]
    pub(crate) fn error(&self, cause: impl Into<ErrorKind>) -> Error {
        Error::new(self.path.as_bytes(), cause.into()).for_dependent(self.dependent.as_bytes())
    }

    /// Keeps `definer` loaded for as long as this object is.
    pub(crate) fn hold(&self, definer: &Shared<Self>, tables: &Tables) -> Result<(), OutOfMemory> {
        let theirs = definer.links(tables);
        if theirs.permanent.get() || ptr::eq(self, &**definer) {
            return Ok(());
        }
        let mut bound = self.links(tables).bound.borrow_mut();
        if !bound.contains(definer) {
            bound.try_push(definer.clone())?;
            tables.collector.count_up(&theirs.holders);
        }
        Ok(())
    }

    /// Whether it is part of the C++ runtime that a host's plugins share, which outlives them all.
    pub(crate) fn is_cxx_runtime(&self) -> bool {
        let host = self.loader.host().filter(|_| !self.space.is_isolated());
        host.is_some_and(|host| host.never_unloads(self.soname().unwrap_or_default().to_bytes()))
    }

    /// Keeps it for good if its file calls for that, unless its load may yet fail.
    pub(crate) fn settle_permanence(&self, tables: &Tables) {
        let links = self.links(tables);
        let is_kept = links.has_unique.get() && self.loader.habits().keeps_unique_definers;
        if (is_kept || self.flags.no_delete || self.is_cxx_runtime())
            && self.stage() >= Stage::Committed
        {
            links.permanent.set(true);
            tables.collector.verdict_stands.set(false);
        }
    }

    /// Hides it from later searches for libraries and symbols.
    pub(crate) fn withdraw(&self, tables: &Tables) {
        if !self.links(tables).withdrawn.replace(true) {
            self.space.remove(self, tables);
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the field is ours. The write is volatile so that it is not optimised away: it
        // gives a stale handle a good chance of being refused.
        unsafe { ptr::write_volatile(&raw mut self.mark, 0) };
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_bytes() {
            b"" => f.write_str("the program"),
            _ => self.path.fmt(f),
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({self})")
    }
}

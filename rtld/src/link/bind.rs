//! Decides which definition each reference of an object is bound to.

use alloc::vec::Vec;
use core::ffi::{CStr, c_void};
use core::ops::Range;
use core::ptr;

use underpin_elf::__private::{Filter, PartialHash, Query};
use underpin_elf::{Binding, Name, RelocationKind, Symbol, SymbolKind, Visibility, Wanted};

use crate::arch;
use crate::error::{ErrorKind, SymbolName};
use crate::link::index::{Hint, Index};
use crate::state::{Event, Loader, Object, ObjectSet, Stage, StartupFilter};
use crate::support::{OutOfMemory, Shared, try_filled, try_with_capacity};

/// Decides imports: see [`OpenOptions::resolver`](crate::OpenOptions::resolver). It may be asked
/// about one import more than once.
pub type Resolver<'a> = dyn Fn(&Import<'_>) -> Resolution + 'a;

/// A symbol that a library uses and does not define.
#[derive(Debug)]
#[non_exhaustive]
pub struct Import<'a> {
    /// The symbol, mangled as in the file.
    pub name: &'a CStr,
    /// The version that it asks for.
    pub version: Option<&'a CStr>,
    /// The path of the library that imports it.
    pub library: &'a CStr,
    /// Whether the library can do without it.
    pub weak: bool,
    /// The address that [`Resolution::Default`] gives it, for a replacement to call. `None` if it is
    /// undefined or thread-local, or an indirect function of a library that is still being linked.
    pub default: Option<*const c_void>,
}

/// A resolver's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// Bind it as if there were no resolver.
    Default,
    /// Bind it to this address, which must outlive the library. Not for thread-local variables.
    Address(*const c_void),
    /// Fail the load, or leave it null if it is weak.
    Deny,
}

/// A symbol that a relocation names, on its way through the search.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub index: u32,
    pub symbol: Symbol,
    /// `None` if it is bound to its own object without a search.
    name: Option<Name<'a>>,
    hint: Option<Hint>,
}

/// What a reference is bound to.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// A symbol of the object at this position of the [`Searcher`].
    Symbol(usize, Symbol),
    /// An address from the embedder or the resolver.
    Supplied(usize),
    /// Nothing: the reference is weak, and the resolver denied it.
    Null,
    /// Nothing defines it, so far.
    Undefined,
}

/// A scope that has been copied out of the tables, so that it is searched without a lock.
pub(crate) struct Searcher<'a> {
    loader: &'static Loader,
    /// The scope, and after it any outsider whose unique symbol was bound to.
    pub objects: ObjectSet,
    /// One for each object of the scope.
    filters: Vec<Filter<'static>>,
    index: Option<Index>,
    /// The start-up filter, and how many objects at the front of the scope it covers.
    startup_filter: Option<(&'static StartupFilter, usize)>,
    /// The position after that of the last of the host's libraries in the scope.
    hosts_end: usize,
    /// For each object of the scope, the last object that was noted as bound to it. That saves
    /// taking the lock to note the same pair for each of their symbols.
    held_by: Vec<usize>,
    resolver: Option<&'a Resolver<'a>>,
    is_tracing: bool,
}

impl<'a> Searcher<'a> {
    pub fn new(
        loader: &'static Loader,
        scope: ObjectSet,
        look_ups: usize,
        resolver: Option<&'a Resolver<'a>>,
    ) -> Result<Self, OutOfMemory> {
        let mut filters = try_with_capacity(scope.len())?;
        filters.extend(scope.iter().map(|object| object.filter));
        let is_covered =
            |object: &&Shared<Object>| object.is_startup() && object.stage() > Stage::Mapped;
        let covered = scope.iter().take_while(is_covered).count();
        if covered > 1 {
            loader.consider_startup_filter(look_ups);
        }
        let last_of_host = loader.host().and_then(|_| scope.iter().rposition(|it| it.is_hosts()));
        Ok(Self {
            loader,
            filters,
            hosts_end: last_of_host.map_or(0, |last| last + 1),
            startup_filter: loader.startup_filter().map(|startup_filter| (startup_filter, covered)),
            index: Index::if_worthwhile(&scope, look_ups),
            held_by: try_filled(usize::MAX, scope.len())?,
            objects: scope,
            resolver,
            is_tracing: loader.embedder.is_tracing(),
        })
    }

    /// Whether [`own_address`](Self::own_address) may be asked about `object`.
    pub fn has_short_cut_for(&self, object: &Object) -> bool {
        Hint::ARE_USED && !self.is_tracing && !object.has_substitutes()
    }

    /// The address of symbol `index` of `object`, if that is a plain definition with no rival earlier
    /// in the scope. Most references of a large library are such, and their names need not be read.
    #[inline(always)]
    pub fn own_address(&self, (object, position): (&Object, usize), index: u32) -> Option<usize> {
        let hash = object.symbols.stored_hash(index)?;
        let symbol = object.symbols.plain(index)?;
        let has_rival = match (&self.index, self.startup_filter) {
            (Some(index), _) => index.get(hash, None).is_none_or(|hint| hint.position != position),
            (None, Some((startup_filter, covered))) if !startup_filter.may_have(hash) => {
                self.has_rival(covered..position, hash)
            }
            (None, _) => self.has_rival(0..position, hash),
        };
        (!has_rival).then(|| symbol.address().in_memory(object.bias))
    }

    /// Whether an object at one of these positions may define a name with this hash.
    #[inline(always)]
    fn has_rival(&self, positions: Range<usize>, hash: PartialHash) -> bool {
        for position in positions {
            if self.filters[position].may_have_similar(hash)
                && self.objects[position].symbols.may_define(hash)
            {
                return true;
            }
        }
        false
    }

    /// Takes a batch through the steps before [`resolve`](Self::resolve) one step at a time, each
    /// fetching what the next will read, so that the batch's cache misses overlap.
    #[inline(never)]
    pub fn prepare<'o>(
        &self,
        object: &'o Object,
        batch: &mut [Reference<'o>],
    ) -> Result<(), ErrorKind> {
        for reference in batch.iter_mut().filter(|reference| reference.needs_search(object)) {
            let name = object.symbols.hashed_name(&reference.symbol)?;
            if let Some(index) = &self.index {
                index.prefetch(name.partial_hash());
            }
            reference.name = Some(name);
        }
        for reference in batch.iter_mut().filter(|_| Hint::ARE_USED) {
            reference.hint = reference.name.as_ref().and_then(|name| match &self.index {
                Some(index) => index.get(name.partial_hash(), Some(name)),
                None => self.first_candidate(name),
            });
            if let Some(Hint { position, symbol, .. }) = reference.hint {
                let [entry, version] = self.objects[position].symbols.entry_locations(symbol);
                arch::prefetch(entry);
                arch::prefetch(version);
            }
        }
        for reference in batch.iter() {
            if let Some(hint) = reference.hint {
                let symbols = &self.objects[hint.position].symbols;
                if let Ok(symbol) = symbols.get(hint.symbol) {
                    arch::prefetch(symbols.name_location(&symbol));
                }
            }
        }
        Ok(())
    }

    /// Binds a reference of `object`, which is at `position`, for a relocation of this `kind`.
    #[inline(always)]
    pub fn resolve(
        &mut self,
        (object, position): (&Object, usize),
        reference: &Reference<'_>,
        kind: RelocationKind,
    ) -> Result<Target, ErrorKind> {
        let symbol = &reference.symbol;
        let own = Target::Symbol(position, *symbol);
        let Some(name) = &reference.name else {
            if symbol.visibility() == Visibility::Protected
                && kind != RelocationKind::JumpSlot
                && let Some(entry) = self.plt_entry_for(object, reference)
            {
                return Ok(Target::Symbol(0, entry));
            }
            return Ok(if symbol.is_defined() || reference.index == 0 {
                own
            } else {
                Target::Undefined
            });
        };
        // Nothing before `start` defines the name.
        let start = match reference.hint {
            // A copy is made from the definition after the program's own.
            _ if kind == RelocationKind::Copy => position + 1,
            Some(hint) => hint.position,
            None if Hint::ARE_USED => self.filters.len(),
            None => 0,
        };
        self.resolve_by_name((object, position), reference, name, kind, start)
    }

    /// The program's PLT entry for a protected function of `object`. Code that is not
    /// position-independent takes that for the function's address, so the library must too.
    #[cold]
    fn plt_entry_for(&self, object: &Object, reference: &Reference<'_>) -> Option<Symbol> {
        let applies = cfg!(feature = "linux") && !object.flags.symbolic;
        let program = self.objects.first().filter(|first| applies && first.is_program)?;
        let name = object.symbols.hashed_name(&reference.symbol).ok()?;
        let mut query = Query::new(name, object.wanted(reference.index).ok()?);
        query.plt_entries = true;
        let (_, entry) = program.find(&query).filter(|(_, entry)| !entry.is_defined())?;
        // The entry may lead to another library's function of that name.
        query.plt_entries = false;
        let (definer, _) = self.search_from(0, &query)?;
        ptr::eq(object, &*self.objects[definer]).then_some(entry)
    }

    /// The first symbol in the scope that may have this name.
    #[inline(always)]
    fn first_candidate(&self, name: &Name<'_>) -> Option<Hint> {
        let passed = self.filters.iter().enumerate().filter(|(_, filter)| filter.may_have(name));
        for (position, _) in passed {
            if let Some(symbol) = self.objects[position].symbols.first_candidate(name) {
                return Hint::new(position, symbol);
            }
        }
        None
    }

    #[inline(always)]
    fn resolve_by_name(
        &mut self,
        (object, position): (&Object, usize),
        reference: &Reference<'_>,
        name: &Name<'_>,
        kind: RelocationKind,
        start: usize,
    ) -> Result<Target, ErrorKind> {
        let mut query = Query::new(*name, object.wanted(reference.index)?);
        query.plt_entries = !matches!(kind, RelocationKind::JumpSlot | RelocationKind::Copy);
        let mut found =
            self.search(&query, start, reference.hint.filter(|hint| hint.position == start));
        if cfg!(feature = "hosted")
            && let Some(rival) = found.filter(|found| found.0 != position)
            && reference.symbol.is_defined()
            && self.would_pin_plugin(object, reference, rival)
        {
            found = Some((position, reference.symbol));
        }
        if let Some((definer, symbol)) =
            found.filter(|(_, symbol)| symbol.binding() == Binding::Unique)
            // The one definition is the program's copy, which must be filled from the original.
            && kind != RelocationKind::Copy
        {
            found = Some(self.unify(object, name, definer, symbol)?);
        }
        let definer = found.map(|(definer, _)| &*self.objects[definer]);
        let mut target =
            found.map_or(Target::Undefined, |(definer, symbol)| Target::Symbol(definer, symbol));
        if kind != RelocationKind::Copy
            && let Some(address) = self.loader.substitute(definer, name.as_bytes())
        {
            target = Target::Supplied(address);
        }
        if let Some(resolver) = self.resolver.filter(|_| !reference.symbol.is_defined()) {
            target = self.ask(resolver, object, reference, target)?;
        }
        if let Target::Symbol(definer, _) = target {
            self.hold(position, definer)?;
        }
        if self.is_tracing {
            self.trace(object, &query, target);
        }
        Ok(target)
    }

    /// Whether `object` is the C++ runtime, and `rival` is a copy of one of its templates in the plugin
    /// that is bringing it in. To use the copy would keep that plugin loaded for good.
    #[inline(never)]
    fn would_pin_plugin(
        &self,
        object: &Object,
        own: &Reference<'_>,
        (definer, rival): (usize, Symbol),
    ) -> bool {
        // `new` and `delete` are no templates, even where they are weak: they are there to be replaced.
        let is_replaceable =
            |name: Name<'_>| matches!(name.as_bytes(), [b'_', b'Z', b'n' | b'd', ..]);
        let definer = &self.objects[definer];
        ![own.symbol.binding(), rival.binding()].contains(&Binding::Global)
            && definer.stage() == Stage::Mapped
            && object.is_cxx_runtime()
            && !definer.is_cxx_runtime()
            && !own.name.is_some_and(is_replaceable)
    }

    /// The first definition from `start` on, and its object's position.
    #[inline(always)]
    fn search(
        &self,
        query: &Query<'_>,
        start: usize,
        hint: Option<Hint>,
    ) -> Option<(usize, Symbol)> {
        if let Some(Hint { position, symbol, .. }) = hint {
            let definer = &self.objects[position];
            if let Some(symbol) =
                definer.symbols.confirm(symbol, query, |index| definer.version_name(index))
            {
                return Some((position, symbol));
            }
        }
        self.search_from(start, query)
    }

    #[inline(never)]
    fn search_from(&self, mut start: usize, query: &Query<'_>) -> Option<(usize, Symbol)> {
        loop {
            start += self
                .filters
                .get(start..)?
                .iter()
                .position(|filter| filter.may_have(&query.name))?;
            if let Some((_, symbol)) = self.objects[start].find(query) {
                return Some((start, symbol));
            }
            start += 1;
        }
    }

    /// The namespace's one definition of a unique symbol, given the one that a search found.
    #[inline(never)]
    fn unify(
        &mut self,
        object: &Object,
        name: &Name<'_>,
        position: usize,
        symbol: Symbol,
    ) -> Result<(usize, Symbol), OutOfMemory> {
        let later = self.objects.get(position..self.hosts_end).unwrap_or_default();
        let found = object.space.unique_in_host(name, later);
        let found = found.unwrap_or((&self.objects[position], symbol));
        let (definer, symbol) = object.space.unify(name, found, &self.loader.tables())?;
        self.objects.add(&definer)?;
        Ok((self.objects.position(&definer).unwrap_or(position), symbol))
    }

    #[inline]
    fn hold(&mut self, holder: usize, definer: usize) -> Result<(), OutOfMemory> {
        if self
            .held_by
            .get_mut(definer)
            .is_some_and(|last| core::mem::replace(last, holder) == holder)
        {
            return Ok(());
        }
        self.objects[holder].hold(&self.objects[definer], &self.loader.tables())
    }

    #[cold]
    fn ask(
        &self,
        resolver: &Resolver<'_>,
        object: &Object,
        reference: &Reference<'_>,
        default: Target,
    ) -> Result<Target, ErrorKind> {
        let address = match default {
            Target::Supplied(address) => Some(address),
            Target::Symbol(definer, symbol) => match (&self.objects[definer], symbol.kind()) {
                (_, SymbolKind::Tls) => None,
                (definer, SymbolKind::Indirect) if definer.stage() == Stage::Mapped => None,
                (definer, _) => Some(definer.value_of(&symbol)?),
            },
            Target::Null | Target::Undefined => None,
        };
        let import = Import {
            name: object.symbols.name(&reference.symbol)?,
            version: version_of(object.wanted(reference.index)?),
            library: object.path(),
            weak: reference.symbol.binding() == Binding::Weak,
            default: address.map(ptr::with_exposed_provenance),
        };
        match resolver(&import) {
            Resolution::Default => Ok(default),
            Resolution::Address(address) => Ok(Target::Supplied(address.expose_provenance())),
            Resolution::Deny if import.weak => Ok(Target::Null),
            Resolution::Deny => {
                Err(ErrorKind::Denied(SymbolName::new(import.name.to_bytes(), import.version)))
            }
        }
    }

    #[cold]
    fn trace(&self, from: &Object, query: &Query<'_>, target: Target) {
        let to = match target {
            Target::Symbol(definer, _) => Some(&*self.objects[definer]),
            Target::Supplied(_) => None,
            Target::Null | Target::Undefined => return,
        };
        self.loader.trace(Event::Bound {
            from,
            name: query.name.as_bytes(),
            version: version_of(query.wanted),
            to,
        });
    }
}

impl Reference<'_> {
    /// A reference to symbol `index` of `object`, for [`Searcher::prepare`].
    #[inline(always)]
    pub fn new(object: &Object, index: u32) -> Result<Self, ErrorKind> {
        let symbol = object.symbols.get(index)?;
        arch::prefetch(object.symbols.name_location(&symbol));
        Ok(Self { index, symbol, name: None, hint: None })
    }

    /// Whether another object's definition could be the one.
    #[inline(always)]
    fn needs_search(&self, object: &Object) -> bool {
        let symbol = &self.symbol;
        let is_preemptible = symbol.visibility() == Visibility::Default
            && !(object.flags.symbolic && symbol.binding() != Binding::Unique);
        self.index != 0 && symbol.is_visible() && (!symbol.is_defined() || is_preemptible)
    }
}

pub(crate) fn version_of(wanted: Wanted<'_>) -> Option<&CStr> {
    match wanted {
        Wanted::Version(version) | Wanted::Exactly(version) => Some(version),
        _ => None,
    }
}

impl Object {
    /// The version that the object's reference to its symbol `index` asks for.
    #[inline]
    pub(crate) fn wanted(&self, index: u32) -> Result<Wanted<'_>, ErrorKind> {
        let version =
            self.symbols.version(index)?.index().and_then(|version| self.version_name(version));
        Ok(version.map_or(Wanted::Oldest, Wanted::Version))
    }

    #[cold]
    pub(crate) fn undefined(&self, index: u32) -> ErrorKind {
        let describe = || {
            Ok(SymbolName::new(
                self.symbols.name(&self.symbols.get(index)?)?.to_bytes(),
                version_of(self.wanted(index)?),
            ))
        };
        describe().map_or_else(|damage| damage, ErrorKind::UndefinedSymbol)
    }
}

impl Loader {
    /// What replaces the outcome of a search for `name`, if anything does.
    #[inline]
    pub(crate) fn substitute(&self, definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        if definer.is_some_and(|definer| !definer.has_substitutes()) {
            return None;
        }
        let own = || (name == b"__tls_get_addr").then(|| self.embedder.tls().tls_get_addr());
        self.embedder.substitute(definer, name).or_else(own)
    }
}

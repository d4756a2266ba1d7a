//! Decides which definition each reference of an object is bound to.

use alloc::vec::Vec;
use core::ffi::{CStr, c_void};
use core::ptr;

use underpin_elf::{
    Binding, Filter, Name, PartialHash, Query, RelocationKind, Symbol, SymbolKind, Visibility,
    Wanted,
};

use crate::arch;
use crate::embedder::Event;
use crate::error::{ErrorKind, SymbolName};
use crate::fallible::{OutOfMemory, try_filled, try_with_capacity};
use crate::index::{Hint, Index};
use crate::loader::Loader;
use crate::object::{Object, Stage};
use crate::object_set::ObjectSet;
use crate::shared::Shared;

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
    hash: Option<PartialHash>,
    /// `None` until it is needed: most of a library's references to itself never read their name.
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
    /// For each object of the scope, the position of the last one that was made to hold it.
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
        filters.extend(scope.iter().map(|object| object.symbols.filter()));
        Ok(Self {
            loader,
            filters,
            index: Index::if_worthwhile(&scope, look_ups),
            held_by: try_filled(usize::MAX, scope.len())?,
            objects: scope,
            resolver,
            is_tracing: loader.embedder.is_tracing(),
        })
    }

    /// Takes a batch through the steps before [`resolve`](Self::resolve) one step at a time, each
    /// fetching what the next will read, so that the batch's cache misses overlap.
    #[inline(never)]
    pub fn prepare<'o>(
        &self,
        object: &'o Object,
        indices: &[u32],
        batch: &mut Vec<Reference<'o>>,
    ) -> Result<(), ErrorKind> {
        batch.clear();
        for &index in indices {
            let symbol = object.symbols.get(index)?;
            let hash = symbol.is_defined().then(|| object.symbols.stored_hash(index)).flatten();
            if hash.is_none() {
                arch::prefetch(object.symbols.name_location(&symbol));
            }
            batch.push(Reference { index, symbol, hash, name: None, hint: None });
        }
        for reference in batch.iter_mut() {
            if !reference.needs_search(object) {
                reference.hash = None;
            } else if reference.hash.is_none() {
                let name = object.symbols.hashed_name(&reference.symbol)?;
                (reference.hash, reference.name) = (Some(name.partial_hash()), Some(name));
            }
            if let (Some(index), Some(hash)) = (&self.index, reference.hash) {
                index.prefetch(hash);
            }
        }
        for reference in batch.iter_mut().filter(|_| Hint::ARE_USED) {
            reference.hint = match (&self.index, &reference.name) {
                (Some(index), name) => {
                    reference.hash.and_then(|hash| index.get(hash, name.as_ref()))
                }
                (None, name) => name.as_ref().and_then(|name| self.first_candidate(name)),
            };
            if let Some(Hint { position, symbol, .. }) = reference.hint {
                let [entry, version] = self.objects[position].symbols.entry_locations(symbol);
                arch::prefetch(entry);
                arch::prefetch(version);
            }
        }
        for reference in batch.iter() {
            if let (Some(_), Some(hint)) = (reference.name, reference.hint) {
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
        let Some(hash) = reference.hash else {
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
            None if Hint::ARE_USED && (self.index.is_some() || reference.name.is_some()) => {
                self.filters.len()
            }
            None if symbol.is_defined() => self.first_rival(position, hash),
            None => 0,
        };
        let needs_name =
            symbol.binding() == Binding::Unique || self.is_tracing || object.has_substitutes();
        if start == position && symbol.is_defined() && !needs_name {
            return Ok(own);
        }
        self.resolve_by_name((object, position), reference, kind, start)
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

    /// The first object before `position` that may define a name with this hash, or else `position`.
    #[inline(always)]
    fn first_rival(&self, position: usize, hash: PartialHash) -> usize {
        let is_rival = |(filter, other): (&Filter<'_>, &Shared<Object>)| {
            filter.may_have_similar(hash) && other.symbols.may_define(hash)
        };
        self.filters[..position].iter().zip(&*self.objects).position(is_rival).unwrap_or(position)
    }

    #[inline(always)]
    fn resolve_by_name(
        &mut self,
        (object, position): (&Object, usize),
        reference: &Reference<'_>,
        kind: RelocationKind,
        start: usize,
    ) -> Result<Target, ErrorKind> {
        let name = reference.name.map_or_else(|| late_name(object, &reference.symbol), Ok)?;
        let mut query = Query::new(name, object.wanted(reference.index)?);
        query.plt_entries = !matches!(kind, RelocationKind::JumpSlot | RelocationKind::Copy);
        let mut found =
            self.search(&query, start, reference.hint.filter(|hint| hint.position == start));
        if let Some((definer, symbol)) =
            found.filter(|(_, symbol)| symbol.binding() == Binding::Unique)
        {
            found = Some(self.unify(object, &name, definer, symbol)?);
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
        let found = (&self.objects[position], symbol);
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
    /// Whether another object's definition could be the one.
    #[inline(always)]
    fn needs_search(&self, object: &Object) -> bool {
        let symbol = &self.symbol;
        let is_preemptible = symbol.visibility() == Visibility::Default
            && !(object.flags.symbolic && symbol.binding() != Binding::Unique);
        self.index != 0 && symbol.is_visible() && (!symbol.is_defined() || is_preemptible)
    }
}

#[inline(never)]
fn late_name<'a>(object: &'a Object, symbol: &Symbol) -> Result<Name<'a>, underpin_elf::Error> {
    object.symbols.hashed_name(symbol)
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

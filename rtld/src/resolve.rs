//! Decides which definition each reference of an object is bound to.

use alloc::vec::Vec;
use core::ffi::{CStr, c_void};
use core::ptr;

use underpin_elf::{
    Binding, Name, PartialHash, Query, RelocationKind, Symbol, SymbolKind, Visibility, Wanted,
};

use crate::arch;
use crate::embedder::Event;
use crate::error::{ErrorKind, SymbolName};
use crate::fallible::{OutOfMemory, try_filled};
use crate::index::{Hint, Index};
use crate::loader::Loader;
use crate::object::{Object, Stage};
use crate::object_set::ObjectSet;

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
    scope_length: usize,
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
        Ok(Self {
            loader,
            scope_length: scope.len(),
            index: Index::if_worthwhile(&scope, look_ups),
            held_by: try_filled(usize::MAX, scope.len())?,
            objects: scope,
            resolver,
            is_tracing: loader.embedder.is_tracing(),
        })
    }

    /// Reads the symbol at `index`, and starts fetching its slot of the index.
    #[inline]
    pub fn begin<'o>(&self, object: &'o Object, index: u32) -> Result<Reference<'o>, ErrorKind> {
        let symbol = object.symbols.get(index)?;
        let mut reference = Reference { index, symbol, hash: None, name: None, hint: None };
        let is_preemptible = symbol.visibility() == Visibility::Default
            && !(object.flags.symbolic && symbol.binding() != Binding::Unique);
        if index == 0 || !symbol.is_visible() || (symbol.is_defined() && !is_preemptible) {
            return Ok(reference);
        }
        let hash = match object.symbols.stored_hash(index).filter(|_| symbol.is_defined()) {
            Some(hash) => hash,
            None => reference.name(object)?.partial_hash(),
        };
        reference.hash = Some(hash);
        if let Some(index) = &self.index {
            index.prefetch(hash);
        }
        Ok(reference)
    }

    /// Takes a batch through the index one step at a time, so that its cache misses overlap.
    #[inline]
    pub fn prefetch<T>(&self, batch: &mut [(T, Reference<'_>)]) {
        let Some(index) = &self.index else { return };
        for (_, reference) in batch.iter_mut() {
            reference.hint = reference.hash.and_then(|hash| index.get(hash));
            if let Some(hint) = reference.hint {
                self.objects[hint.position]
                    .symbols
                    .entry_locations(hint.symbol)
                    .into_iter()
                    .for_each(arch::prefetch);
            }
        }
        for hint in batch
            .iter()
            .filter(|(_, reference)| reference.name.is_some())
            .filter_map(|(_, reference)| reference.hint)
        {
            let symbols = &self.objects[hint.position].symbols;
            if let Ok(symbol) = symbols.get(hint.symbol) {
                arch::prefetch(symbols.name_location(&symbol));
            }
        }
    }

    /// Binds a reference of `object`, which is at `position`, for a relocation of this `kind`.
    #[inline]
    pub fn resolve<'o>(
        &mut self,
        (object, position): (&'o Object, usize),
        mut reference: Reference<'o>,
        kind: RelocationKind,
    ) -> Result<Target, ErrorKind> {
        let symbol = reference.symbol;
        let Some(hash) = reference.hash else {
            return Ok(if symbol.is_defined() || reference.index == 0 {
                Target::Symbol(position, symbol)
            } else {
                Target::Undefined
            });
        };
        // Nothing before `start` defines the name.
        let start = match (&self.index, reference.hint) {
            // A copy is made from the definition after the program's own.
            _ if kind == RelocationKind::Copy => position + 1,
            (Some(_), hint) => hint.map_or(self.scope_length, |hint| hint.position),
            (None, _) if symbol.is_defined() => self.objects[..position]
                .iter()
                .position(|other| other.symbols.may_define(hash))
                .unwrap_or(position),
            (None, _) => 0,
        };
        let needs_name =
            symbol.binding() == Binding::Unique || self.is_tracing || object.has_substitutes();
        if start == position && symbol.is_defined() && !needs_name {
            return Ok(Target::Symbol(position, symbol));
        }
        let mut query = Query::new(reference.name(object)?, object.wanted(reference.index)?);
        query.plt_entries = !matches!(kind, RelocationKind::JumpSlot | RelocationKind::Copy);
        let mut target = self.search(
            object,
            &query,
            start,
            reference.hint.filter(|hint| hint.position == start),
        )?;
        let definer = if let Target::Symbol(definer, _) = target {
            Some(&*self.objects[definer])
        } else {
            None
        };
        if kind != RelocationKind::Copy
            && let Some(address) = self.loader.substitute(definer, query.name.as_bytes())
        {
            target = Target::Supplied(address);
        }
        if let Some(resolver) = self.resolver.filter(|_| !symbol.is_defined()) {
            target = self.ask(resolver, object, &reference, target)?;
        }
        if let Target::Symbol(definer, _) = target {
            self.hold(position, definer)?;
        }
        if self.is_tracing {
            self.trace(object, &query, target);
        }
        Ok(target)
    }

    #[inline]
    fn search(
        &mut self,
        object: &Object,
        query: &Query<'_>,
        start: usize,
        hint: Option<Hint>,
    ) -> Result<Target, OutOfMemory> {
        let scope = &self.objects[..self.scope_length];
        let hinted = hint.and_then(|Hint { position, symbol, .. }| {
            let definer = &scope[position];
            Some((
                position,
                definer.symbols.confirm(symbol, query, |index| definer.version_name(index))?,
            ))
        });
        let found = hinted.or_else(|| {
            scope
                .iter()
                .enumerate()
                .skip(start)
                .find_map(|(position, definer)| Some((position, definer.find(query)?.1)))
        });
        match found {
            None => Ok(Target::Undefined),
            Some((position, symbol)) if symbol.binding() == Binding::Unique => {
                let (definer, symbol) = object.space.unify(
                    &query.name,
                    (&scope[position], symbol),
                    &self.loader.tables(),
                )?;
                self.objects.add(&definer)?;
                Ok(Target::Symbol(self.objects.position(&definer).unwrap_or(position), symbol))
            }
            Some((position, symbol)) => Ok(Target::Symbol(position, symbol)),
        }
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

impl<'a> Reference<'a> {
    #[inline]
    fn name(&mut self, object: &'a Object) -> Result<Name<'a>, ErrorKind> {
        match self.name {
            Some(name) => Ok(name),
            None => Ok(*self.name.insert(Name::new(object.symbols.name(&self.symbol)?.to_bytes()))),
        }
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

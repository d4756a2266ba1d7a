//! Looking symbols up after a load: for `dlsym`, and for a function's first call under `RTLD_LAZY`.

use core::ffi::CStr;
use core::ops::ControlFlow;

use underpin_elf::__private::{Glance, Query};
use underpin_elf::{Binding, Name, Part, Symbol, SymbolKind, Wanted};

use crate::arch;
use crate::error::{About, AddressUse, Error, ErrorKind, SymbolName};
use crate::link::bind::version_of;
use crate::state::{Event, Loader, Members, Object, Scope, Stage, Tables};
use crate::support::{OutOfMemory, Shared};

/// What a search under the lock comes to.
enum Outcome {
    /// The answer, where that takes no more work.
    Address(usize),
    Definition {
        definer: Shared<Object>,
        symbol: Symbol,
        /// It is not global, so a library that glibc has made global since start-up would come first.
        yields_to_host: bool,
    },
    Undefined,
}

#[cold]
pub(crate) fn undefined(file: &[u8], query: &Query<'_>) -> Error {
    let symbol = SymbolName::new(query.name.as_bytes(), version_of(query.wanted));
    Error::new(file, ErrorKind::UndefinedSymbol(symbol))
}

/// Which objects a look-up searches, relative to one object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Among {
    /// The group that it leads; for the program, the global scope.
    Group,
    /// Its whole scope: `RTLD_DEFAULT`.
    Scope,
    /// Those after it in its first group: `RTLD_NEXT`.
    Next,
}

/// What `dlsym` or, with a version, `dlvsym` asks for.
#[inline]
pub(crate) fn query<'a>(name: &'a [u8], version: Option<&'a CStr>) -> Query<'a> {
    let mut query = Query::new(Name::new(name), version.map_or(Wanted::Default, Wanted::Exactly));
    query.plt_entries = true;
    query
}

impl Object {
    /// `dlsym` with this object's handle. It seldom needs a lock.
    ///
    /// # Safety
    ///
    /// A handle for the object stays open meanwhile.
    #[cfg_attr(feature = "fast-lookup", inline(always))]
    pub(crate) unsafe fn exported(&self, query: &Query<'_>) -> Result<usize, Error> {
        let group = match self.is_program {
            true => self.loader.startup(),
            // SAFETY: the caller upholds the same contract.
            false => unsafe { self.group_while_open() },
        };
        match self.look_through(group, Among::Group, query) {
            Some(answer) => answer,
            None if self.is_program => self.look_up(Among::Group, query),
            None => Err(undefined(self.path_bytes(), query)),
        }
    }

    /// `RTLD_DEFAULT` for a start-up object. Those come first in its scope. After that
    /// come the libraries that were made global.
    #[inline(always)]
    fn look_up_from_startup(&self, query: &Query<'_>) -> Result<usize, Error> {
        let loader = self.loader;
        if loader
            .startup_filter()
            .is_none_or(|startup_filter| startup_filter.may_have(query.name.partial_hash()))
            && let Some(answer) = self.look_through(loader.startup(), Among::Scope, query)
        {
            return answer;
        }
        let tables = loader.tables();
        for global in self.space.globals(&tables).iter() {
            match global.glance(query) {
                Glance::Absent => {}
                Glance::Plain(address)
                    if !global.has_substitutes() && self.hold(global, &tables).is_ok() =>
                {
                    return Ok(address.in_memory(global.bias));
                }
                _ => break,
            }
        }
        drop(tables);
        self.look_up(Among::Scope, query)
    }

    /// Searches the first `objects` of a look-up. They outlive this one, so no lock is needed.
    #[cfg_attr(feature = "fast-lookup", inline(always))]
    pub(crate) fn look_through(
        &self,
        objects: &[Shared<Self>],
        among: Among,
        query: &Query<'_>,
    ) -> Option<Result<usize, Error>> {
        for definer in objects {
            match definer.glance(query) {
                Glance::Absent => {}
                Glance::Plain(address) => {
                    let substitute = self.loader.substitute(Some(definer), query.name.as_bytes());
                    return Some(Ok(substitute.unwrap_or(address.in_memory(definer.bias))));
                }
                Glance::Unsure => {
                    if let Some(answer) = self.look_into(definer, among, query) {
                        return Some(answer);
                    }
                }
            }
        }
        None
    }

    #[inline(always)]
    fn glance(&self, query: &Query<'_>) -> Glance {
        if !self.filter.may_have(&query.name) {
            Glance::Absent
        } else if cfg!(feature = "fast-lookup") && matches!(query.wanted, Wanted::Default) {
            self.symbols.glance(&query.name)
        } else {
            Glance::Unsure
        }
    }

    #[inline(never)]
    fn look_into(
        &self,
        definer: &Self,
        among: Among,
        query: &Query<'_>,
    ) -> Option<Result<usize, Error>> {
        let (_, symbol) = definer.find(query)?;
        Some(match symbol.binding() {
            Binding::Unique => self.look_up(among, query),
            _ => definer.answer(query, &symbol),
        })
    }

    #[inline(never)]
    pub(crate) fn look_up(&self, among: Among, query: &Query<'_>) -> Result<usize, Error> {
        let outcome = self.loader.tables().search(self, among, query);
        if let Ok(Outcome::Address(address)) = outcome {
            return Ok(address);
        }
        self.conclude(outcome, among, query)
    }

    /// The part of a look-up that may run foreign code, and so is done without the lock.
    #[inline(never)]
    fn conclude(
        &self,
        outcome: Result<Outcome, OutOfMemory>,
        among: Among,
        query: &Query<'_>,
    ) -> Result<usize, Error> {
        let (name, version) = (query.name.as_bytes(), version_of(query.wanted));
        let in_host = || self.loader.host()?.later_global_symbol(name, version);
        match outcome.map_err(|cause| self.error(cause))? {
            Outcome::Address(address) => Ok(address),
            Outcome::Definition { definer, symbol, yields_to_host } => {
                if let Some(address) = yields_to_host.then(in_host).flatten() {
                    return Ok(address);
                }
                self.loader.trace(Event::Bound { from: self, name, version, to: Some(&definer) });
                definer.answer(query, &symbol)
            }
            Outcome::Undefined => {
                let is_global = among == Among::Scope || (among == Among::Group && self.is_program);
                let elsewhere =
                    is_global.then(|| self.loader.substitute(None, name).or_else(in_host));
                elsewhere.flatten().ok_or_else(|| undefined(self.path_bytes(), query))
            }
        }
    }

    /// What a look-up that found this object's `symbol` returns.
    fn answer(&self, query: &Query<'_>, symbol: &Symbol) -> Result<usize, Error> {
        // Whoever asks the C library for `dlopen` must get the one that its imports would.
        if let Some(address) = self.loader.substitute(Some(self), query.name.as_bytes()) {
            return Ok(address);
        }
        self.value_of(symbol).map_err(|cause| self.error(cause))
    }

    /// The address that one of the object's symbols stands for, on this thread.
    #[inline]
    pub(crate) fn value_of(&self, symbol: &Symbol) -> Result<usize, ErrorKind> {
        match symbol.kind() {
            SymbolKind::Indirect | SymbolKind::Tls => self.computed_value_of(symbol),
            _ => Ok(self.address_of(symbol)),
        }
    }

    #[inline(never)]
    fn computed_value_of(&self, symbol: &Symbol) -> Result<usize, ErrorKind> {
        let is_tls = symbol.kind() == SymbolKind::Tls;
        if self.stage() < if is_tls { Stage::Relocated } else { Stage::Resolving } {
            return Err(ErrorKind::StillLinking);
        }
        if is_tls {
            let module = self
                .tls_module()?
                .ok_or(underpin_elf::Error::Malformed(Part::TlsTemplate, "there is none"))?;
            return Ok(module.address(symbol.value() as usize)?.as_ptr().expose_provenance());
        }
        let resolver = self.check_code(self.address_of(symbol), AddressUse::Resolver)?;
        // SAFETY: it is code of a relocated object, which whoever loaded it trusts.
        Ok(unsafe {
            arch::call_resolver(resolver, || self.loader.embedder.hardware_capabilities())
        })
    }
}

/// The first of `objects` that has a definition.
fn first_definer(objects: &[Shared<Object>], query: &Query<'_>) -> Option<(usize, Symbol)> {
    let mut likely =
        objects.iter().enumerate().filter(|(_, object)| object.filter.may_have(&query.name));
    likely.find_map(|(position, object)| Some((position, object.find(query)?.1)))
}

impl Tables {
    /// Finds a definition, and makes `object` hold it if it is not sure to outlive `object` anyway.
    fn search(
        &self,
        object: &Object,
        among: Among,
        query: &Query<'_>,
    ) -> Result<Outcome, OutOfMemory> {
        let links = object.links(self);
        if among != Among::Group && links.is_orphan.get() {
            // SAFETY: every object is in a `Shared`, and this one is borrowed from it.
            self.ensure_group(&unsafe { Shared::from_address(object.address()) })?;
        }
        // `DT_SYMBOLIC` puts an object first in its own scope, unless `RTLD_DEEPBIND` reorders that.
        if among == Among::Scope
            && object.flags.symbolic
            && !links.deep_bind.get()
            && let Some((_, symbol)) = object.find(query)
        {
            // SAFETY: as above.
            let itself = unsafe { Shared::from_address(object.address()) };
            return self.settle(object, Among::Group, query, (&itself, symbol));
        }
        let mut is_past = among != Among::Next;
        let mut visit = |mut objects: &[Shared<Object>], members: Members<'_>| {
            if !is_past {
                let is_itself = |other: &Shared<Object>| other.address() == object.address();
                let Some(itself) = objects.iter().position(is_itself) else {
                    return ControlFlow::Continue(());
                };
                (objects, is_past) = (&objects[itself + 1..], true);
            }
            while let Some((position, symbol)) = first_definer(objects, query) {
                let definer = &objects[position];
                // A library that is being unloaded is visible only to others that are, whose finalisers
                // may need it. Likewise one that is still being linked is visible only to its like.
                if members.include(definer)
                    && (among != Among::Next || definer.address() != object.address())
                    && (links.withdrawn.get() || !definer.links(self).withdrawn.get())
                    && (definer.stage() >= Stage::Committed || object.stage() < Stage::Committed)
                {
                    return ControlFlow::Break(self.settle(
                        object,
                        among,
                        query,
                        (definer, symbol),
                    ));
                }
                objects = &objects[position + 1..];
            }
            ControlFlow::Continue(())
        };
        let leaders = links.leaders.borrow();
        let leader = match among {
            Among::Group if !object.is_program => Some(object),
            Among::Next if links.is_orphan.get() => Some(object),
            Among::Next => leaders.first().map(|leader| &**leader),
            _ => None,
        };
        let outcome = match leader {
            Some(leader) => visit(&leader.links(self).group.borrow(), Members::All),
            None => Scope {
                leaders: &leaders,
                deep_bind: links.deep_bind.get(),
                ..Scope::global(&object.space)
            }
            .walk_lists(self, &mut visit),
        };
        outcome.break_value().unwrap_or(Ok(Outcome::Undefined))
    }

    #[inline(never)]
    fn settle(
        &self,
        object: &Object,
        among: Among,
        query: &Query<'_>,
        (definer, symbol): (&Shared<Object>, Symbol),
    ) -> Result<Outcome, OutOfMemory> {
        if symbol.binding() == Binding::Unique {
            let (definer, symbol) = object.space.unify(&query.name, (definer, symbol), self)?;
            object.hold(&definer, self)?;
            return Ok(Outcome::Definition { definer, symbol, yields_to_host: false });
        }
        let mut yields_to_host = false;
        if among == Among::Scope {
            object.hold(definer, self)?;
            let comes_early = definer.is_startup()
                || definer.links(self).global.get()
                || object.links(self).deep_bind.get()
                || object.space.is_isolated();
            yields_to_host = self.loader.host().is_some() && !comes_early;
        }
        let is_computed = matches!(symbol.kind(), SymbolKind::Indirect | SymbolKind::Tls);
        if is_computed
            || yields_to_host
            || definer.has_substitutes()
            || self.loader.embedder.is_tracing()
        {
            return Ok(Outcome::Definition { definer: definer.clone(), symbol, yields_to_host });
        }
        Ok(Outcome::Address(definer.address_of(&symbol)))
    }
}

impl Loader {
    /// `dlsym` with `RTLD_DEFAULT` or `RTLD_NEXT`, called from the code at `caller`.
    #[inline(never)]
    pub(crate) fn look_up_from(
        &'static self,
        caller: usize,
        among: Among,
        query: &Query<'_>,
    ) -> Result<usize, Error> {
        self.meet_host().about(b"")?;
        let startup = self.startup();
        let object = startup.iter().find(|object| object.range().contains(&caller));
        if object.is_none() && self.locate(caller).is_some() {
            let object = self.tables().object_at(caller);
            if let Some(object) = object {
                return object.look_up(among, query);
            }
        }
        let object = object.or(startup.first()).ok_or_else(|| undefined(b"", query))?;
        if cfg!(feature = "fast-lookup")
            && among == Among::Scope
            && !object.flags.symbolic
            && !self.embedder.is_tracing()
        {
            return object.look_up_from_startup(query);
        }
        object.look_up(among, query)
    }
}

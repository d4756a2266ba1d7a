//! Looking symbols up after a load: for `dlsym`, and for a function's first call under `RTLD_LAZY`.

use core::ffi::{CStr, c_void};
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;

use underpin_elf::{Binding, Name, Part, Query, RelocationKind, Symbol, SymbolKind, Wanted};

use crate::arch;
use crate::embedder::Event;
use crate::error::{About, AddressUse, Error, ErrorKind, SymbolName};
use crate::fallible::OutOfMemory;
use crate::loader::{Loader, Tables};
use crate::object::{Object, Stage};
use crate::open::Handle;
use crate::resolve::version_of;
use crate::scope::Scope;
use crate::shared::Shared;

type Definition = (Shared<Object>, Symbol);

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

impl Handle {
    /// The address of a symbol of the library or of its dependencies, in the default version or the
    /// one given. For a thread-local variable it is the calling thread's.
    #[inline]
    pub fn symbol(&self, name: &[u8], version: Option<&CStr>) -> Result<*mut c_void, Error> {
        self.object.exported(&query(name, version)).map(ptr::with_exposed_provenance_mut)
    }
}

impl Object {
    /// `dlsym` with this object's handle. Its own symbols, the usual case, need no lock.
    #[inline]
    pub(crate) fn exported(&self, query: &Query<'_>) -> Result<usize, Error> {
        match self.find(query) {
            Some((_, symbol)) if symbol.binding() != Binding::Unique => self.answer(query, &symbol),
            _ => self.look_up(Among::Group, query),
        }
    }

    #[inline(never)]
    pub(crate) fn look_up(&self, among: Among, query: &Query<'_>) -> Result<usize, Error> {
        let (name, version) = (query.name.as_bytes(), version_of(query.wanted));
        let found = self.loader.tables().search(self, among, query);
        if let Some((definer, symbol)) = found.map_err(|cause| self.error(cause))? {
            self.loader.trace(Event::Bound { from: self, name, version, to: Some(&definer) });
            return definer.answer(query, &symbol);
        }
        let is_global = among == Among::Scope || (among == Among::Group && self.is_program);
        let elsewhere = || {
            self.loader
                .substitute(None, name)
                .or_else(|| self.loader.host()?.later_global_symbol(name, version))
        };
        let undefined = || {
            Error::new(
                self.path().to_bytes(),
                ErrorKind::UndefinedSymbol(SymbolName::new(name, version)),
            )
        };
        is_global.then(elsewhere).flatten().ok_or_else(undefined)
    }

    /// What a look-up that found this object's `symbol` returns.
    #[inline]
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
        if self.stage() == Stage::Mapped {
            return Err(ErrorKind::StillLinking);
        }
        if symbol.kind() == SymbolKind::Tls {
            let module = self
                .tls_module()?
                .ok_or(underpin_elf::Error::Malformed(Part::TlsTemplate, "there is none"))?;
            return Ok(module.address(symbol.value() as usize)?.as_ptr().expose_provenance());
        }
        let resolver = self.check_code(self.address_of(symbol), AddressUse::Resolver)?;
        // SAFETY: it is code of a relocated object, which whoever loaded it trusts.
        Ok(unsafe { arch::call_resolver(resolver, self.loader.embedder) })
    }
}

impl Tables {
    /// Finds a definition, and makes `object` hold it if it is not sure to outlive `object` anyway.
    fn search(
        &self,
        object: &Object,
        among: Among,
        query: &Query<'_>,
    ) -> Result<Option<Definition>, OutOfMemory> {
        let links = object.links(self);
        if among != Among::Group && !object.is_resident() && !object.is_foundation() {
            // SAFETY: every object is in a `Shared`, and this one is borrowed from it.
            self.ensure_group(&unsafe { Shared::from_address(object.address()) })?;
        }
        let mut is_past = among != Among::Next;
        let mut visit = |definer: &Shared<Object>| {
            let is_itself = definer.address() == object.address();
            if among == Among::Next && is_itself {
                is_past = true;
            } else if let Some((_, symbol)) = is_past.then(|| definer.find(query)).flatten()
                // What is being unloaded can still see its fellows, and what is loading, its own group.
                && (links.withdrawn.get() || !definer.links(self).withdrawn.get())
                && (definer.stage() >= Stage::Committed || object.stage() < Stage::Committed)
            {
                return ControlFlow::Break((definer.clone(), symbol));
            }
            ControlFlow::Continue(())
        };
        let leaders = links.leaders.borrow();
        let outcome = match (among, leaders.first()) {
            (Among::Group, _) if !object.is_program => {
                links.group.borrow().iter().try_for_each(visit)
            }
            (Among::Next, Some(leader)) => {
                leader.links(self).group.borrow().iter().try_for_each(visit)
            }
            _ => Scope {
                leaders: &leaders,
                deep_bind: links.deep_bind.get(),
                ..Scope::global(&object.space)
            }
            .walk(self, &mut visit),
        };
        let Some(mut found) = outcome.break_value() else { return Ok(None) };
        let is_unique = found.1.binding() == Binding::Unique;
        if is_unique {
            found = object.space.unify(&query.name, (&found.0, found.1), self)?;
        }
        if is_unique || among == Among::Scope {
            object.hold(&found.0, self)?;
        }
        Ok(Some(found))
    }
}

impl Loader {
    /// `dlsym` with `RTLD_DEFAULT` or `RTLD_NEXT`, called from the code at `caller`.
    pub(crate) fn look_up_from(
        &'static self,
        caller: usize,
        among: Among,
        query: &Query<'_>,
    ) -> Result<usize, Error> {
        self.meet_host().about(b"")?;
        let tables = self.tables();
        let object = tables.known_object_at(caller).or_else(|| tables.program());
        drop(tables);
        let undefined = || {
            ErrorKind::UndefinedSymbol(SymbolName::new(
                query.name.as_bytes(),
                version_of(query.wanted),
            ))
        };
        object.ok_or_else(|| Error::new(b"", undefined()))?.look_up(among, query)
    }
}

/// Where the PLT leads, through [`arch::lazy_trampoline`], when a function that was undefined at load
/// time is first called. Returns the function, or ends the process.
pub(crate) extern "C" fn bind_at_first_call(object: &Object, relocation: usize) -> usize {
    let slot_and_query = || {
        let is_slot = |found: &underpin_elf::Relocation| found.kind == RelocationKind::JumpSlot;
        let missing = underpin_elf::Error::OutsideTable(Part::Relocations, relocation as u64);
        let found =
            object.dynamic.plt_relocations()?.nth(relocation).filter(is_slot).ok_or(missing)?;
        object.writable_segment(found.address, size_of::<usize>())?;
        let name = object.symbols.name(&object.symbols.get(found.symbol)?)?;
        Ok((
            found.address.in_memory(object.bias),
            Query::new(Name::new(name.to_bytes()), object.wanted(found.symbol)?),
        ))
    };
    let bind = || {
        let (slot, query) = slot_and_query().map_err(|cause: ErrorKind| object.error(cause))?;
        let function = object.look_up(Among::Scope, &query)?;
        // SAFETY: the slot was found aligned and outside RELRO when it was left for this call.
        // Others only read it whole, or write the same value.
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(slot)) }
            .store(function, Release);
        Ok(function)
    };
    bind().unwrap_or_else(|error: Error| object.loader.platform.abort(format_args!("{error}")))
}

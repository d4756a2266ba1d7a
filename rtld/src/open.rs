//! Opening a library: the steps, the options, and the handle that keeps it open.

use core::ffi::{CStr, c_void};
use core::fmt;
use core::mem::{self, ManuallyDrop};

use crate::error::{About, Error, ErrorKind};
use crate::initialise::initialise;
use crate::link::bind::Resolver;
use crate::link::dlsym::query;
use crate::link::relocate::{Binding, Unfinished, relocate};
use crate::map::source::{Candidate, Source};
use crate::map::{Load, Need};
use crate::search::Requester;
use crate::state::{Key, Loader, Namespace, Object, ObjectSet, Sought, Space, Stage, Tables};
use crate::support::{ByteString, List, LongLock, Shared};

/// How to open a library. The default is `RTLD_NOW | RTLD_LOCAL`, in the main namespace.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct OpenOptions<'a> {
    lazy: bool,
    global: bool,
    no_load: bool,
    no_delete: bool,
    deep_bind: bool,
    namespace: Option<&'a Namespace>,
    resolver: Option<&'a Resolver<'a>>,
    bytes: Option<&'a [u8]>,
    caller: usize,
}

impl<'a> OpenOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// `RTLD_LAZY`. Binding is still eager, but a function that nothing defines is not an error:
    /// it is looked up again when it is first called, and the process ends if that fails.
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// `RTLD_GLOBAL`: libraries opened later in this namespace can bind to its symbols.
    pub fn global(self, global: bool) -> Self {
        Self { global, ..self }
    }

    /// `RTLD_NOLOAD`: fail with [`ErrorKind::NotLoaded`] rather than load it.
    pub fn no_load(self, no_load: bool) -> Self {
        Self { no_load, ..self }
    }

    /// `RTLD_NODELETE`: never unload it.
    pub fn no_delete(self, no_delete: bool) -> Self {
        Self { no_delete, ..self }
    }

    /// `RTLD_DEEPBIND`: it and its dependencies come before the global scope.
    pub fn deep_bind(self, deep_bind: bool) -> Self {
        Self { deep_bind, ..self }
    }

    /// Opens it in `namespace`.
    pub fn namespace(self, namespace: &'a Namespace) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Lets `resolver` decide each import of each library that this call loads.
    pub fn resolver(self, resolver: &'a Resolver<'a>) -> Self {
        Self { resolver: Some(resolver), ..self }
    }

    /// Loads a new copy from `bytes`, which are not needed afterwards, rather than from a file. The
    /// name is what errors, `dladdr` and `$ORIGIN` take for its path.
    pub fn bytes(self, bytes: &'a [u8]) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// Searches as the object that holds `address` would, and by default in its namespace.
    /// Otherwise the program is taken to be the caller.
    pub fn caller(self, address: usize) -> Self {
        Self { caller: address, ..self }
    }

    pub(crate) fn has_bytes(&self) -> bool {
        self.bytes.is_some()
    }
}

impl fmt::Debug for OpenOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenOptions")
            .field("lazy", &self.lazy)
            .field("global", &self.global)
            .field("no_load", &self.no_load)
            .field("no_delete", &self.no_delete)
            .field("deep_bind", &self.deep_bind)
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

/// A library and its dependencies, mapped, checked and relocated as far as that runs none of them.
#[derive(Default)]
struct Prepared {
    /// The library first, then breadth first.
    group: ObjectSet,
    dependencies_first: List<Shared<Object>>,
}

impl Loader {
    /// Opens the library `name`. On failure nothing of it stays, and none of its initialisers ran.
    ///
    /// # Safety
    ///
    /// The library's code runs, now and when it is unloaded, and must be sound. Its files must not
    /// be written to while it is loaded. Addresses that a resolver supplies must suit their imports.
    pub unsafe fn open(
        &'static self,
        name: &[u8],
        options: OpenOptions<'_>,
    ) -> Result<Handle, Error> {
        if cfg!(feature = "fast-lookup")
            && let Some(handle) = self.open_again(name, &options)
        {
            return Ok(handle);
        }
        self.operate(|| {
            let (handle, prepared) = self.loading(name, &options, |load| {
                let (prepared, unfinished) = load.prepare(name, &options)?;
                // SAFETY: the caller trusts the libraries' code, and `prepare` has checked them all.
                unsafe {
                    unfinished.finish()?;
                    load.seal()?;
                }
                let (library, tables) = (&prepared.group[0], self.tables());
                if options.global {
                    let count = library.links(&tables).group.borrow().len();
                    load.space.promise_globals(count, &tables).about(name)?;
                }
                library.links(&tables).permanent.update(|permanent| permanent || options.no_delete);
                load.commit();
                // If a constructor throws, the library stays open for good: the exception may be of
                // one of its types.
                Ok((
                    ManuallyDrop::new(Handle::new(library, &tables)),
                    (prepared, load.space.clone()),
                ))
            })?;
            let (Prepared { group, dependencies_first }, space) = prepared;
            // SAFETY: as above.
            unsafe { initialise(&dependencies_first) };
            // Only now, so that nobody binds to a library whose constructors have not run.
            if options.global {
                let tables = self.tables();
                space.add_globals(&group[0].links(&tables).group.borrow(), &tables);
            }
            Ok(ManuallyDrop::into_inner(handle))
        })
    }

    /// Another handle for a library that is open, if that is all there is to do.
    #[inline]
    fn open_again(&'static self, name: &[u8], options: &OpenOptions<'_>) -> Option<Handle> {
        if self.startup().is_empty() || options.has_bytes() || name.contains(&b'$') {
            return None;
        }
        // The load lock, because the constructor of one of its dependencies may have opened it.
        let (_load, tables) = (self.lock(LongLock::Load), self.tables());
        let library = tables.space_for(options).ok()?.find(Key::Name(name), &tables)?;
        let links = library.links(&tables);
        let is_done = links.opens.get() != 0
            && library.stage() == Stage::Ready
            && !links.group.borrow().is_empty()
            && (links.global.get() || !options.global)
            && (links.permanent.get() || !options.no_delete)
            && !tables.collector.has_work();
        is_done.then(|| Handle::new(&library, &tables))
    }

    /// Does all that [`open`](Self::open) does before it runs the library's code, then undoes it.
    ///
    /// # Safety
    ///
    /// The files must not be written to meanwhile.
    pub unsafe fn verify(
        &'static self,
        name: &[u8],
        options: OpenOptions<'_>,
    ) -> Result<(), Error> {
        self.operate(|| self.loading(name, &options, |load| load.prepare(name, &options).map(drop)))
    }

    /// A handle for the program, through which the global scope is searched: `dlopen(NULL)`.
    pub fn program(&'static self) -> Result<Handle, Error> {
        self.meet_host().about(b"")?;
        let tables = self.tables();
        Ok(Handle::new(
            &tables.program().ok_or(ErrorKind::NotLoaded).about(b"the program")?,
            &tables,
        ))
    }

    /// Runs `steps` on a new load, which is undone unless they commit it.
    fn loading<T>(
        &'static self,
        name: &[u8],
        options: &OpenOptions<'_>,
        steps: impl FnOnce(&mut Load) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.meet_host().about(name)?;
        let space = self.tables().space_for(options);
        self.owning(Load::new(self, space.about(name)?), steps)
    }

    /// The object whose code is at `address`, or else the program.
    fn caller(&'static self, address: usize) -> Result<Option<Shared<Object>>, ErrorKind> {
        let known = self.tables().known_object_at(address);
        if let (None, Some(host), 1..) = (&known, self.host(), address)
            && let Some(library) = host.find(Sought::Address(address))?
        {
            return self.adopt(library).map(Some);
        }
        Ok(known.or_else(|| self.tables().program()))
    }
}

impl Tables {
    fn space_for(&self, options: &OpenOptions<'_>) -> Result<Shared<Space>, ErrorKind> {
        Ok(match (options.namespace, self.object_at(options.caller)) {
            (Some(namespace), _) if !core::ptr::eq(namespace.loader, self.loader) => {
                return Err(ErrorKind::InvalidArgument("the namespace belongs to another loader"));
            }
            (Some(namespace), _) => namespace.space.clone(),
            (None, Some(caller)) => caller.space.clone(),
            (None, None) => self.main_space()?.clone(),
        })
    }
}

impl Load {
    /// Searches, maps, and relocates as far as that runs none of the libraries' code.
    fn prepare(
        &mut self,
        name: &[u8],
        options: &OpenOptions<'_>,
    ) -> Result<(Prepared, Unfinished), Error> {
        let mut group = ObjectSet::default();
        group.add(&self.requested(name, options)?).about(name)?;
        // An earlier open has done all the rest, for the library and for its dependencies.
        if group[0].stage() == Stage::Ready
            && !group[0].links(&self.loader.tables()).group.borrow().is_empty()
        {
            return Ok((
                Prepared { group, dependencies_first: List::new() },
                Unfinished::default(),
            ));
        }
        self.dependencies(&mut group)?;
        if let Some(refuser) = self.mapped.iter().find(|object| object.flags.no_open) {
            return Err(refuser.error(ErrorKind::ForbidsOpening));
        }
        let OpenOptions { lazy, deep_bind, resolver, .. } = *options;
        let tables = self.loader.tables();
        tables.form_group(&group).about(name)?;
        self.mapped.iter().for_each(|object| object.links(&tables).deep_bind.set(deep_bind));
        let dependencies_first = group.dependencies_first(&tables).about(name)?;
        drop(tables);
        let lazy = lazy && !self.loader.habits().binds_now;
        let binding = Binding { lazy, deep_bind, resolver, known_local: self.loaded_by_host };
        self.loader.owning(Prepared { group, dependencies_first }, |it| {
            let unfinished = relocate(&it.group[0], &it.dependencies_first, binding)?;
            Ok((mem::take(it), unfinished))
        })
    }

    /// The library that the caller asked for.
    fn requested(
        &mut self,
        name: &[u8],
        options: &OpenOptions<'_>,
    ) -> Result<Shared<Object>, Error> {
        if name.is_empty() || name.contains(&0) {
            return Err(Error::new(
                name,
                ErrorKind::InvalidArgument("a library's name cannot be empty or hold a NUL"),
            ));
        }
        let (caller, anonymous) =
            (self.loader.caller(options.caller).about(name)?, Requester::ANONYMOUS);
        let requester = caller.as_ref().map_or(&anonymous, |caller| &caller.requester);
        let need = Need { name, requester, dependent: b"", may_load: !options.no_load };
        match options.bytes {
            None => self.satisfy(need),
            Some(_) if options.no_load => Err(Error::new(name, ErrorKind::NotLoaded)),
            Some(bytes) => {
                let candidate = Candidate::identify(Source::Bytes(bytes)).about(name)?;
                self.map_library(ByteString::new(name).about(name)?.as_c_str(), candidate, need)
                    .about(name)
            }
        }
    }

    /// Protects what was mapped, and shows it to threads, debuggers and the embedder.
    ///
    /// # Safety
    ///
    /// It is all fully relocated.
    pub(crate) unsafe fn seal(&self) -> Result<(), Error> {
        for object in self.mapped.iter().filter(|object| object.stage() < Stage::Committed) {
            // SAFETY: the caller vouches that relocation is over.
            unsafe { object.protect_relro().and_then(|()| object.guard_branches()) }
                .map_err(|cause| object.error(cause))?;
        }
        for object in &self.mapped {
            self.loader.tables().add_addresses(object).map_err(|cause| object.error(cause))?;
        }
        self.loader.list(&self.mapped);
        for object in &self.mapped {
            self.loader.embedder.loaded(object)?;
            object.links(&self.loader.tables()).announced.set(true);
        }
        Ok(())
    }
}

/// An open library. Dropping the last one unloads it, unless something else holds it.
pub struct Handle {
    pub(crate) object: ManuallyDrop<Shared<Object>>,
}

impl Handle {
    pub(crate) fn new(object: &Shared<Object>, tables: &Tables) -> Self {
        tables.collector.count_up(&object.links(tables).opens);
        Self { object: ManuallyDrop::new(object.clone()) }
    }

    /// The library itself.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The address of a symbol of the library or of its dependencies, in the default version or the
    /// one given. For a thread-local variable it is the calling thread's.
    #[inline]
    pub fn symbol(&self, name: &[u8], version: Option<&CStr>) -> Result<*mut c_void, Error> {
        // SAFETY: this handle is open.
        unsafe { self.object.exported(&query(name, version)) }
            .map(core::ptr::with_exposed_provenance_mut)
    }

    /// The path that it was loaded from.
    pub fn path(&self) -> &CStr {
        self.object.path()
    }

    /// Turns it into the pointer that `dlopen` would return, for `dlclose` to close.
    pub fn into_raw(self) -> *mut c_void {
        let mut handle = ManuallyDrop::new(self);
        // SAFETY: the field is moved out once, and the handle's own `Drop` never runs. The count
        // of opens that stays behind keeps the object in the loader's tables.
        let object = unsafe { ManuallyDrop::take(&mut handle.object) };
        core::ptr::with_exposed_provenance_mut(object.address())
    }

    /// Takes back a pointer from [`into_raw`](Self::into_raw) or from our `dlopen`. `None` if it is
    /// not an open handle of `loader`.
    ///
    /// # Safety
    ///
    /// If it is one, the caller owns one of the opens, and gives that up.
    pub unsafe fn from_raw(loader: &'static Loader, raw: *mut c_void) -> Option<Self> {
        let tables = loader.tables();
        let object = tables
            .object_by_handle(raw.addr())
            .filter(|object| object.links(&tables).opens.get() != 0)?;
        Some(Self { object: ManuallyDrop::new(object) })
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self::new(&self.object, &self.object.loader.tables())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let object = unsafe { ManuallyDrop::take(&mut self.object) };
        if cfg!(feature = "fast-lookup") {
            // A thread sanitiser learns from the load lock that this thread is done with the library.
            let (_load, tables) = (object.loader.lock(LongLock::Load), object.loader.tables());
            let opens = &object.links(&tables).opens;
            if opens.get() > 1 && !tables.collector.has_work() {
                opens.update(|count| count - 1);
                return drop(object);
            }
        }
        // The closure drops this pointer. One that outlived the lock would let the next open begin
        // while the library still had its memory and its part of the TLS reserve.
        object.loader.operate(move || {
            let object = object;
            let tables = object.loader.tables();
            tables.collector.count_down(&object.links(&tables).opens, &object, &tables);
        });
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({})", self.object())
    }
}

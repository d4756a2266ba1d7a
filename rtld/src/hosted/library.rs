//! The hosted loader for Rust programs, in the manner of `libloading`.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ops::Deref;
use core::{fmt, ptr};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::close::reasons::Closed;
use crate::error::Error;
use crate::hosted::loader;
use crate::open::{Handle, OpenOptions};

/// An open shared library. Dropping the last one unloads it.
///
/// ```
/// use underpin_rtld::{Library, Symbol};
///
/// // SAFETY: libstdc++ is sound, and the type is that of the function.
/// unsafe {
///     let library = Library::new("libstdc++.so.6")?;
///     let in_flight: Symbol<extern "C" fn() -> i32> = library.get("_ZSt19uncaught_exceptionsv")?;
///     assert_eq!(in_flight(), 0);
/// }
/// # Ok::<(), underpin_rtld::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Library(Handle);

impl Library {
    /// Opens the library at a path, or searches for one by a name with no slash. Every symbol that it
    /// imports must be defined, and its own are not made global.
    ///
    /// # Safety
    ///
    /// A library is trusted code: its constructors run now and its destructors when it is unloaded,
    /// and they must be sound. Its files must not be written to while it is loaded.
    pub unsafe fn new(name: impl AsRef<OsStr>) -> Result<Self, Error> {
        // SAFETY: the caller upholds the same contract.
        unsafe { Self::open(name, OpenOptions::new()) }
    }

    /// Opens a library with `options`.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new). Addresses that a resolver supplies must suit their imports.
    pub unsafe fn open(name: impl AsRef<OsStr>, options: OpenOptions<'_>) -> Result<Self, Error> {
        // SAFETY: the caller upholds the same contract.
        unsafe { loader().open(name.as_ref().as_bytes(), options) }.map(Self)
    }

    /// Loads a new copy of a library from its `bytes`, and calls it `name`.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    pub unsafe fn from_bytes(name: impl AsRef<OsStr>, bytes: &[u8]) -> Result<Self, Error> {
        // SAFETY: the caller upholds the same contract.
        unsafe { Self::open(name, OpenOptions::new().bytes(bytes)) }
    }

    /// Says whether a library would open, without running any of its code or keeping it loaded.
    /// Only the system's own parts of glibc that it needs, such as libm, are really loaded, by glibc.
    ///
    /// # Safety
    ///
    /// Its files must not be written to meanwhile.
    pub unsafe fn verify(name: impl AsRef<OsStr>, options: OpenOptions<'_>) -> Result<(), Error> {
        // SAFETY: the caller upholds the same contract.
        unsafe { loader().verify(name.as_ref().as_bytes(), options) }
    }

    /// The program itself, through which every global symbol is found.
    pub fn this() -> Result<Self, Error> {
        loader().program().map(Self)
    }

    /// Finds a function or a variable in the library or its dependencies. The name may end in a NUL.
    ///
    /// # Safety
    ///
    /// `T` is the symbol's function pointer type, or a pointer to its variable's type. A function that
    /// may throw is `extern "C-unwind"`. A copy of the `T` must not be used once the library is closed.
    /// What is found through [`this`](Self::this) must not be used once its own library is.
    #[inline]
    pub unsafe fn get<T>(&self, name: impl AsRef<[u8]>) -> Result<Symbol<'_, T>, Error> {
        self.symbol(name.as_ref(), None)
    }

    /// Finds one version of a symbol.
    ///
    /// # Safety
    ///
    /// As for [`get`](Self::get).
    pub unsafe fn get_versioned<T>(
        &self,
        name: impl AsRef<[u8]>,
        version: &CStr,
    ) -> Result<Symbol<'_, T>, Error> {
        self.symbol(name.as_ref(), Some(version))
    }

    #[inline]
    fn symbol<T>(&self, name: &[u8], version: Option<&CStr>) -> Result<Symbol<'_, T>, Error> {
        const {
            assert!(size_of::<T>() == size_of::<*mut c_void>(), "a symbol's type must be a pointer")
        };
        let address = self.0.symbol(name.strip_suffix(b"\0").unwrap_or(name), version)?;
        Ok(Symbol { address, library: PhantomData })
    }

    /// The path that it was loaded from.
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.0.path().to_bytes()).as_ref()
    }

    /// Closes it, and says whether that unloaded it, or why not.
    pub fn close(self) -> Closed {
        self.0.close()
    }

    /// Closes it for a reload. If nothing else uses the library, this first runs the calling thread's
    /// `thread_local` and pthread key destructors for it, and for the dependencies that go with it.
    /// After [`close`](Self::close) it would stay until the thread had ended.
    pub fn unload(self) -> Closed {
        crate::hosted::unload(self.0)
    }

    /// The handle beneath it, which can also be given to C.
    pub fn into_handle(self) -> Handle {
        self.0
    }
}

impl From<Handle> for Library {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

/// A function or a variable of a [`Library`], which it cannot outlive.
///
/// ```compile_fail,E0505
/// let library = underpin_rtld::Library::this().unwrap();
/// let getpid = unsafe { library.get::<extern "C" fn() -> i32>("getpid") }.unwrap();
/// drop(library);
/// getpid();
/// ```
pub struct Symbol<'library, T> {
    address: *mut c_void,
    library: PhantomData<(&'library Library, *const T)>,
}

// SAFETY: it is a `T`, with a borrow of a library that any thread may use.
unsafe impl<T: Send> Send for Symbol<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Symbol<'_, T> {}

impl<T> Symbol<'_, T> {
    /// Its address.
    pub fn as_ptr(&self) -> *mut c_void {
        self.address
    }
}

impl<T> Deref for Symbol<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the caller of `get` said that the address is a `T`, which has a pointer's size.
        unsafe { &*ptr::from_ref(&self.address).cast() }
    }
}

impl<T> Clone for Symbol<'_, T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T> fmt::Debug for Symbol<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Symbol({:p})", self.address)
    }
}

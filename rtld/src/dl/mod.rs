//! The C functions of `<dlfcn.h>` and `<link.h>`, with glibc's types and constants. For another
//! system's, see [`Constants`].
//!
//! They act on the loader given to [`install`], or else on the hosted one. Loaded code is bound to
//! them by [`Embedder::substitute`](crate::Embedder::substitute), and an interpreter or a libc may
//! export them. Those that depend on their caller have a second form that takes its address.

mod constants;
mod error;
mod from_host;
mod handles;
mod info;
mod objects;

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use underpin_tls::Destructor;

pub use self::constants::Constants;
pub use self::error::dlerror;
pub use self::handles::{
    LM_ID_BASE, LM_ID_NEWLM, RTLD_DEEPBIND, RTLD_DEFAULT, RTLD_GLOBAL, RTLD_LAZY, RTLD_NEXT,
    RTLD_NODELETE, RTLD_NOLOAD, RTLD_NOW, dlclose, dlmopen, dlmopen_from, dlopen, dlopen_from,
    dlsym, dlsym_from, dlvsym, dlvsym_from,
};
pub use self::info::dlinfo;
#[cfg(feature = "hosted")]
pub(crate) use self::objects::iterate;
pub use self::objects::{dl_find_object, dl_iterate_phdr, dladdr, dladdr1};
#[doc(hidden)]
pub use self::{error::report, handles::open_with};
pub use crate::state::ErrorSlot;
pub use crate::state::{AddressInfo, FoundObject, PhdrInfo};
use crate::state::{Loader, Pin};

static INSTALLED: AtomicPtr<Loader> = AtomicPtr::new(ptr::null_mut());

/// Makes `loader` the one that these functions act on.
///
/// # Safety
///
/// Code that another loader has loaded must not be bound to these functions: they would no longer
/// find it, or keep it loaded.
pub unsafe fn install(loader: &'static Loader) {
    INSTALLED.store(ptr::from_ref(loader).cast_mut(), Release);
}

#[inline]
fn loader() -> &'static Loader {
    #[cfg(feature = "hosted")]
    let default = crate::hosted::loader;
    #[cfg(not(feature = "hosted"))]
    let default = || panic!("a dl function was called before dl::install");
    // SAFETY: the pointer is null, or came from a `&'static Loader`.
    unsafe { INSTALLED.load(Acquire).as_ref() }.unwrap_or_else(default)
}

/// The address of the function that C calls `name`, if it is one of these.
pub fn symbol(name: &[u8]) -> Option<usize> {
    let function = match name {
        b"dlopen" => dlopen as *const (),
        b"dlmopen" => dlmopen as *const (),
        b"dlsym" => dlsym as *const (),
        b"dlvsym" => dlvsym as *const (),
        b"dlclose" => dlclose as *const (),
        b"dlerror" => dlerror as *const (),
        b"dlinfo" => dlinfo as *const (),
        b"dladdr" => dladdr as *const (),
        b"dladdr1" => dladdr1 as *const (),
        b"dl_iterate_phdr" => dl_iterate_phdr as *const (),
        b"_dl_find_object" => dl_find_object as *const (),
        // libstdc++ defines the first, and would pass it to a C library that knows none of our objects.
        b"__cxa_thread_atexit" | b"__cxa_thread_atexit_impl" => cxa_thread_atexit as *const (),
        _ => return None,
    };
    Some(function.expose_provenance())
}

/// `__cxa_thread_atexit`: has `destructor` called with `object` when this thread exits, and keeps the
/// library that holds `library` loaded until then.
///
/// # Safety
///
/// That call must be sound.
pub unsafe extern "C" fn cxa_thread_atexit(
    destructor: Destructor,
    object: *mut c_void,
    library: *const c_void,
) -> c_int {
    struct UntilItRan(Option<Pin>);
    impl Drop for UntilItRan {
        fn drop(&mut self) {
            if let Some(pin) = self.0.take() {
                loader().embedder.thread_destructor_ran(pin);
            }
        }
    }
    let loader = loader();
    let (tls, place) = (loader.embedder.tls(), loader.locate(library.addr()));
    let place = place.or_else(|| loader.locate(destructor as usize));
    let owner = place.map_or(0, |place| place.link_map);
    // An older destructor of the same library runs after this one, so its pin serves for both.
    let pin =
        place.filter(|_| tls.newest_owner() != Some(owner)).and_then(|it| loader.pin(it.start));
    // SAFETY: the caller vouches for the call, and a pin keeps its code in place.
    match unsafe { tls.at_thread_exit_for(owner, destructor, object, UntilItRan(pin)) } {
        Ok(()) => 0,
        Err(_) => -1,
    }
}

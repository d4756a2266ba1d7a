//! The `dl` functions for a system whose `<dlfcn.h>` is not glibc's.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use super::handles::{self, c_string};
use super::{loader, report};
use crate::error::{Error, ErrorKind, SymbolName};
use crate::link::dlsym::query;

/// The values in a system's `<dlfcn.h>`, for [`interpreter!`](crate::interpreter). To describe another
/// system, change the fields of one of these constants. A flag that the system lacks is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Constants {
    /// `RTLD_LAZY`.
    pub lazy: c_int,
    /// `RTLD_NOW`.
    pub now: c_int,
    /// `RTLD_GLOBAL`.
    pub global: c_int,
    /// `RTLD_NOLOAD`.
    pub no_load: c_int,
    /// `RTLD_NODELETE`.
    pub no_delete: c_int,
    /// `RTLD_DEEPBIND`.
    pub deep_bind: c_int,
    /// Further bits that `dlopen` accepts, and that change nothing. Any other is an error.
    pub ignored: c_int,
    /// Whether an open with neither `RTLD_LAZY` nor `RTLD_NOW` is lazy. `None` makes it an error.
    pub lazy_by_default: Option<bool>,
    /// Whether `dlclose` may unload a library.
    pub unloads: bool,
    /// `RTLD_DEFAULT`, as a number.
    pub default: isize,
    /// `RTLD_NEXT`.
    pub next: isize,
    /// `RTLD_SELF`: the calling object, and then those of `RTLD_NEXT`.
    pub caller_and_next: Option<isize>,
    /// The handle that stands for the calling object alone.
    pub caller_alone: Option<isize>,
}

impl Constants {
    /// glibc's, which are the default, and those of `underpin_libc.h`.
    pub const GLIBC: Self = Self {
        lazy: handles::RTLD_LAZY,
        now: handles::RTLD_NOW,
        global: handles::RTLD_GLOBAL,
        no_load: handles::RTLD_NOLOAD,
        no_delete: handles::RTLD_NODELETE,
        deep_bind: handles::RTLD_DEEPBIND,
        ignored: 0,
        lazy_by_default: None,
        unloads: true,
        default: 0,
        next: -1,
        caller_and_next: None,
        caller_alone: None,
    };

    /// FreeBSD's. `RTLD_TRACE` is an error.
    pub const FREEBSD: Self = Self {
        no_load: 0x2000,
        deep_bind: 0x4000,
        lazy_by_default: Some(true),
        default: -2,
        caller_and_next: Some(-3),
        caller_alone: Some(0),
        ..Self::GLIBC
    };

    /// musl's. It never unloads, and its programs count on that: a plugin may call `atexit`.
    pub const MUSL: Self = Self {
        deep_bind: 0,
        ignored: !0,
        lazy_by_default: Some(false),
        unloads: false,
        ..Self::GLIBC
    };

    /// Turns this system's flags for `dlopen` into those that [`dlopen`](super::dlopen) takes. Flags
    /// that are in error give some that it refuses.
    #[inline]
    pub fn flags(&self, given: c_int) -> c_int {
        let (mut known, mut flags) = (self.ignored, 0);
        let glibc = Self::GLIBC.each_flag();
        for (here, there) in self.each_flag().into_iter().zip(glibc) {
            known |= here;
            flags |= if given & here != 0 { there } else { 0 };
        }
        if given & !known != 0 {
            return 0;
        }
        if let Some(lazy) = self.lazy_by_default.filter(|_| given & (self.lazy | self.now) == 0) {
            flags |= if lazy { handles::RTLD_LAZY } else { handles::RTLD_NOW };
        }
        if self.unloads { flags } else { flags | handles::RTLD_NODELETE }
    }

    #[inline]
    fn each_flag(&self) -> [c_int; 6] {
        [self.lazy, self.now, self.global, self.no_load, self.no_delete, self.deep_bind]
    }

    /// [`dlvsym_from`](super::dlvsym_from) with this system's special handles. With a null `version`
    /// it is `dlsym`.
    ///
    /// # Safety
    ///
    /// `handle` is an open handle or a special one. `name` and `version` are null or C strings.
    #[inline]
    pub unsafe fn symbol(
        &self,
        handle: *mut c_void,
        name: *const c_char,
        version: *const c_char,
        caller: *const c_void,
    ) -> *mut c_void {
        let number = handle.addr().cast_signed();
        let is_alone = Some(number) == self.caller_alone;
        let handle = if is_alone || Some(number) == self.caller_and_next {
            // SAFETY: the caller vouches for the strings.
            let own = unsafe { own_symbol(name, version, caller) };
            let is_undefined =
                |error: &Error| matches!(error.kind(), ErrorKind::UndefinedSymbol(_));
            if is_alone || !own.as_ref().is_err_and(is_undefined) {
                return ptr::with_exposed_provenance_mut(report(own).unwrap_or(0));
            }
            handles::RTLD_NEXT
        } else if number == self.default {
            handles::RTLD_DEFAULT
        } else if number == self.next {
            handles::RTLD_NEXT
        } else {
            handle
        };
        // SAFETY: the caller upholds the same contract.
        unsafe { handles::dlvsym_from(handle, name, version, caller) }
    }
}

/// A symbol that the object at `caller` itself defines.
///
/// # Safety
///
/// `name` and `version` are null or C strings.
unsafe fn own_symbol(
    name: *const c_char,
    version: *const c_char,
    caller: *const c_void,
) -> Result<usize, Error> {
    // SAFETY: the caller vouches for the strings.
    let (name, version) = unsafe { (c_string(name).unwrap_or_default(), c_string(version)) };
    let mut query = query(name.to_bytes(), version);
    query.plt_entries = false;
    let object = loader().tables().object_at(caller.addr());
    let unknown = || Error::new(b"", ErrorKind::InvalidArgument("the caller is in no object"));
    let object = object.ok_or_else(unknown)?;
    let value = match object.find(&query) {
        Some((_, symbol)) => object.value_of(&symbol),
        None => Err(ErrorKind::UndefinedSymbol(SymbolName::new(name.to_bytes(), version))),
    };
    value.map_err(|cause| object.error(cause))
}

#[cfg(test)]
mod tests {
    use super::handles::*;
    use super::*;

    #[test]
    fn flags_keep_their_meaning() {
        let all = RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD | RTLD_NODELETE | RTLD_DEEPBIND;
        assert_eq!(Constants::GLIBC.flags(all), all);
        assert_eq!(Constants::GLIBC.flags(RTLD_GLOBAL), RTLD_GLOBAL);
        assert_eq!(Constants::FREEBSD.flags(0x7102), all);
        assert_eq!(Constants::FREEBSD.flags(0), RTLD_LAZY);
        assert_eq!(Constants::FREEBSD.flags(RTLD_NOW | RTLD_NOLOAD), 0);
        assert_eq!(Constants::MUSL.flags(RTLD_DEEPBIND), RTLD_NOW | RTLD_NODELETE);
    }
}

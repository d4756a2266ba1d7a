//! `dlinfo`.

use core::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use core::ptr::{self, NonNull};

use super::handles::BAD_HANDLE;
use super::{loader, report};
use crate::error::{About, ErrorKind};
use crate::search::{self, Files, Reason};
use crate::state::Object;

const RTLD_DI_LMID: c_int = 1;
const RTLD_DI_LINKMAP: c_int = 2;
const RTLD_DI_SERINFO: c_int = 4;
const RTLD_DI_SERINFOSIZE: c_int = 5;
const RTLD_DI_ORIGIN: c_int = 6;
const RTLD_DI_TLS_MODID: c_int = 9;
const RTLD_DI_TLS_DATA: c_int = 10;
const RTLD_DI_PHDR: c_int = 11;

/// Answers one of glibc's `RTLD_DI_*` requests about an open library. Returns -1 on failure.
///
/// # Safety
///
/// `answer` points to what `dlinfo(3)` says for that request.
pub unsafe extern "C" fn dlinfo(handle: *mut c_void, request: c_int, answer: *mut c_void) -> c_int {
    let loader = loader();
    let object = loader.tables().object_by_handle(handle.addr());
    // SAFETY: the caller vouches for `answer`.
    let ask_host = |handle| unsafe { loader.host()?.handle_info(handle, request, answer) };
    let outcome = match &object {
        Some(object) if object.is_hosts() => loader
            .host()
            .and_then(|host| host.handle_of(object.link_map.dynamic))
            .and_then(ask_host),
        // SAFETY: as above.
        Some(object) => Some(unsafe { describe(object, request, answer) }),
        None => ask_host(handle),
    };
    let path = object.as_ref().map_or(c"", |object| object.path());
    report(outcome.unwrap_or(Err(BAD_HANDLE)).about(path.to_bytes())).unwrap_or(-1)
}

/// # Safety
///
/// As for [`dlinfo`].
unsafe fn describe(
    object: &Object,
    request: c_int,
    answer: *mut c_void,
) -> Result<c_int, ErrorKind> {
    // SAFETY: each arm writes what its request says that `answer` has room for.
    unsafe {
        match request {
            RTLD_DI_LMID => answer.cast::<c_long>().write(object.space.id as c_long),
            RTLD_DI_LINKMAP => answer.cast::<usize>().write(object.address()),
            RTLD_DI_ORIGIN => match object.requester.origin() {
                b"" if object.is_program => {
                    write_string(answer.cast(), object.loader.embedder.program_origin())
                }
                origin => write_string(answer.cast(), origin),
            },
            RTLD_DI_TLS_MODID => answer
                .cast::<usize>()
                .write(object.tls_module()?.map_or(0, |module| module.id().get())),
            RTLD_DI_TLS_DATA => {
                answer
                    .cast::<Option<NonNull<u8>>>()
                    .write(object.tls_module()?.and_then(|module| module.existing_block()));
            }
            RTLD_DI_PHDR => {
                answer.cast::<*const u8>().write(object.program_headers().as_bytes().as_ptr());
                return Ok(object.program_headers().len() as c_int);
            }
            RTLD_DI_SERINFOSIZE | RTLD_DI_SERINFO => {
                search_path(object, answer.cast(), request == RTLD_DI_SERINFO)?
            }
            _ => return Err(ErrorKind::InvalidArgument("unknown dlinfo request")),
        }
    }
    Ok(0)
}

/// `Dl_serinfo`. The directories' names follow the array.
#[repr(C)]
struct SearchInfo {
    size: usize,
    count: c_uint,
    directories: [SearchDirectory; 0],
}

/// `Dl_serpath`.
#[repr(C)]
struct SearchDirectory {
    name: *mut c_char,
    flags: c_uint,
}

/// Measures the list of directories that `object` searches, or with `fill` also writes it.
///
/// # Safety
///
/// `info` is writable; with `fill`, for as many bytes as its `size` says.
unsafe fn search_path(object: &Object, info: *mut SearchInfo, fill: bool) -> Result<(), ErrorKind> {
    let (mut count, mut text) = (0, 0);
    for_each_directory(object, &mut |directory| {
        (count, text) = (count + 1, text + directory.len() + 1)
    })?;
    let names_at = size_of::<SearchInfo>() + count * size_of::<SearchDirectory>();
    // SAFETY: the caller vouches for the header, and for `size` bytes, which is checked to be enough.
    unsafe {
        if fill && (*info).size < names_at + text {
            return Err(ErrorKind::InvalidArgument("the Dl_serinfo is too small"));
        }
        ((*info).size, (*info).count) = (names_at + text, count as c_uint);
        let (mut entry, mut name) =
            (info.add(1).cast::<SearchDirectory>(), info.cast::<c_char>().wrapping_add(names_at));
        for_each_directory(object, &mut |directory| {
            if fill && count != 0 && directory.len() < text {
                entry.write(SearchDirectory { name, flags: 0 });
                write_string(name, directory);
                (entry, name) = (entry.add(1), name.add(directory.len() + 1));
                (count, text) = (count - 1, text - directory.len() - 1);
            }
        })
    }
}

/// Searches for the empty name, whose candidates are the directories themselves.
fn for_each_directory(object: &Object, visit: &mut dyn FnMut(&[u8])) -> Result<(), ErrorKind> {
    struct Visitor<'a>(&'a mut dyn FnMut(&[u8]));
    impl Files for Visitor<'_> {
        type Found = ();

        fn try_file(&mut self, path: &CStr, _: Reason) -> Option<()> {
            self.0(crate::support::directory(path.to_bytes()));
            None
        }
    }
    search::find(
        &object.loader.embedder.search_settings(),
        &object.requester,
        b"",
        &mut Visitor(visit),
    )?;
    Ok(())
}

/// # Safety
///
/// `place` has room for `text` and a NUL.
unsafe fn write_string(place: *mut c_char, text: &[u8]) {
    // SAFETY: the caller vouches for the room.
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr().cast(), place, text.len());
        place.add(text.len()).write(0);
    }
}

//! Where the program and the interpreter are, which decides `$ORIGIN` and the default unwinder.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

pub use underpin_rtld::__private::{directory, file_name};
use underpin_rtld::Platform;

use crate::linux::{self, LINUX, PAGE};

/// `path` up to and including its last slash.
fn folder(path: &[u8]) -> &[u8] {
    &path[..path.len() - file_name(path).len()]
}

/// `path`, made to survive a change of the working directory.
pub fn absolute(path: &[u8]) -> Vec<u8> {
    if !path.starts_with(b"/") {
        let mut buffer = [0; PAGE];
        if let Some(length) = LINUX.current_directory(&mut buffer) {
            return [&buffer[..length], b"/", path].concat();
        }
    }
    path.to_vec()
}

/// Follows an absolute `path` for as long as it is a symbolic link. Links among its directories need no
/// following: the kernel does that when a path made from the result is opened.
pub fn real(path: &[u8]) -> Vec<u8> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_vec();
    for _ in 0..MOST_LINKS {
        let link = CString::new(&*path).ok().and_then(|path| linux::read_link(&path));
        path = match link {
            Some(target) if target.starts_with(b"/") => target,
            Some(target) => [folder(&path), &target].concat(),
            None => break,
        };
    }
    path
}

/// The file called `name` in the same directory as `path`, if it can be read.
pub fn beside(path: &[u8], name: &CStr) -> Option<CString> {
    let sibling = CString::new([folder(path), name.to_bytes()].concat()).ok()?;
    LINUX.close(LINUX.open(&sibling).ok()?);
    Some(sibling)
}

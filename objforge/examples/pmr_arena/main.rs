//! A Rust stack arena serves a `std::pmr::vector`, and throws its own `std::bad_alloc` when full.
//!
//! A real project would compile `vector.cc` in its build script. This does so when it runs, so that
//! the crate needs no C++ compiler to build.

use std::alloc::Layout;
use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use underpin_objforge::Arena;
use underpin_objforge::cxx::{self, Object, Ref};

#[link(name = "stdc++")]
unsafe extern "C" {}

#[cxx::interface("std::pmr::memory_resource", extern)]
trait MemoryResource {
    fn drop(&mut self);
    fn do_allocate(&self, bytes: usize, alignment: usize) -> *mut u8;
    fn do_deallocate(&self, memory: *mut u8, bytes: usize, alignment: usize);
    #[cxx(noexcept)]
    fn do_is_equal(&self, other: Ref<'_, dyn MemoryResource>) -> bool;
}

#[cxx::interface("std::exception", extern)]
trait Exception {
    fn drop(&mut self);
    #[cxx(noexcept)]
    fn what(&self) -> *const c_char;
}

#[cxx::interface("std::bad_alloc", extern)]
trait BadAlloc: Exception {}

#[cxx::class("ArenaFull": BadAlloc)]
struct ArenaFull(CString);

impl BadAlloc for ArenaFull {}

impl Exception for ArenaFull {
    fn what(&self) -> *const c_char {
        self.0.as_ptr()
    }
}

#[cxx::class("StackArena": MemoryResource)]
struct StackArena<'a>(Arena<'a>);

impl MemoryResource for StackArena<'_> {
    fn do_allocate(&self, bytes: usize, alignment: usize) -> *mut u8 {
        let message = match Layout::from_size_align(bytes, alignment).map(|it| self.0.allocate(it))
        {
            Ok(Ok(memory)) => return memory.as_ptr(),
            Ok(Err(full)) => full.to_string(),
            Err(impossible) => impossible.to_string(),
        };
        // SAFETY: only C++ calls this, and it expects the exception.
        unsafe { cxx::throw(ArenaFull(CString::new(message).unwrap_or_default())) }
    }

    fn do_deallocate(&self, _: *mut u8, _: usize, _: usize) {}

    fn do_is_equal(&self, other: Ref<'_, dyn MemoryResource>) -> bool {
        Ref::holds(other, self)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let fill = compile_and_load()?;
    let mut bytes = [MaybeUninit::uninit(); 1000];
    let arena = Object::new(StackArena(Arena::new(&mut bytes)));
    fill(arena.base());
    Ok(())
}

type Fill = extern "C" fn(Ref<'_, dyn MemoryResource>);

fn compile_and_load() -> Result<Fill, Box<dyn Error>> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pmr_arena/vector.cc");
    let library = std::env::current_exe()?.with_extension("so");
    let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-std=c++17", "-O2", "-fPIC", "-shared", source, "-o"]).arg(&library);
    if !compiler.status().map_err(|error| format!("{compiler:?}: {error}"))?.success() {
        return Err(format!("{compiler:?} failed").into());
    }
    let library = CString::new(library.as_os_str().as_bytes())?;
    // SAFETY: the library is the one just built, and `fill` has this signature.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let fill = if handle.is_null() { handle } else { libc::dlsym(handle, c"fill".as_ptr()) };
        if fill.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
        Ok(mem::transmute::<*mut c_void, Fill>(fill))
    }
}

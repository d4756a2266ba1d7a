//! Loads zlib from bytes in memory, and counts its allocations by replacing its `malloc`.
//!
//! `cargo run --example resolver`

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use underpin_rtld::{Import, Library, Namespace, OpenOptions, Resolution};

type Compress = unsafe extern "C" fn(*mut u8, &mut c_ulong, *const u8, c_ulong) -> c_int;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn counting_malloc(size: usize) -> *mut c_void {
    unsafe extern "C" {
        safe fn malloc(size: usize) -> *mut c_void;
    }
    ALLOCATED.fetch_add(size, Relaxed);
    malloc(size)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: zlib is sound.
    let bytes = std::fs::read(unsafe { Library::new("libz.so.1") }?.path())?;
    let resolver = |import: &Import<'_>| match import.name.to_bytes() {
        b"malloc" => Resolution::Address(counting_malloc as *const c_void),
        _ => Resolution::Default,
    };
    let namespace = Namespace::new()?;
    let options = OpenOptions::new().bytes(&bytes).resolver(&resolver).namespace(&namespace);

    let (input, mut output, mut length) = ([b'z'; 1000], [0; 100], 100);
    // SAFETY: the replacement and `Compress` have the C functions' types, and the lengths are right.
    let status = unsafe {
        let zlib = Library::open("zlib in memory", options)?;
        zlib.get::<Compress>("compress")?(output.as_mut_ptr(), &mut length, input.as_ptr(), 1000)
    };
    assert_eq!(status, 0);
    println!("1000 bytes became {length}, and zlib allocated {}", ALLOCATED.load(Relaxed));
    Ok(())
}

//! Emulated thread-local storage, for code that was compiled without the native kind.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::per_thread::PerThread;

/// How the compiler describes a variable.
#[repr(C)]
struct Variable {
    size: usize,
    alignment: usize,
    /// Its place in each thread's table. Zero until some thread uses it.
    index: AtomicUsize,
    /// Its first value, or null for zeros.
    template: *const u8,
}

/// A thread's table is an array from `malloc`. The first word is its length, and each of the others
/// is the address of a variable or zero.
static TABLE: PerThread = PerThread::new(free_table);

unsafe extern "C" fn free_table(table: *mut c_void) {
    let table = table.cast::<*mut c_void>();
    // SAFETY: the table and its variables are from `malloc`, and their thread is ending.
    unsafe {
        (1..table.read().addr()).for_each(|index| libc::free(*table.add(index)));
        libc::free(table.cast());
    }
}

/// # Safety
///
/// The variable is as the compiler describes one.
#[cold]
unsafe fn make(variable: &Variable) -> *mut c_void {
    static LAST_INDEX: AtomicUsize = AtomicUsize::new(0);
    // Of two threads that race here, one only wastes an index.
    if variable.index.load(Relaxed) == 0 {
        let index = LAST_INDEX.fetch_add(1, Relaxed) + 1;
        _ = variable.index.compare_exchange(0, index, Relaxed, Relaxed);
    }
    let (index, mut table) = (variable.index.load(Relaxed), TABLE.get::<*mut c_void>());
    // SAFETY: the table is this thread's, and is made longer than the index. The caller vouches for
    // the template.
    unsafe {
        let len = if table.is_null() { 0 } else { table.read().addr() };
        if index >= len {
            let longer = 2 * index + 16;
            table = libc::realloc(table.cast(), longer * size_of::<usize>()).cast();
            assert!(!table.is_null(), "out of memory");
            table.add(len).write_bytes(0, longer - len);
            table.write(ptr::without_provenance_mut(longer));
            TABLE.set(table);
        }
        let place = table.add(index);
        if place.read().is_null() {
            let (size, alignment) = (variable.size, variable.alignment.max(size_of::<usize>()));
            assert!(libc::posix_memalign(place, alignment, size.max(1)) == 0, "out of memory");
            match variable.template.is_null() {
                true => place.read().write_bytes(0, size),
                false => place.read().copy_from_nonoverlapping(variable.template.cast(), size),
            }
        }
        *place
    }
}

helpers! {
    "GCC_4.3.0";
    fn __emutls_get_address(variable: &Variable) -> *mut c_void {
        let (index, table) = (variable.index.load(Relaxed), TABLE.get::<*mut c_void>());
        let has_place = !table.is_null() && (1..table.read().addr()).contains(&index);
        if has_place && !table.add(index).read().is_null() { *table.add(index) } else { make(variable) }
    }
    // Each file that has a tentative definition calls it, and the largest definition wins.
    fn __emutls_register_common(
        variable: &mut Variable, size: usize, alignment: usize, template: *const u8
    ) {
        if size > variable.size {
            (variable.size, variable.template) = (size, ptr::null());
        }
        variable.alignment = variable.alignment.max(alignment);
        if size == variable.size && !template.is_null() {
            variable.template = template;
        }
    }
}

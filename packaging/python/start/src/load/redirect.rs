//! Taking the place of a libgcc that has to stay loaded, before anything has used its unwinder.
//! Python 3.15 and later start with one, to register the code that they generate.
//!
//! Its symbol table is changed to lead to our functions, so that every later binding and `dlsym`
//! gets ours, and the few words that are bound already are changed too. Its arithmetic stays.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use core::ptr;

use underpin_elf::{Segment, SegmentKind, Vaddr};

use super::LIBGCC;
use super::module::Module;

const PYTHON_MAIN: &[u8] = b"Py_BytesMain";

fn is_unwinding(name: &CStr) -> bool {
    ["_Unwind_", "__register_frame", "__deregister_frame", "__frame_state_for", "__gcc_personality"]
        .iter()
        .any(|prefix| name.to_bytes().starts_with(prefix.as_bytes()))
}

/// Whether `libgcc` is not ours, and is known to hold no state that ours would lack: the program is
/// Python, only Python has asked for it, and there is no generated code to have been registered.
///
/// # Safety
///
/// No library is unloaded meanwhile.
pub unsafe fn is_unused(libgcc: &Module) -> bool {
    let is_user = |module: &Module| {
        module.table().is_some_and(|it| it.needed().flatten().any(|name| name.to_bytes() == LIBGCC))
    };
    let is_python = |module: &Module| module.defines(PYTHON_MAIN);
    let calls_python = |it: &Module| it.bindings().any(|(_, name)| name.to_bytes() == PYTHON_MAIN);
    // SAFETY: by the contract.
    unsafe {
        !libgcc.elf.notes().flatten().any(|note| note.owner == b"Underpin")
            && Module::find(|it| is_user(it) && is_python(it)).is_some()
            && Module::find(|it| is_user(it) && !is_python(it) && !calls_python(it)).is_none()
            && Module::find(|_| true).is_some_and(|it| is_python(&it) || calls_python(&it))
            && has_generated_code() == Some(false)
    }
}

/// Whether any executable memory comes from no file.
fn has_generated_code() -> Option<bool> {
    let (mut line, mut found) = ([0_u8; 2 * libc::PATH_MAX as usize], false);
    // SAFETY: `fgets` stays within the buffer, and the stream is closed once.
    unsafe {
        let maps = ptr::NonNull::new(libc::fopen(c"/proc/self/maps".as_ptr(), c"re".as_ptr()))?;
        while !libc::fgets(line.as_mut_ptr().cast(), line.len() as c_int, maps.as_ptr()).is_null() {
            let line = CStr::from_bytes_until_nul(&line).unwrap_or_default().to_bytes();
            let mut fields = line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
            let (access, name) =
                (fields.nth(1).unwrap_or_default(), fields.nth(3).unwrap_or_default());
            found |= access.contains(&b'x') && !name.starts_with(b"/") && !name.starts_with(b"[v");
        }
        libc::fclose(maps.as_ptr());
    }
    Some(found)
}

/// Loads our unwinder from `path`, and makes all uses of the one in `libgcc` lead to it.
///
/// # Safety
///
/// Nothing has used that unwinder, and no library is loaded or unloaded meanwhile by another thread.
pub unsafe fn to(path: &CStr, libgcc: &Module) -> Option<()> {
    const DT_SYMTAB: i64 = 6;
    /// The size of a symbol, and where its value is.
    const SYMBOL: usize = 24;
    const VALUE: usize = 8;
    let table = libgcc.table()?;
    let symbols = table.all_symbols().ok()?;
    // glibc has added the bias to the entry, unless the dynamic table is read-only.
    let start = table.entries().find(|entry| entry.0 == DT_SYMTAB)?.1 as usize;
    let start = if libgcc.holds(start) { start } else { start.wrapping_add(libgcc.bias) };
    // SAFETY: by the contract, nothing reads what is written. Each of our functions has the type of
    // its namesake. The one step that a security policy may refuse comes before any change.
    unsafe {
        let _writable =
            Writable::new(libgcc, start..start + symbols.iter().count() * SYMBOL + SYMBOL)?;
        let (handle, _) = Module::open(path)?;
        let ours = |name: &CStr| {
            let address = is_unwinding(name).then(|| libc::dlsym(handle, name.as_ptr()))?;
            (!address.is_null()).then(|| address.expose_provenance())
        };
        for (index, symbol) in symbols.iter().filter(|(_, symbol)| symbol.is_defined()) {
            if let Some(address) = symbols.name(&symbol).ok().and_then(ours) {
                let value = start + index as usize * SYMBOL + VALUE;
                at(value).cast::<usize>().write_volatile(address.wrapping_sub(libgcc.bias));
            }
        }
        // Our own calls to our exports are among these, since the other library came first.
        Module::find(|module| {
            for (word, name) in module.bindings().filter(|_| module.bias != libgcc.bias) {
                if let Some(address) = ours(name)
                    && let Some(_writable) = Writable::new(module, word..word + size_of::<usize>())
                {
                    at(word).cast::<usize>().write_unaligned(address);
                }
            }
            false
        });
    }
    Some(())
}

fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Pages of a module that can be written until this is dropped.
struct Writable {
    pages: Range<usize>,
    usual: c_int,
}

impl Writable {
    /// # Safety
    ///
    /// The module outlives the result, and its pages have the protection that glibc gave them.
    unsafe fn new(module: &Module, bytes: Range<usize>) -> Option<Self> {
        // SAFETY: it has no precondition.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (segments, start) = (module.elf.segments(), bytes.start.wrapping_sub(module.bias));
        let access = segments.containing(Vaddr(start as u64), 1)?.permissions;
        // glibc protects only the pages that end within RELRO.
        let is_sealed = |relro: Segment| {
            (relro.vaddr.0 as usize / page..relro.end().0 as usize / page).contains(&(start / page))
        };
        let writes = access.write && !segments.find(SegmentKind::RELRO).is_some_and(is_sealed);
        let flag = |is_set: bool, flag: c_int| if is_set { flag } else { 0 };
        let usual = libc::PROT_READ
            | flag(writes, libc::PROT_WRITE)
            | flag(access.execute, libc::PROT_EXEC);
        let pages = bytes.start / page * page..bytes.end.next_multiple_of(page);
        // SAFETY: by the contract. It only adds to what is allowed.
        let result =
            unsafe { libc::mprotect(at(pages.start), pages.len(), usual | libc::PROT_WRITE) };
        (result == 0).then(|| Self { pages, usual })
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        // SAFETY: this is the protection that the pages had.
        unsafe { libc::mprotect(at(self.pages.start), self.pages.len(), self.usual) };
    }
}

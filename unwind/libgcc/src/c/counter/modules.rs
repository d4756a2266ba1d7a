//! Which file an address is in.
//!
//! The loader's list says so with no system call, which matters to a program that has entered a sandbox.
//! The kernel's list is read for the rest: the program itself, a relative path, a file of another loader.

use core::ffi::{CStr, c_int, c_void};
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::{ptr, slice};

use underpin_unwind::tables::Tables;

use super::UNWINDER;
use super::shared::{self, File, READ_WRITE, call};
use crate::counts::{Counts, Id, kind, mix};

/// The command looks in every module for an unwinder of its own, whose throws are never seen here. So
/// they are listed when the process starts, and again when it exits.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = list_all;
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = list_all;

extern "C" fn list_all() {
    if let Some(counts) = shared::counts() {
        each_module(|code, path| {
            match path {
                Some(path) => _ = counts.add(kind::MODULE, path, 0),
                // SAFETY: the loader keeps the module while it is being listed.
                None => _ = unsafe { locate(counts, code.start) },
            }
            ControlFlow::Continue(())
        });
    }
}

/// The id of the module that holds `pc`, and the link-time address. Zeros if it is in no file.
///
/// # Safety
///
/// Any code at `pc` stays loaded during the call.
pub(super) unsafe fn locate(counts: &Counts, pc: u64) -> [u64; 2] {
    /// An id, and that mixed with the load that it is for. A pair that is torn is not believed.
    static KNOWN: [[AtomicU64; 2]; 4096] = [const { [const { AtomicU64::new(0) }; 2] }; _];
    // SAFETY: the caller's promise is the same.
    let Some((image, stamp)) = (unsafe { UNWINDER.tables().image(pc as usize) }) else {
        return [0; 2];
    };
    let bias = image.bias().unwrap_or(0) as u64;
    // A module with no stamp is told from the last at its address by its size alone.
    let end = image.segments().loads().last().map_or(0, |segment| segment.end().0);
    let load = [bias, stamp.__bits(), end].into_iter().fold(0, mix);

    let [known, seal] = &KNOWN[load as usize % KNOWN.len()];
    let mut id = known.load(Relaxed);
    if seal.load(Relaxed) != mix(id, load) {
        id = find(counts, pc);
        known.store(id, Relaxed);
        seal.store(mix(id, load), Relaxed);
    }
    if id == 0 { [0; 2] } else { [id, pc.wrapping_sub(bias)] }
}

#[cold]
fn find(counts: &Counts, pc: u64) -> Id {
    let mut listed = None;
    each_module(|code, path| match code.contains(&pc) {
        true => {
            listed = path.map(|path| counts.add(kind::MODULE, path, 0));
            ControlFlow::Break(())
        }
        false => ControlFlow::Continue(()),
    });
    let mapped = || {
        each_file_of_code(|range, path| match range.contains(&pc) {
            true => ControlFlow::Break(counts.add(kind::MODULE, path, 0)),
            false => ControlFlow::Continue(()),
        })
    };
    listed.or_else(mapped).unwrap_or(0)
}

/// Shows `visit` each segment of code that the loader lists, with its file's path if that is absolute.
fn each_module<F: FnMut(Range<u64>, Option<&[u8]>) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn show<F: FnMut(Range<u64>, Option<&[u8]>) -> ControlFlow<()>>(
        module: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a module, and passes on the pointer that it was given below.
        let (module, visit) = unsafe { (&*module, &mut *visit.cast::<F>()) };
        // SAFETY: it has a name and that many headers.
        let (name, headers) = unsafe {
            (
                CStr::from_ptr(module.dlpi_name),
                slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()),
            )
        };
        let path = Some(name.to_bytes()).filter(|name| name.starts_with(b"/"));
        let mut code =
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
        let flow = code.try_for_each(|segment| {
            let start = module.dlpi_addr.wrapping_add(segment.p_vaddr);
            visit(start..start + segment.p_memsz, path)
        });
        flow.is_break().into()
    }
    // SAFETY: `show` is for this type, and `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(show::<F>), (&raw mut visit).cast()) };
}

/// Shows `visit` each executable mapping that has a name, until it breaks.
fn each_file_of_code<R>(mut visit: impl FnMut(Range<u64>, &[u8]) -> ControlFlow<R>) -> Option<R> {
    /// A line fits many times over. It is not on the stack, which may be a small one for signals.
    const SIZE: usize = 64 << 10;
    let file = File::open(c"/proc/self/maps", libc::O_RDONLY)?;
    let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    // SAFETY: the memory is new, and only `read` and this function write to it until it is unmapped.
    unsafe {
        let memory = call(libc::SYS_mmap, [0, SIZE, READ_WRITE, private, usize::MAX, 0])?;
        let (mut kept, mut found) = (0, None);
        while found.is_none()
            && let Some(read @ 1..) =
                call(libc::SYS_read, [file.0, memory + kept, SIZE - kept, 0, 0, 0])
        {
            let text =
                slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(memory), kept + read);
            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            let mut mappings = text[..whole].split(|&byte| byte == b'\n').filter_map(parse);
            found = mappings.find_map(|(range, path)| visit(range, path).break_value());
            text.copy_within(whole.., 0);
            kept = text.len() - whole;
        }
        call(libc::SYS_munmap, [memory, SIZE, 0, 0, 0, 0]);
        found
    }
}

/// A line is `start-end permissions offset device inode`, then spaces and any name.
fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let (permissions, name) = (fields.next()?, fields.nth(3)?.trim_ascii_start());
    (permissions.contains(&b'x') && !name.is_empty()).then_some((range, name))
}

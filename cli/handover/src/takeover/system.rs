//! Handing the process back to glibc's loader, started afresh with our unwinder preloaded.
//!
//! The loader takes its orders from the environment, which the program must see unchanged. So we
//! add entries at the end, and preload this library too. That copy removes them again.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr;

use underpin_elf::Text;

use super::image::Image;
use super::request::Request;
use super::stack::{Start, list, string, strings, value_of};
use super::{Process, arch, file, needs};

/// The last of the added entries. Its value is not empty if `LD_AUDIT` has been hidden.
const RESTORE: &str = "UNDERPIN_RESTORE";
/// `LD_AUDIT` is hidden by a change to its first letter. It must stay where it is: a program that sets
/// its title for `ps` takes all the strings for one block of memory.
const HIDDEN_AUDIT: &str = "_D_AUDIT";
/// How many entries are added. It is even, so that their words can become auxiliary entries.
const ADDED: usize = 4;

/// Starts the program on glibc's loader. `reason` says why, unless that is what the user asked for.
///
/// # Safety
///
/// The program is as the kernel mapped it, there is one thread, and no loader is returned to.
pub unsafe fn start(process: &Process, reason: Option<&str>) -> ! {
    let Process { start, request, program, glibc_loader } = process;
    let ours = needs::unwinders(process).inspect_err(|version| {
        let need = format_args!("it needs {}, which ours lacks", Text(version));
        request.tell(start, "keeps its own libgcc_s.so.1", need);
    });
    if let (Ok(_), Some(reason)) = (&ours, reason) {
        request.tell(start, "gets our unwinder alone", reason);
    }

    let mut start = start.clone();
    // A sanitiser refuses to run unless it comes first.
    let table = program.elf().dynamic().ok().flatten();
    let first = table.as_ref().and_then(|table| table.needed().next()?.ok()).map(CStr::to_bytes);
    give_orders(
        &mut start,
        request,
        first.filter(|it| is_sanitiser(it)),
        &ours.unwrap_or_default(),
    );
    // SAFETY: by the contract.
    let loader = if unsafe { glibc_loader.reset() } {
        *glibc_loader
    } else {
        let path = program.elf().interpreter().ok().flatten().unwrap_or_default();
        Image::map(path, &start).expect("the kernel has just mapped the same file")
    };
    start.set_loader(loader.bias);
    // SAFETY: by the contract. The loader finds the process as the kernel left it.
    unsafe { arch::jump(loader.entry, start.write()) }
}

/// Executes the same command with no auditor, for a process that cannot be handed over. Its children
/// still can be. If this fails, it returns, and the process goes on with an idle auditor.
pub fn execute_again(mut start: Start, request: &Request) {
    let (Some(path), Some(words)) = (file::own_path(), file::read(c"/proc/self/cmdline")) else {
        return;
    };
    let words = words.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul);
    give_orders(&mut start, request, None, &[]);
    let (arguments, environment) = (list(&words.collect::<Vec<_>>()), list(&start.environment));
    let call = [path.as_ptr().cast(), arguments.as_ptr(), environment.as_ptr(), ptr::null()];
    // SAFETY: the kernel only reads the path and the two terminated lists of strings.
    unsafe { arch::system_call(arch::EXECVE, call.map(|it| it.expose_provenance())) };
    rename(&mut start, HIDDEN_AUDIT, "LD_AUDIT");
}

/// Changes the environment so that glibc's loader has no auditor of ours, and preloads `libraries`
/// and this library.
fn give_orders(
    start: &mut Start,
    request: &Request,
    sanitiser: Option<&[u8]>,
    libraries: &[&CStr],
) {
    let own = string(&[request.folder, arch::LIBRARY.as_bytes()]);
    let [preload, library_path] = preloading(start, sanitiser, &[libraries, &[own]].concat());
    let is_hidden = rename(start, "LD_AUDIT", HIDDEN_AUDIT);
    let audit = string(&[b"LD_AUDIT=", &request.other_auditors]);
    let restore = string(&[RESTORE.as_bytes(), b"=", if is_hidden { b"1" } else { b"" }]);
    start.environment.extend::<[_; ADDED]>([preload, library_path, audit, restore]);
}

/// Gives a variable a name that differs in the first letter, and says whether there was one.
fn rename(start: &mut Start, old: &str, new: &str) -> bool {
    let Some(index) = start.position(old) else { return false };
    let text = start.environment[index].as_ptr().expose_provenance();
    let text = ptr::with_exposed_provenance_mut::<u8>(text);
    // SAFETY: the string is writable, and no other reference to it is used again.
    start.environment[index] = unsafe {
        text.write(new.as_bytes()[0]);
        CStr::from_ptr(text.cast())
    };
    true
}

/// Whether a library's name or path is that of a sanitiser's runtime, or of valgrind's.
pub fn is_sanitiser(library: &[u8]) -> bool {
    const NAMES: [&str; 6] =
        ["libasan.", "libhwasan.", "liblsan.", "libtsan.", "libclang_rt.", "vgpreload_"];
    let file = library.rsplit(|&byte| byte == b'/').next().unwrap_or(library);
    NAMES.iter().any(|name| file.starts_with(name.as_bytes()))
}

/// The libraries that the user preloads.
pub fn preloads(start: &Start) -> impl Iterator<Item = &'static [u8]> + use<> {
    let list = start.variable("LD_PRELOAD").unwrap_or_default();
    list.split(|byte| b" :".contains(byte)).filter(|name| !name.is_empty())
}

/// The entries for `LD_PRELOAD` and `LD_LIBRARY_PATH` that load the files `ours`.
fn preloading(start: &Start, sanitiser: Option<&[u8]>, ours: &[&CStr]) -> [&'static CStr; 2] {
    let mut names: Vec<&[u8]> = preloads(start).collect();
    names.extend(sanitiser);
    let mut folders = Vec::new();
    for path in ours.iter().map(|path| path.to_bytes()) {
        // glibc splits a preload list at spaces, but not a search path.
        match path.iter().rposition(|&byte| byte == b'/').filter(|_| path.contains(&b' ')) {
            Some(slash) => {
                folders.push(&path[..slash]);
                names.push(&path[slash + 1..]);
            }
            None => names.push(path),
        }
    }
    folders.extend(start.variable("LD_LIBRARY_PATH").filter(|path| !path.is_empty()));
    [(&b"LD_PRELOAD="[..], names), (b"LD_LIBRARY_PATH=", folders)]
        .map(|(name, list)| string(&[name, &list.join(&b':')]))
}

/// Removes what [`start`] added to the environment, if it is there.
///
/// # Safety
///
/// `arguments` is the `argv` on the initial stack, and there is one thread.
pub unsafe fn restore_environment(arguments: *mut *const c_char) {
    const AT_IGNORE: usize = 1;
    // SAFETY: by the contract. Each word that is written is an entry of the list, or its terminator.
    // The strings are writable.
    unsafe {
        let list = arguments.add(strings(arguments).count() + 1);
        let Some(hidden) = strings(list).last().and_then(|last| value_of(last, RESTORE)) else {
            return;
        };
        let Some(kept) = strings(list).count().checked_sub(ADDED) else { return };
        let audit = strings(list).filter(|entry| value_of(entry, HIDDEN_AUDIT).is_some()).last();
        if let Some(entry) = audit.filter(|_| !hidden.is_empty()) {
            ptr::with_exposed_provenance_mut::<u8>(entry.as_ptr().expose_provenance()).write(b'L');
        }
        // Some runtimes expect the auxiliary vector just after the list, but glibc knows where the
        // vector is now. So it stays, and the gap is filled with entries that mean nothing.
        list.add(kept).cast::<[usize; ADDED + 1]>().write([0, AT_IGNORE, 0, AT_IGNORE, 0]);
    }
}

/// Withdraws the `rseq` area that glibc 2.35 and later have given the kernel. A thread has only one,
/// and the next loader or the program will want it. Returns whether the thread now has none.
pub fn release_thread(loader: &Image) -> bool {
    const LEAST_LENGTH: usize = 32;
    const UNREGISTER: usize = 1;
    let size = loader.variable("__rseq_size").and_then(|bytes| bytes.try_into().ok());
    let size = size.map_or(0, u32::from_ne_bytes) as usize;
    let offset = loader.variable("__rseq_offset").and_then(|bytes| bytes.try_into().ok());
    let offset = offset.map_or(0, isize::from_ne_bytes);
    let area = || arch::thread_pointer().wrapping_add_signed(offset);
    let call = || [area(), size.max(LEAST_LENGTH), UNREGISTER, arch::RSEQ_SIGNATURE];
    // SAFETY: the kernel writes only to an area that is registered.
    size == 0 || unsafe { arch::system_call(arch::RSEQ, call()) } == 0
}

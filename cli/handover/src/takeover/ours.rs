//! Handing the process to `ld-underpin.so`.

use alloc::format;
use alloc::string::String;
use core::convert::Infallible;
use core::ffi::c_char;
use core::{ptr, slice};

use underpin_elf::{Dynamic, Name, Text, Wanted};

use super::image::Image;
use super::stack::string;
use super::{Process, arch, system};

/// The kind of the auxiliary vector's entry that points to a [`Handover`].
const AT_UNDERPIN: usize = 0x7570_696e;

/// What the interpreter is told. `rtld/interp/src/handover.rs` has the same definition.
#[repr(C)]
struct Handover {
    interpreter: *const c_char,
    unwinder: *const c_char,
    trace: bool,
    facts: [usize; 2],
    decline: unsafe extern "C" fn(reason: *const u8, length: usize) -> !,
}

static OFFERED: spin::Once<&Process> = spin::Once::new();

/// Starts the program on our interpreter, or returns the reason not to.
///
/// # Safety
///
/// glibc's loader is never returned to.
pub unsafe fn start(process: &'static Process) -> Result<Infallible, String> {
    if let Some(obstacle) = obstacle(process) {
        return Err(obstacle.into());
    }
    let path = string(&[process.request.folder, b"ld-underpin.so"]);
    let interpreter = Image::map(path, &process.start)
        .map_err(|error| format!("cannot map {}: {error}", Text(path.to_bytes())))?;
    let facts = process.glibc_loader.variable("_rtld_global_ro").unwrap_or_default();
    let handover = alloc::boxed::Box::leak(alloc::boxed::Box::new(Handover {
        interpreter: path.as_ptr(),
        unwinder: process.request.unwinder.as_ptr(),
        trace: process.request.trace,
        facts: [facts.as_ptr().expose_provenance(), facts.len()],
        decline,
    }));
    let mut start = process.start.clone();
    start.set_loader(interpreter.bias);
    start.auxiliary.push([AT_UNDERPIN, ptr::from_mut(handover).expose_provenance()]);
    OFFERED.call_once(|| process);
    // SAFETY: by the contract. The interpreter finds the process as the kernel would have left it.
    unsafe { arch::jump(interpreter.entry, start.write()) }
}

/// What the process needs that only glibc's loader does.
fn obstacle(process: &Process) -> Option<&'static str> {
    const DT_DEPAUDIT: i64 = 0x6fff_fefb;
    const DT_AUDIT: i64 = 0x6fff_fefc;
    if !arch::HAS_INTERPRETER {
        return Some("our interpreter is for x86-64");
    }
    let program = process.program.elf();
    let Ok(Some(table)) = program.dynamic() else {
        return Some("its dynamic table cannot be read");
    };
    let is_set = |name| process.start.variable(name).is_some_and(|value| !value.is_empty());
    let needed = table.needed().flatten().map(|name| name.to_bytes());
    let mut libraries = system::preloads(&process.start).chain(needed);
    if !process.request.other_auditors.is_empty() {
        Some("LD_AUDIT needs glibc's loader")
    } else if table.entries().any(|(tag, _)| tag == DT_AUDIT || tag == DT_DEPAUDIT) {
        Some("its auditor needs glibc's loader")
    } else if ["LD_DEBUG", "LD_PROFILE", "LD_DYNAMIC_WEAK"].into_iter().any(is_set) {
        Some("LD_DEBUG, LD_PROFILE and LD_DYNAMIC_WEAK need glibc's loader")
    } else if contains_sanitiser(&table) || libraries.any(system::is_sanitiser) {
        Some("its sanitiser or valgrind reads the tables of glibc's loader")
    } else if process.glibc_loader.has_breakpoints() {
        Some("a debugger is watching glibc's loader")
    } else {
        None
    }
}

/// Whether a sanitiser's runtime is linked into the program itself.
fn contains_sanitiser(table: &Dynamic<'_>) -> bool {
    const DT_PREINIT_ARRAY: i64 = 32;
    let exported = Name::new(b"__sanitizer_set_report_path");
    // GCC's exports no such name, but asks for an optional one. Imports have no index, so only a
    // program that has a pre-initialiser, as these do, is searched.
    let has_import = || {
        table.entries().find(|&(tag, _)| tag == DT_PREINIT_ARRAY)?;
        let symbols = table.all_symbols().ok()?;
        let mut imports = symbols.iter().filter(|(_, symbol)| !symbol.is_defined());
        imports.find(|(_, symbol)| {
            symbols.name(symbol).is_ok_and(|it| it == c"__sanitizer_symbolize_code")
        })
    };
    table.symbols().is_ok_and(|symbols| symbols.find(&exported, Wanted::Default).is_some())
        || has_import().is_some()
}

/// The interpreter calls this if it finds that it cannot serve.
///
/// # Safety
///
/// `reason` points to `length` bytes. No initialiser has run, and there is one thread.
unsafe extern "C" fn decline(reason: *const u8, length: usize) -> ! {
    let process = OFFERED.get().expect("it is set before the interpreter starts");
    // SAFETY: by the contract.
    unsafe {
        let reason = String::from_utf8_lossy(slice::from_raw_parts(reason, length)).into_owned();
        // It worked the first time.
        process.program.reset();
        let name = format!("{}: ", Text(process.start.name()));
        system::start(process, Some(reason.strip_prefix(&name).unwrap_or(&reason)))
    }
}

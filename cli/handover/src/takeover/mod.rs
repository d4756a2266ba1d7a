//! The steps of a handover: read the request, undo what glibc has done, and start a loader.

mod arch;
mod file;
mod image;
mod needs;
mod ours;
mod request;
mod stack;
mod support;
mod system;

use alloc::format;
use core::ffi::{c_char, c_int, c_uint};
use core::fmt::Display;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::Text;
use underpin_rtld::start::Aux;

use self::image::Image;
use self::request::Request;
use self::stack::Start;

/// A process that glibc's loader has given up.
struct Process {
    start: Start,
    request: Request,
    program: Image,
    glibc_loader: Image,
}

/// `argv` and `envp`.
static LISTS: [AtomicPtr<*const c_char>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];

/// The library's constructor. In the auditor, it runs just before [`la_version`].
extern "C" fn construct(
    _count: c_int,
    arguments: *mut *const c_char,
    variables: *mut *const c_char,
) {
    LISTS[0].store(arguments, Relaxed);
    LISTS[1].store(variables, Relaxed);
}

// The copy of this library that `system::start` preloads must restore the environment before any
// library's constructor sees it. Only an IFUNC resolver runs that early, so the constructor is given
// one. `_dl_argv` is the loader's record of `argv`; in the auditor it stays undefined. The public
// `__libc_stack_end` would not do: node has its own copy, which is filled in later.
core::arch::global_asm!(
    ".type handover_constructor, %gnu_indirect_function",
    ".set handover_constructor, {resolver}",
    ".pushsection .init_array, \"aw\"",
    ".balign 8",
    ".quad handover_constructor",
    ".popsection",
    ".weak _dl_argv",
    ".globl handover_arguments",
    ".hidden handover_arguments",
    ".pushsection .data.rel.ro, \"aw\"",
    ".balign 8",
    "handover_arguments: .quad _dl_argv",
    ".popsection",
    resolver = sym resolve_constructor,
);

/// # Safety
///
/// Only glibc's loader calls it, at start-up, after this library's other relocations.
unsafe extern "C" fn resolve_constructor() -> *const () {
    unsafe extern "C" {
        static handover_arguments: Option<&'static *mut *const c_char>;
    }
    // SAFETY: by the contract, the word is relocated and there is one thread.
    unsafe { handover_arguments.inspect(|&&list| system::restore_environment(list)) };
    construct as *const ()
}

/// The first call that glibc makes to an auditor. If it returns, the program runs as it is.
///
/// # Safety
///
/// Only glibc's loader calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_version(version: c_uint) -> c_uint {
    static PROCESS: spin::Once<Process> = spin::Once::new();
    // SAFETY: the constructor has run, and none of the program has.
    let mut start =
        unsafe { Start::read(LISTS.each_ref().map(|it| it.load(Relaxed).cast_const())) };
    // `ldd` should list what the program asks for.
    if start.variable("LD_TRACE_LOADED_OBJECTS").is_some() {
        return version;
    }
    let Some(request) = Request::take_from(&mut start) else { return version };
    // SAFETY: nothing but auditors is loaded, and after a success this function does not return.
    let (program, glibc_loader) = match unsafe { take_process(&start) } {
        Ok(images) => images,
        Err(reason) => {
            request.tell(&start, "runs as it is", reason);
            system::execute_again(start, &request);
            return version;
        }
    };
    // glibc keeps its copy of `GLIBC_TUNABLES` in its own data, which may be reset.
    start.move_variables_out_of(glibc_loader.pages());
    let process = PROCESS.call_once(|| Process { start, request, program, glibc_loader });
    // SAFETY: glibc's loader is never returned to.
    unsafe {
        if process.request.system_loader {
            system::start(process, None);
        }
        let Err(reason) = ours::start(process);
        system::start(process, Some(&reason))
    }
}

/// Takes the process away from glibc's loader, and returns the program and that loader.
///
/// # Safety
///
/// glibc's loader has loaded nothing but auditors. After a success, it is never returned to.
unsafe fn take_process(start: &Start) -> Result<(Image, Image), &'static str> {
    // With no base, the loader has taken its own arguments and mapped the program itself.
    let base = start.auxiliary(Aux::INTERPRETER).filter(|&base| base != 0);
    let base = base.ok_or("glibc's loader was run as a command")?;
    // SAFETY: the kernel mapped both, and described them in the auxiliary vector.
    let images = unsafe { Image::program(start).zip(Image::at(base, start)) };
    let (program, loader) = images.ok_or("its program headers cannot be found")?;
    // SAFETY: by the contract.
    match system::release_thread(&loader) && unsafe { program.reset() } {
        true => Ok((program, loader)),
        false => Err("this system cannot restart glibc's loader"),
    }
}

impl Request {
    /// Says what the program gets and why, if it is the one that the user named.
    fn tell(&self, start: &Start, outcome: &str, reason: impl Display) {
        if self.is_first {
            support::print(&format!("underpin: {} {outcome}: {reason}\n", Text(start.name())));
        }
    }
}

//! Everything that is private to glibc.
//!
//! `libc.so.6` shares two structures and a few functions with its loader, `ld-linux`. We map that
//! as an ordinary library, here called the helper, and never run its entry point. It supplies the
//! structures with their defaults, the processor's features and the tunables. We fill in what its
//! start-up code would have, and take the place of whatever loads, binds or manages TLS.

mod backtrace;
mod debugger;
mod dl;
mod layout;
pub mod processor;
pub mod rseq;
pub mod stacks;
mod substitutes;
mod threads;
pub mod tunables;
mod without_hook;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, ptr};

use underpin_elf::Text;
use underpin_rtld::__private::{CMutex, LongLock, Once};
use underpin_rtld::glibc::{Library, Memory, Mismatch, loader_mutexes};
use underpin_rtld::start::{Aux, LoadedProgram, Process, Stack, ThreadPlan};
use underpin_rtld::{Error, Object};
use underpin_tls::{Destructor, ThreadBlock, thread_pointer};

use self::debugger::Modules;
use self::layout::{
    Descriptor, Facts, LINK_MAP_INFO, LINK_MAP_NAME, LINK_MAP_OTHER_NAMES, LINK_MAP_SELF,
    LINK_MAP_WORDS, State,
};
use self::rseq::Rseq;
use self::stacks::Policy;
pub use self::substitutes::substitute;
pub use self::threads::{keep_until_dead, own_record};
use self::tunables::Wishes;
use crate::interpreter::{LOADER, TLS};
use crate::linux::{AT_CLKTCK, AT_MINSIGSTKSZ, AT_RANDOM, Vdso, output};
use crate::options::Options;
use crate::paths;

pub const LIBC: &CStr = c"libc.so.6";
pub const HELPER: &CStr = c"ld-linux-x86-64.so.2";

/// The releases, as the x of 2.x, whose structures the cross-checks are known to pin down.
const RELEASES: RangeInclusive<u32> = 34..=43;

/// With the 512 bytes that the TLS runtime adds, this is the most that glibc's loader has for opened
/// libraries. More would come out of each thread's stack, and overflow small ones.
const SURPLUS: usize = 1216;

static GLIBC: Once<Glibc> = Once::new();

/// The program as libc sees it, through `_rtld_global`. It runs the initialisers from here.
static PROGRAM: [AtomicUsize; LINK_MAP_WORDS] = [const { AtomicUsize::new(0) }; LINK_MAP_WORDS];

/// The process's glibc, understood.
struct Glibc {
    facts: Facts,
    state: State,
    descriptor: Descriptor,
    variables: Variables,
    modules: Modules,
    /// 2.34 has none, except as Red Hat ships it.
    rseq: Option<Rseq>,
    wishes: Wishes,
    helper: &'static Object,
    /// `__environ`, wherever the program has it.
    environment: usize,
    early_init: unsafe extern "C" fn(bool),
    register_atfork: threads::RegisterAtFork,
    at_thread_exit: unsafe extern "C" fn(Destructor, *mut c_void, *const c_void) -> c_int,
    errno: extern "C" fn() -> *mut c_int,
    /// Makes a thread's stack executable. From 2.41, glibc does that only at start-up.
    change_stack: Option<unsafe extern "C" fn(usize) -> c_int>,
    /// Indexed by [`LongLock`].
    mutexes: [CMutex; 2],
    vdso: Vdso,
}

/// The helper's exported variables.
struct Variables {
    stack_end: Memory,
    is_secure: Memory,
    arguments: Memory,
    debug: Memory,
}

fn glibc() -> &'static Glibc {
    GLIBC.get().expect("only libc calls this")
}

/// Whether the program uses glibc.
pub fn is_present() -> bool {
    GLIBC.get().is_some()
}

/// Whether `path` has the helper's file name.
pub fn is_helper(path: &CStr) -> bool {
    paths::file_name(path.to_bytes()) == HELPER.to_bytes()
}

/// `ld-linux`, once that is loaded.
pub fn helper() -> Option<&'static Object> {
    GLIBC.get().map(|glibc| glibc.helper)
}

/// Sets the calling thread's `errno`. Only code that libc has called may ask.
pub fn set_errno(number: c_int) {
    // SAFETY: the variable is this thread's.
    unsafe { (glibc().errno)().write(number) };
}

/// The mutex that glibc's loader would hold for the job of `lock`. A hosted loader in the program
/// takes it too, so the two cannot each wait for the other.
pub fn mutex(lock: LongLock) -> Option<CMutex> {
    GLIBC.get().map(|glibc| glibc.mutexes[lock as usize])
}

/// Studies the program's glibc, if it uses one, and says what that needs in each thread. If it is
/// not one that we understand, this ends the process.
///
/// # Safety
///
/// Nothing is relocated yet, and there is one thread.
pub unsafe fn examine(program: &LoadedProgram, stack: &Stack, options: &Options) -> ThreadPlan {
    // libc needs such a table too: when it reuses a stack, it clears the dead thread's.
    // SAFETY: no thread has been made yet, and the word is in the descriptor.
    unsafe { TLS.mirror_tables(Descriptor::DTV as isize) };
    let name = Text(stack.arguments().next().map_or(b"", CStr::to_bytes));
    // SAFETY: by the contract.
    let glibc = unsafe { understand(program, stack, options.is_secure, name) };
    let policy = glibc.as_ref().map_or(Policy::OnRequest, |glibc| glibc.wishes.executable_stacks);
    let executable_stacks = stacks::suit_main_stack(program, stack, options, policy)
        .unwrap_or_else(|why| output::fail(format_args!("{name}: {why}")));

    let mut plan = ThreadPlan::new();
    plan.block = ThreadBlock { size: Descriptor::HEADER_SIZE, align: Descriptor::ALIGN };
    let Some(glibc) = glibc.map(|glibc| GLIBC.set(glibc)) else { return plan };
    if !executable_stacks {
        // SAFETY: the cross-checks located the field.
        unsafe { glibc.state.memory.set(glibc.state.stack_flags, glibc.state.plain_stacks) };
    }
    plan.block.size = glibc.descriptor.size;
    plan.surplus = SURPLUS.saturating_add(glibc.wishes.extra_tls);
    program.objects().take(1).for_each(describe_program);
    plan
}

/// The glibc of the program called `name`, with its tunables set.
///
/// # Safety
///
/// As for [`examine`].
unsafe fn understand(
    program: &LoadedProgram,
    stack: &Stack,
    is_secure: bool,
    name: Text<'_>,
) -> Option<Glibc> {
    const FIRST_WITH_SHADOW_STACKS: u32 = 39;
    let named = |name| program.objects().find(|object| object.soname() == Some(name));
    let Some(libc) = named(LIBC) else {
        if program.objects().any(|object| object.is_unmodified_musl()) {
            output::fail(format_args!("ld-underpin.so: {name}: built for musl, not for glibc"));
        }
        return None;
    };
    // SAFETY: by the contract.
    let version = unsafe { version_of(libc) };
    let refuse = |why: fmt::Arguments<'_>| -> ! {
        let version = Text(version.unwrap_or(b"of an unknown version"));
        output::fail(format_args!(
            "{name}: ld-underpin.so cannot use glibc {version} ({libc}): {why}"
        ))
    };
    let Some(release) = version.and_then(release).filter(|it| RELEASES.contains(it)) else {
        refuse(format_args!("it knows 2.{} to 2.{}", RELEASES.start(), RELEASES.end()))
    };
    let study = || {
        let helper = named(HELPER).ok_or(Mismatch::Symbol("ld-linux"))?;
        libc.allow_substitutes();
        helper.allow_substitutes();
        // SAFETY: by the contract.
        unsafe {
            let wishes =
                if is_secure { Wishes::default() } else { tunables::apply(helper, stack)? };
            Glibc::new(program, stack, [libc, helper], release, wishes)
        }
    };
    let glibc = study().unwrap_or_else(|why: Mismatch| refuse(format_args!("{why}")));
    let cannot = |what| output::fail(format_args!("{name}: ld-underpin.so cannot {what}"));
    if glibc.wishes.shadow_stack && release >= FIRST_WITH_SHADOW_STACKS {
        cannot("enable the shadow stack that glibc.cpu.hwcaps asks for");
    }
    if glibc.wishes.secure {
        cannot("obey glibc.rtld.enable_secure");
    }
    Some(glibc)
}

/// # Safety
///
/// `libc` is glibc's C library.
unsafe fn version_of(libc: &Object) -> Option<&'static [u8]> {
    // SAFETY: the function returns the address of a constant, which needs no relocation.
    unsafe {
        let ask: extern "C" fn() -> *const c_char =
            Library::new(libc.image()).ok()?.function("gnu_get_libc_version").ok()?;
        Some(CStr::from_ptr(ask()).to_bytes())
    }
}

/// The x of "2.x". A snapshot between two releases has a third number, and is neither.
fn release(version: &[u8]) -> Option<u32> {
    str::from_utf8(version.strip_prefix(b"2.")?).ok()?.parse().ok()
}

impl Glibc {
    /// # Safety
    ///
    /// As for [`examine`].
    unsafe fn new(
        program: &LoadedProgram,
        stack: &Stack,
        objects: [&Object; 2],
        release: u32,
        wishes: Wishes,
    ) -> Result<Self, Mismatch> {
        // SAFETY: this is the only thread, and it writes nothing that it is reading.
        let [libc, helper] = objects.map(|object| Library::new(unsafe { object.image() }));
        let (libc, helper) = (&libc?, &helper?);
        let variables = Variables {
            stack_end: helper.variable("__libc_stack_end", 8)?,
            is_secure: helper.variable("__libc_enable_secure", 4)?,
            arguments: helper.variable("_dl_argv", 8)?,
            debug: helper.variable("_r_debug", 40)?,
        };
        let environment = program.objects().find_map(|object| object.definition(b"__environ"));
        let (mutexes, rseq) = (loader_mutexes(helper)?, Rseq::find(helper));
        // SAFETY: by the contract. Each function has had its type since it was added.
        unsafe {
            let lock = libc.function("pthread_mutex_lock")?;
            let unlock = libc.function("pthread_mutex_unlock")?;
            Ok(Self {
                state: State::derive([libc, helper], mutexes[LongLock::List as usize], release)?,
                facts: Facts::derive(libc, helper)?,
                descriptor: Descriptor::derive(libc, rseq.is_some())?,
                variables,
                modules: Modules::derive(libc)?,
                rseq,
                wishes,
                // The start-up objects are never unloaded.
                helper: &*ptr::from_ref(objects[1]),
                environment: environment.ok_or(Mismatch::Symbol("__environ"))?,
                early_init: libc.function("__libc_early_init")?,
                register_atfork: libc.function("__register_atfork")?,
                at_thread_exit: libc.function("__cxa_thread_atexit_impl")?,
                errno: libc.function("__errno_location")?,
                change_stack: helper.function("__nptl_change_stack_perm").ok(),
                mutexes: mutexes.map(|address| CMutex { address, lock, unlock }),
                vdso: Vdso::functions(stack).unwrap_or_default(),
            })
        }
    }

    /// # Safety
    ///
    /// As for [`prepare`].
    unsafe fn describe_process(&self, process: &Process, stack: &Stack, is_secure: bool) {
        let (facts, fields, variables) = (self.facts.memory, &self.facts, &self.variables);
        let auxiliary = |kind| stack.auxiliary(kind).unwrap_or(0);
        // SAFETY: the cross-checks located each field, and RELRO is still writable.
        unsafe {
            facts.set(Facts::AUXILIARY_VECTOR, stack.auxiliary_vector());
            facts.set(Facts::LEAST_SIGNAL_STACK, auxiliary(AT_MINSIGSTKSZ));
            facts.set(Facts::CLOCK_TICKS, auxiliary(AT_CLKTCK) as c_int);
            facts.set(fields.tls_size, [process.threads().size(), process.threads().align()]);
            // Both are lists of directories. While they are equal, libc follows neither.
            facts.set(fields.loader_is_active, PROGRAM.as_ptr());
            self.state.memory.set(self.state.directories, PROGRAM.as_ptr());
            facts.set(fields.clock_gettime, self.vdso.clock_gettime);
            facts.set(fields.getcpu, self.vdso.getcpu);
            facts.set(fields.clock_getres, self.vdso.clock_getres);
            fields.getrandom.inspect(|&field| facts.set(field, self.vdso.getrandom));
            facts.set(fields.hwcap2, auxiliary(Aux::HARDWARE_CAPABILITIES_2));
            if fields.without_hook.is_none() {
                facts.set(fields.dlfcn_hook, &raw const dl::HOOK);
            }
            self.state.memory.set(State::FIRST_OBJECT, PROGRAM.as_ptr());
            variables.stack_end.set(0, stack.as_ptr());
            variables.is_secure.set(0, c_int::from(is_secure));
            variables.arguments.set(0, process.arguments().values);
        }
    }
}

/// Fills in as much of the program's `struct link_map` as `__libc_start_main` reads, and the code
/// that writes `gmon.out`. It also lets a program that has its own copy of `_r_debug` find the list
/// of objects.
fn describe_program(program: &Object) {
    const FIRST_UNREAD_TAG: i64 = 32;
    const ENTRY_SIZE: usize = 16;
    /// A `struct libname_list` that leads nowhere. `__libc_freeres` writes to it.
    static NO_NAMES: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    PROGRAM[LINK_MAP_OTHER_NAMES].store(NO_NAMES.as_ptr().expose_provenance(), Relaxed);
    // SAFETY: only the dynamic table is read, which nothing writes meanwhile.
    let Ok(Some(dynamic)) = unsafe { program.image() }.dynamic_in_use() else { return };
    PROGRAM[0].store(program.bias(), Relaxed);
    PROGRAM[LINK_MAP_NAME].store(c"".as_ptr().expose_provenance(), Relaxed);
    PROGRAM[LINK_MAP_SELF].store(PROGRAM.as_ptr().expose_provenance(), Relaxed);
    let entries = (dynamic.address().in_memory(program.bias())..).step_by(ENTRY_SIZE);
    for ((tag, _), entry) in dynamic.entries().zip(entries) {
        if (0..FIRST_UNREAD_TAG).contains(&tag) {
            PROGRAM[LINK_MAP_INFO + tag as usize].store(entry, Relaxed);
        }
    }
    // SAFETY: both are a `struct r_debug`, whose second word is the list. There is one thread.
    unsafe {
        let mut debug = ptr::from_ref(LOADER.debug_interface()).cast::<[usize; 5]>().read();
        debug[1] = ptr::from_ref(program.link_map()).expose_provenance();
        glibc().variables.debug.set(0, debug);
    }
}

/// Fills in what glibc's IFUNC resolvers, and all its later code, expect of the loader.
///
/// # Safety
///
/// It follows [`examine`]. The thread's descriptor is zeroed, and nothing is relocated yet.
pub unsafe fn prepare(process: &Process, stack: &Stack, is_secure: bool) {
    let thread =
        Memory { start: thread_pointer().expose_provenance(), size: Descriptor::HEADER_SIZE };
    // SAFETY: by the contract.
    unsafe {
        threads::fill_header(thread, stack.auxiliary(AT_RANDOM));
        if let Some(glibc) = GLIBC.get() {
            glibc.describe_process(process, stack, is_secure);
            glibc.adopt_main_thread(stack.as_ptr().addr());
            glibc.register_rseq(stack);
        }
    }
}

/// Makes libc ready for the first initialiser.
///
/// # Safety
///
/// It follows [`prepare`] and relocation, and is called once.
pub unsafe fn start(process: &Process) {
    let Some(glibc) = GLIBC.get() else { return };
    // SAFETY: libc is relocated, and these are the first calls that it expects.
    unsafe {
        substitutes::fill_function_table(&glibc.facts);
        (glibc.early_init)(true);
        let (parent, child) = (threads::after_fork_in_parent, threads::after_fork_in_child);
        if (glibc.register_atfork)(threads::before_fork, parent, child, 0) != 0 {
            output::fail(format_args!("ld-underpin.so: cannot register its handlers for fork"));
        }
        process.tls().forward_runs(threads::forward_destructor, |_| true);
    }
}

/// Does what glibc's loader would for an object whose initialisers are about to run.
pub fn admit(object: &Object) -> Result<(), Error> {
    let Some(glibc) = GLIBC.get() else { return Ok(()) };
    glibc.suit_stacks_to(object)?;
    glibc.show_to_debugger(object)
}

/// `environ`, once libc has set it: `setenv` moves it away from the initial stack.
pub fn environment() -> Option<*const *const c_char> {
    let variable = ptr::with_exposed_provenance_mut(GLIBC.get()?.environment);
    // SAFETY: it is an aligned pointer in an object that is never unloaded.
    let list = unsafe { AtomicUsize::from_ptr(variable) }.load(Relaxed);
    (list != 0).then(|| ptr::with_exposed_provenance(list))
}

/// Whether an entry of the environment could make glibc, in this process or a child, act for the
/// user who set it. libc relies on the loader to remove these from a privileged process.
pub fn is_dangerous(entry: &[u8]) -> bool {
    const PREFIXES: &str = "LD_ MALLOC_ UNDERPIN_ GCONV_PATH= GETCONF_DIR= GLIBC_TUNABLES= \
        HOSTALIASES= LOCALDOMAIN= LOCPATH= NIS_PATH= NLSPATH= RESOLV_HOST_CONF= RES_OPTIONS= \
        TMPDIR= TZDIR=";
    PREFIXES.split(' ').any(|prefix| entry.starts_with(prefix.as_bytes()))
}

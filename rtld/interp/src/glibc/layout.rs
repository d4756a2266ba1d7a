//! Where the fields are that glibc's own loader would have filled in.
//!
//! The structures change with every release. So each offset is derived from the libraries
//! themselves, or lies at a fixed distance from one that is, and a second source confirms it.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use underpin_rtld::glibc::{Library, Memory, Mismatch, ThreadList, Threads, confirm};

use super::rseq;
use crate::linux::PAGE;

const WORD: usize = size_of::<usize>();
/// The size of a `list_t`, which is a `next` and a `prev` pointer.
const LIST: usize = 2 * WORD;
const VDSO_TABLE: &str = "the table of vDSO functions";

/// `_rtld_global_ro`: what libc knows about the process.
#[derive(Clone, Copy)]
pub struct Facts {
    pub memory: Memory,
    /// The size of static TLS. Its alignment follows.
    pub tls_size: usize,
    /// `_dl_init_all_dirs`. While it is null, libc accepts forged `FILE` vtables.
    pub loader_is_active: usize,
    pub clock_gettime: usize,
    pub getcpu: usize,
    pub clock_getres: usize,
    /// From 2.41, and where that was backported.
    pub getrandom: Option<usize>,
    pub hwcap2: usize,
    /// `_dl_find_object`, from 2.35. The word before it is `_dl_libc_freeres`.
    pub find_object: Option<usize>,
    pub dlfcn_hook: usize,
    /// If libc ignores the hook while the loader is active: the first of the functions that it
    /// calls instead, `_dl_lookup_symbol_x`.
    pub without_hook: Option<usize>,
}

impl Facts {
    pub const PAGE_SIZE: usize = 24;
    pub const LEAST_SIGNAL_STACK: usize = 32;
    pub const CLOCK_TICKS: usize = 64;
    const FPU_CONTROL: usize = 88;
    pub const AUXILIARY_VECTOR: usize = 104;
    const CPU_FEATURES: usize = 112;

    /// # Safety
    ///
    /// The libraries are glibc's, and not yet relocated.
    pub unsafe fn derive(libc: &Library<'_>, helper: &Library<'_>) -> Result<Self, Mismatch> {
        let memory = helper.variable("_rtld_global_ro", 512)?;
        // SAFETY: the fields are in bounds, and the function only computes an address.
        let (page, fpu_control, features) = unsafe {
            let features: extern "C" fn() -> usize = helper.function("_dl_x86_get_cpu_features")?;
            (memory.get::<usize>(Self::PAGE_SIZE), memory.get::<u16>(Self::FPU_CONTROL), features())
        };
        // These three have known values, and pin the constants above between them.
        let expected = (PAGE, 0x37f, memory.start + Self::CPU_FEATURES);
        confirm((page, fpu_control, features) == expected, "the start of _rtld_global_ro")?;

        // SAFETY: by the contract.
        let tls_size = unsafe { probe_tls_size(helper, memory)? };
        // Before 2.36, two more words for `prelink` lie between the size and the vDSO's functions.
        let vdso = [8, 10].map(|words| tls_size + words * WORD);
        let clock_gettime = Code::of(libc, "clock_gettime")?.first_used(vdso, VDSO_TABLE)?;
        let (getcpu, clock_getres) = (clock_gettime + 3 * WORD, clock_gettime + 4 * WORD);
        confirm(Code::of(libc, "clock_getres")?.uses(clock_getres), VDSO_TABLE)?;
        let next = clock_getres + WORD;
        let hwcap2 = Code::of(libc, "getauxval")?.first_used([next, next + WORD], "_dl_hwcap2")?;

        // Only the two fields for auditing follow the hook.
        let (dlfcn_hook, dlclose) = (memory.size - 3 * WORD, Code::of(libc, "dlclose")?);
        confirm(hwcap2 < dlfcn_hook && dlclose.uses(dlfcn_hook), "_dl_dlfcn_hook")?;
        let before_hook = [1, 2, 3].map(|words| dlfcn_hook - words * WORD);
        let find_object = Code::of(libc, "_dl_find_object").ok();
        let find_object = find_object.map(|code| code.first_used(before_hook, "_dl_find_object"));
        let find_object = find_object.transpose()?;

        let loader_is_active = clock_gettime - 3 * WORD;
        // In 2.34 and 2.35, `_dl_close` is five words before the first of these two fields.
        let close = find_object.unwrap_or(dlfcn_hook) - 5 * WORD;
        let without_hook = dlclose.uses(loader_is_active).then_some(close - 2 * WORD);
        confirm(without_hook.is_none() || dlclose.uses(close), "_dl_close")?;
        Ok(Self {
            memory,
            tls_size,
            loader_is_active,
            clock_gettime,
            getcpu,
            clock_getres,
            getrandom: Some(next).filter(|&next| next != hwcap2),
            hwcap2,
            find_object,
            dlfcn_hook,
            without_hook,
        })
    }
}

/// The instructions of one of libc's functions, which show where the fields are that it uses.
#[derive(Clone, Copy)]
struct Code<'a>(&'a [u8]);

impl<'a> Code<'a> {
    fn of(libc: &Library<'a>, function: &'static str) -> Result<Self, Mismatch> {
        libc.bytes(function).map(Self)
    }

    /// Whether one of them has the operand `[register + offset]` or `fs:[offset]`.
    fn uses(self, offset: usize) -> bool {
        // The byte before a four-byte displacement is a ModRM byte of mode 2, or else a SIB byte
        // with no index: that for `r12` or that for no register.
        let precedes_displacement = |byte: u8| byte >> 6 == 2 || matches!(byte, 0x24 | 0x25);
        let displacement = (offset as u32).to_le_bytes();
        let is_operand = |&[before, a, b, c, d]: &[u8; 5]| {
            [a, b, c, d] == displacement && precedes_displacement(before)
        };
        self.0.windows(5).filter_map(<[u8]>::first_chunk).any(is_operand)
    }

    /// Which of the places that the field `what` has had is the one in this release.
    fn first_used<const N: usize>(
        self,
        places: [usize; N],
        what: &'static str,
    ) -> Result<usize, Mismatch> {
        places.into_iter().find(|&offset| self.uses(offset)).ok_or(Mismatch::Field(what))
    }
}

/// Fills each word of the structure with its own offset, and asks glibc for the size and alignment.
///
/// # Safety
///
/// `facts` is the `_rtld_global_ro` of `helper`, which is not yet relocated.
unsafe fn probe_tls_size(helper: &Library<'_>, facts: Memory) -> Result<usize, Mismatch> {
    let offsets = (0..facts.size / WORD).map(|index| index * WORD);
    let (mut size, mut align) = (0, 0);
    // SAFETY: the function copies two words, and nothing else sees the structure meanwhile.
    unsafe {
        let ask: extern "C" fn(&mut usize, &mut usize) =
            helper.function("_dl_get_tls_static_info")?;
        let saved: Vec<usize> =
            offsets.clone().map(|at| facts.field::<usize>(at).replace(at)).collect();
        ask(&mut size, &mut align);
        offsets.zip(saved).for_each(|(at, word)| facts.set(at, word));
    }
    confirm(size > Facts::CPU_FEATURES && align == size + WORD, "the size of static TLS")?;
    Ok(size)
}

/// `_rtld_global`: the state that libc shares with its loader.
#[derive(Clone, Copy)]
pub struct State {
    pub memory: Memory,
    /// `_dl_all_dirs`. `__libc_freeres` frees that list as far as `_dl_init_all_dirs`.
    pub directories: usize,
    /// The permissions for the stacks of new threads,
    pub stack_flags: usize,
    /// and their value for stacks that are not executable.
    pub plain_stacks: u32,
    /// `_dl_tls_dtv_slotinfo_list`.
    pub modules: usize,
    pub threads: Threads,
}

impl State {
    /// The program's `struct link_map`.
    pub const FIRST_OBJECT: usize = 0;
    /// The value of `stack_flags` for executable stacks, which is also its default.
    pub const EXECUTABLE_STACKS: u32 = 7;

    /// `list_mutex` is the address of the second of the loader's mutexes.
    pub fn derive(
        [libc, helper]: [&Library<'_>; 2],
        list_mutex: usize,
        release: u32,
    ) -> Result<Self, Mismatch> {
        const MUTEX: usize = 40;
        const AUDIT_STATE: usize = 256;
        let memory = helper.variable("_rtld_global", 512)?;
        let threads = Threads::find(libc, helper)?;
        let modules = libc.described("_thread_db_rtld_global__dl_tls_dtv_slotinfo_list")?;
        let stack_flags = modules.wrapping_sub(2 * WORD);
        // SAFETY: the field is in bounds, and no other thread exists.
        let has_default = stack_flags < threads.head(ThreadList::Used) - memory.start
            && unsafe { memory.get::<u32>(stack_flags) } == Self::EXECUTABLE_STACKS;
        confirm(has_default, "_dl_stack_flags")?;
        // The bits were `PF_R` and `PF_W`, and became `PROT_READ` and `PROT_WRITE`. The default is
        // the same in both, so only the release tells.
        let plain_stacks = if release < 43 { 4 | 2 } else { 1 | 2 };

        // The field is five words after the last of two or three mutexes. It is also two words
        // before the flags, not counting the loader's own link map, which lay there before 2.41.
        let own_map = module_id_field(libc)? + 5 * WORD + AUDIT_STATE;
        let after = |mutexes: usize| list_mutex - memory.start + mutexes * MUTEX + 5 * WORD;
        let directories = [0, own_map].map(|gap| stack_flags.wrapping_sub(2 * WORD + gap));
        let directories = directories.into_iter().find(|&at| at == after(1) || at == after(2));
        let directories = directories.ok_or(Mismatch::Field("_dl_all_dirs"))?;
        Ok(Self { memory, directories, stack_flags, plain_stacks, modules, threads })
    }
}

/// `struct pthread`, which starts at the thread pointer.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub size: usize,
    pub list: usize,
    pub tid: usize,
    /// The kernel's `struct robust_list_head`. The list's last link is in the word before.
    pub robust_list: usize,
    /// The table of blocks of `pthread_getspecific` values,
    pub key_blocks: usize,
    /// and the first block.
    pub first_keys: usize,
    /// A byte, and the value that it has if libc did not allocate the thread's stack.
    pub user_stack: (usize, u8),
    /// From 2.43, the word that the kernel clears when the thread dies. Before, that is `tid`.
    pub join_state: Option<usize>,
    pub stack_size: usize,
    /// The kernel's `struct rseq`, if libc has a fixed place for it.
    pub rseq: Option<usize>,
}

impl Descriptor {
    pub const ALIGN: usize = 64;
    // Compilers and libraries know the header, so it never changes.
    pub const DTV: usize = 8;
    pub const SELF: usize = 16;
    pub const STACK_GUARD: usize = 40;
    pub const POINTER_GUARD: usize = 48;
    /// The rest of the header is padding, where this interpreter keeps its record of the thread,
    pub const RECORD: Range<usize> = 512..Self::FOUND_ADDRESS;
    /// the result of libc's latest look-up if that ignores the hook,
    pub const FOUND_ADDRESS: usize = 632;
    /// and the `struct rseq` if libc leaves the place of that to its loader.
    pub const SPARE_RSEQ: Range<usize> = 640..Self::HEADER_SIZE;
    pub const HEADER_SIZE: usize = 704;
    /// The `join_state` of a running thread that nobody has detached.
    pub const JOINABLE: u32 = 2;

    /// # Safety
    ///
    /// `libc` is glibc's, and not yet relocated.
    pub unsafe fn derive(libc: &Library<'_>, has_rseq: bool) -> Result<Self, Mismatch> {
        let size = libc.described("_thread_db_sizeof_pthread")?;
        let list = libc.described("_thread_db_pthread_list")?;
        let dtv = libc.described("_thread_db_pthread_dtvp")?;
        confirm((dtv, list) == (Self::DTV, Self::HEADER_SIZE), "the header of struct pthread")?;

        let tid = libc.described("_thread_db_pthread_tid")?;
        let cancellation = libc.described("_thread_db_pthread_cancelhandling")?;
        confirm(tid == list + LIST && cancellation == tid + 7 * WORD, "the robust mutex list")?;

        let key_blocks = libc.described("_thread_db_pthread_specific")?;
        let first_keys = cancellation + WORD;
        let block_size = libc.described("_thread_db_sizeof_pthread_key_data_level2")?;
        confirm(first_keys + block_size == key_blocks, "the first block of thread-specific data")?;

        let events = libc.described("_thread_db_pthread_report_events")?;
        confirm(events == key_blocks + 32 * WORD + 1, "the user-stack flag")?;
        // From 2.42 that flag is an enumeration of four bytes, which moves the lock after it.
        let get_attributes = Code::of(libc, "pthread_getattr_np")?;
        let lock = get_attributes.first_used([events + 7, events + 15], "a thread's lock")?;
        let user_stack = if lock == events + 7 { (events + 1, 1) } else { (events + 3, 2) };

        // SAFETY: by the contract.
        let join_state = unsafe { probe_join_state(libc, size)? };
        confirm(join_state.is_none_or(|at| at == lock + 8), "a thread's join state")?;

        // An `_Unwind_Exception` and the start of the stack lie between.
        let last_event = libc.described("_thread_db_pthread_nextevent")?;
        let stack_size = (last_event + WORD).next_multiple_of(16) + 5 * WORD;
        confirm(stack_size < size && get_attributes.uses(stack_size), "the size of a stack")?;

        // Before 2.41 the area ends the structure. Later, libc asks its loader where it is.
        let is_fixed = has_rseq && libc.imports_among(&[b"__rseq_offset"]).next().is_none();
        let rseq = is_fixed.then(|| size - rseq::LEAST_SIZE);
        if let Some(area) = rseq {
            confirm(Code::of(libc, "sched_getcpu")?.uses(area + rseq::CPU), "the rseq area")?;
        }
        Ok(Self {
            size,
            list,
            tid,
            robust_list: tid + 2 * WORD,
            key_blocks,
            first_keys,
            user_stack,
            join_state,
            stack_size,
            rseq,
        })
    }

    /// The descriptor of the thread that has this thread pointer.
    pub fn of(&self, thread_pointer: usize) -> Memory {
        Memory { start: thread_pointer, size: self.size }
    }
}

/// Has libc detach a descriptor in which every field says "joinable", and sees which one changes.
/// Releases that have no such state find that somebody is joining the thread, and change nothing.
///
/// # Safety
///
/// `libc` is glibc's, and its descriptors have this `size`.
unsafe fn probe_join_state(libc: &Library<'_>, size: usize) -> Result<Option<usize>, Mismatch> {
    const BOTH_HALVES: u64 = Descriptor::JOINABLE as u64 * 0x1_0000_0001;
    let mut descriptor = vec![BOTH_HALVES; size / WORD];
    // SAFETY: in either case the function touches only the descriptor, and calls nothing.
    unsafe {
        let detach: unsafe extern "C" fn(*mut u64) -> i32 = libc.function("pthread_detach")?;
        detach(descriptor.as_mut_ptr());
    }
    Ok(descriptor.iter().position(|&word| word != BOTH_HALVES).map(|index| index * WORD))
}

/// Room for as much of glibc's `struct link_map` as libc touches, in words.
pub const LINK_MAP_WORDS: usize = 160;
/// The words of `l_name`, of `l_real`, which follows the fields of `<link.h>`, and of `l_libname`.
pub const LINK_MAP_NAME: usize = 1;
pub const LINK_MAP_SELF: usize = 5;
pub const LINK_MAP_OTHER_NAMES: usize = 7;
/// The word at which its `l_info` starts: a pointer to the dynamic entry for each tag.
pub const LINK_MAP_INFO: usize = 8;

/// The offset of `l_tls_modid`. The last field that libc touches is the one after it.
pub fn module_id_field(libc: &Library<'_>) -> Result<usize, Mismatch> {
    let module_id = libc.described("_thread_db_link_map_l_tls_modid")?;
    confirm(module_id + 2 * WORD <= LINK_MAP_WORDS * WORD, "the end of struct link_map")?;
    Ok(module_id)
}

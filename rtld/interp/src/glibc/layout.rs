//! Where the fields are that glibc's own loader would have filled in.
//!
//! The structures change with every release. So each offset is derived from the libraries
//! themselves, or lies at a fixed distance from one that is, and a second source confirms it.

use alloc::vec::Vec;

use underpin_rtld::glibc::{Library, Memory, Mismatch, ThreadList, Threads, confirm};

use crate::linux::PAGE;

const WORD: usize = size_of::<usize>();
/// The size of a `list_t`, which is a `next` and a `prev` pointer.
const LIST: usize = 2 * WORD;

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
    pub dlfcn_hook: usize,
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
        let clock_gettime = tls_size + 8 * WORD;
        let (getcpu, clock_getres) = (clock_gettime + 3 * WORD, clock_gettime + 4 * WORD);
        let reads_vdso = loads_field(libc, "clock_gettime", clock_gettime)?
            && loads_field(libc, "clock_getres", clock_getres)?;
        confirm(reads_vdso, "the table of vDSO functions")?;

        // Only the two fields for auditing follow the hook.
        let dlfcn_hook = memory.size - 3 * WORD;
        let is_hook = clock_getres < dlfcn_hook && loads_field(libc, "dlclose", dlfcn_hook)?;
        confirm(is_hook, "_dl_dlfcn_hook")?;

        let loader_is_active = tls_size + 5 * WORD;
        Ok(Self {
            memory,
            tls_size,
            loader_is_active,
            clock_gettime,
            getcpu,
            clock_getres,
            dlfcn_hook,
        })
    }
}

/// Whether the first instructions of a function include `mov reg, [reg + offset]`.
fn loads_field(
    libc: &Library<'_>,
    function: &'static str,
    offset: usize,
) -> Result<bool, Mismatch> {
    const MOVE: u8 = 0x8b;
    let is_the_load = |bytes: &[u8]| {
        let (is_wide, has_long_displacement) = (bytes[0] & 0xf8 == 0x48, bytes[2] >> 6 == 2);
        is_wide
            && bytes[1] == MOVE
            && has_long_displacement
            && bytes[3..] == (offset as u32).to_le_bytes()
    };
    Ok(libc.bytes(function)?.windows(7).take(64).any(is_the_load))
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
    /// The `PF_*` flags for the stacks of new threads.
    pub stack_flags: usize,
    pub threads: Threads,
}

impl State {
    /// The program's `struct link_map`.
    pub const FIRST_OBJECT: usize = 0;
    pub const EXECUTABLE: u32 = 1;
    pub const READ_WRITE: u32 = 6;

    pub fn derive(libc: &Library<'_>, helper: &Library<'_>) -> Result<Self, Mismatch> {
        let memory = helper.variable("_rtld_global", 512)?;
        let threads = Threads::find(libc, helper)?;
        let modules = libc.described("_thread_db_rtld_global__dl_tls_dtv_slotinfo_list")?;
        let stack_flags = modules.wrapping_sub(2 * WORD);
        // SAFETY: the field is in bounds, and no other thread exists.
        let has_default = stack_flags < threads.head(ThreadList::Used) - memory.start
            && unsafe { memory.get::<u32>(stack_flags) } == Self::READ_WRITE | Self::EXECUTABLE;
        confirm(has_default, "_dl_stack_flags")?;
        Ok(Self { memory, stack_flags, threads })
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
    pub has_user_stack: usize,
    /// The kernel's `struct rseq`.
    pub rseq: usize,
}

impl Descriptor {
    pub const ALIGN: usize = 64;
    // Compilers and libraries know the header, so it never changes.
    pub const DTV: usize = 8;
    pub const SELF: usize = 16;
    pub const STACK_GUARD: usize = 40;
    pub const POINTER_GUARD: usize = 48;
    /// The rest of the header is padding, where this interpreter keeps a little of its own.
    pub const SPARE: core::ops::Range<usize> = 512..Self::HEADER_SIZE;
    const HEADER_SIZE: usize = 704;
    const RSEQ_SIZE: usize = 32;

    pub fn derive(libc: &Library<'_>, release: u32) -> Result<Self, Mismatch> {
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

        let has_user_stack = libc.described("_thread_db_pthread_report_events")? + 1;
        let follows_keys = has_user_stack == key_blocks + 32 * WORD + 2;
        confirm(follows_keys && has_user_stack + Self::RSEQ_SIZE < size, "the user-stack flag")?;

        // Until 2.40 the area ends the structure. From 2.41 it is wherever `__rseq_offset` says.
        let rseq = if release < 41 { size } else { Self::SPARE.end } - Self::RSEQ_SIZE;
        let robust_list = tid + 2 * WORD;
        Ok(Self { size, list, tid, robust_list, key_blocks, first_keys, has_user_stack, rseq })
    }

    /// The descriptor of the thread that has this thread pointer.
    pub fn of(&self, thread_pointer: usize) -> Memory {
        Memory { start: thread_pointer, size: self.size }
    }
}

/// Room for as much of glibc's `struct link_map` as libc touches, in words.
pub const LINK_MAP_WORDS: usize = 160;
/// The words of `l_name`, and of `l_real`, which follows the fields of `<link.h>`.
pub const LINK_MAP_NAME: usize = 1;
pub const LINK_MAP_SELF: usize = 5;
/// The word at which its `l_info` starts: a pointer to the dynamic entry for each tag.
pub const LINK_MAP_INFO: usize = 8;

/// The last field that libc touches is the count of `thread_local` destructors, after the module id.
pub fn confirm_link_map(libc: &Library<'_>) -> Result<(), Mismatch> {
    let module_id = libc.described("_thread_db_link_map_l_tls_modid")?;
    confirm(module_id + 2 * WORD <= LINK_MAP_WORDS * WORD, "the end of struct link_map")
}

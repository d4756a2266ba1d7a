//! x86-64: variant II, with the thread pointer in the base of `fs`.
//!
//! Each entry point starts with `endbr64`, since it is called through a pointer.

use crate::entry::{self, SHARED, Shared, TlsIndex};
use crate::layout::Variant;
use crate::thread::Dtv;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

pub(crate) const VARIANT: Variant = Variant::X86;

/// Compilers read the stack protector's canary at `fs:0x28`, whatever the C library.
pub(crate) const MIN_THREAD_BLOCK: usize = 64;

pub(crate) const OFFSET_BIAS: usize = 0;

/// The calling thread's thread pointer. If the thread has none yet, this faults.
#[inline]
pub fn thread_pointer() -> *mut u8 {
    let pointer;
    // SAFETY: the psABI has the word at the thread pointer hold its own address.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

/// # Safety
/// `thread_pointer` is aligned, and the thread block that starts there is writable.
pub(crate) unsafe fn init_control_block(thread_pointer: NonNull<u8>) {
    // SAFETY: by the contract.
    unsafe { thread_pointer.cast().write(thread_pointer) };
}

/// `__tls_get_addr`.
///
/// # Safety
/// A runtime is set up, with each thread's vector at a fixed offset.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn get_addr(index: &TlsIndex) -> *mut u8 {
    naked_asm!(
        // Raises the alignment of the function's own section, to keep it in one cache line.
        ".p2align 6",
        ".cfi_startproc",
        "endbr64",
        "mov rax, [rip + {shared} + {dtv_offset}]", // rax: the vector, from the thread pointer
        "mov rdx, [rdi]",
        "sub rdx, [rip + {shared} + {first_id}]",   // rdx: the module's index
        "cmp rdx, fs:[rax + {len}]",
        "jae 2f",
        "mov rax, fs:[rax + {slots}]",
        "mov rax, [rax + rdx * 8]",                 // rax: the block
        "test rax, rax",
        "jz 2f",
        "add rax, [rdi + 8]",
        "ret",
        "2:",
        "jmp {slowly}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        first_id = const offset_of!(Shared, first_id),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        slowly = sym get_addr_slowly,
    )
}

/// `__tls_get_addr` with no fast path. It aligns the stack, as GCC before 4.9.4 did not.
///
/// # Safety
/// A runtime is set up.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn get_addr_slowly(index: &TlsIndex) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "and rsp, -16",
        "call {variable}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        variable = sym entry::variable,
    )
}

// A resolver gets its descriptor's address in `rax`, and returns the variable's offset from the
// thread pointer there. It may change the flags and nothing else. Rust never calls one.

/// The argument is the answer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_static() {
    naked_asm!(
        ".p2align 4",
        ".cfi_startproc",
        "endbr64",
        "mov rax, [rax + 8]",
        "ret",
        ".cfi_endproc",
    )
}

/// The argument is the variable's address.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_undefined() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rax, [rax + 8]",
        "sub rax, fs:[0]",
        "ret",
        ".cfi_endproc",
    )
}

/// The argument holds an offset and, above it, a module's index.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".p2align 6",
        ".cfi_startproc",
        "endbr64",
        "push rcx",
        ".cfi_adjust_cfa_offset 8",
        "push rdx",
        ".cfi_adjust_cfa_offset 8",
        "mov rcx, [rip + {shared} + {dtv_offset}]", // rcx: the vector, from the thread pointer
        "mov edx, [rax + 12]",                      // rdx: the module's index
        "cmp rdx, fs:[rcx + {len}]",
        "jae 2f",
        "mov rcx, fs:[rcx + {slots}]",
        "mov rcx, [rcx + rdx * 8]",                 // rcx: the block
        "test rcx, rcx",
        "jz 2f",
        "movsxd rax, dword ptr [rax + 8]",
        "sub rax, fs:[0]",
        "add rax, rcx",
        ".cfi_remember_state",
        "pop rdx",
        ".cfi_adjust_cfa_offset -8",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        "2:",
        ".cfi_restore_state",
        "pop rdx",
        ".cfi_adjust_cfa_offset -8",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "jmp {slowly}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        slowly = sym resolve_slowly,
    )
}

/// The same with no fast path. It calls ordinary code, so it first saves everything that such code
/// may change: the caller has live values in any register, vector and mask registers included.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_slowly() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "mov rdi, [rax + 8]",              // rdi: the argument
        "mov eax, [rip + {save} + 4]",
        "sub rsp, rax",
        "and rsp, -64",                    // rsp: the save area
        "xor edx, edx",
        "mov eax, [rip + {save}]",         // edx:eax: the components to save
        "test eax, eax",
        "jz 2f",

        // `xsave` leaves most of the area's header as it was, and `xrstor` wants zeros there.
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\offset], rdx",
        ".endr",
        "xsave64 [rsp]",
        "call {variable}",
        "mov rdi, rax",
        "xor edx, edx",
        "mov eax, [rip + {save}]",
        "xrstor64 [rsp]",
        "mov rax, rdi",
        "jmp 3f",

        "2:",
        "fxsave64 [rsp]",
        "call {variable}",
        "fxrstor64 [rsp]",

        "3:",
        "lea rsp, [rbp - 64]",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx",
        "pop \\register",
        ".endr",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        save = sym SAVE_AREA,
        variable = sym entry::described_variable,
    )
}

/// The size of the save area in the high half. In the low half, the state components for `xsave`,
/// or none where there is only `fxsave`.
static SAVE_AREA: AtomicU64 = AtomicU64::new(0);

/// Measures the processor's registers for `resolve_slowly`. A hypervisor traps `cpuid`, so this
/// waits until some descriptor needs it.
pub(crate) fn prepare_slow_path() {
    const OSXSAVE: u32 = 1 << 27;
    /// x87, SSE, AVX, the three parts of AVX-512, and APX. No code that we call uses AMX's tiles.
    const CALLER_SAVED: u32 = 0b1110_0111 | 1 << 19;
    /// The `fxsave` area and the `xsave` header.
    const MIN_SIZE: u32 = 576;

    if SAVE_AREA.load(Acquire) != 0 {
        return;
    }
    let mut enabled = 0u32;
    if __cpuid(1).ecx & OSXSAVE != 0 {
        // SAFETY: the kernel has enabled the instruction, as that bit says.
        unsafe {
            asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _, options(nomem, nostack));
        }
    }
    let components = enabled & CALLER_SAVED;
    let size = (2..32)
        .filter(|component| components >> component & 1 != 0)
        .map(|component| __cpuid_count(0xd, component))
        .fold(MIN_SIZE, |size, place| size.max(place.ebx + place.eax));
    SAVE_AREA.store(u64::from(size) << 32 | u64::from(components), Release);
}

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) mod linux {
    pub const MMAP: u32 = linux_raw_sys::general::__NR_mmap;

    /// # Safety
    /// The call is sound with these arguments.
    pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
        let [a, b, c, d, e, f] = arguments;
        let result;
        // SAFETY: this is the kernel's calling convention.
        unsafe {
            core::arch::asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
                lateout("rcx") _, lateout("r11") _,
                options(nostack),
            );
        }
        result
    }
}

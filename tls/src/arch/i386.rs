//! i386: variant II, with the thread pointer in the base of `gs`.

use crate::argument::Record;
use crate::entry::{self, SHARED, Shared, TlsIndex, VARIES};
use crate::layout::Variant;
use crate::thread::Dtv;
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;

pub(crate) const VARIANT: Variant = Variant::X86;

/// Compilers read the stack protector's canary at `gs:0x14`, whatever the C library.
pub(crate) const MIN_THREAD_BLOCK: usize = 32;

pub(crate) const OFFSET_BIAS: usize = 0;

/// The calling thread's thread pointer. If the thread has none yet, this faults.
#[inline]
pub fn thread_pointer() -> *mut u8 {
    let pointer;
    // SAFETY: the psABI has the word at the thread pointer hold its own address.
    unsafe {
        asm!("mov {}, gs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

/// # Safety
/// `thread_pointer` is aligned, and the thread block that starts there is writable.
pub(crate) unsafe fn init_control_block(thread_pointer: NonNull<u8>) {
    // SAFETY: by the contract.
    unsafe { thread_pointer.cast().write(thread_pointer) };
}

/// Assembly that puts the address of a static in `ecx`. The table's symbol stands for its distance
/// from the instruction that names it, which is one byte after the label.
macro_rules! address_of {
    ($operand:literal) => {
        concat!(
            "call 9f
             .cfi_adjust_cfa_offset 4
          9: pop ecx
             .cfi_adjust_cfa_offset -4
             add ecx, offset _GLOBAL_OFFSET_TABLE_ + 1
             lea ecx, [ecx + {",
            $operand,
            "}@GOTOFF]"
        )
    };
}

/// `___tls_get_addr`, with three underscores, which is what compilers call on i386. It is
/// [`tls_get_addr`](crate::tls_get_addr) with its argument in `eax`.
///
/// # Safety
/// As for that. Rust cannot call it.
#[unsafe(naked)]
pub unsafe extern "C" fn tls_get_addr_in_register() {
    naked_asm!(
        ".cfi_startproc",
        ".hidden {shared}, {variable}, {preserving}",
        address_of!("shared"),
        "mov edx, [eax]",
        "sub edx, [ecx + {first_id}]",    // edx: the module's index
        "mov ecx, [ecx + {dtv_offset}]",  // ecx: the vector, from the thread pointer
        "cmp ecx, {varies}",
        "je 2f",
        "cmp edx, gs:[ecx + {len}]",
        "jae 2f",
        "mov ecx, gs:[ecx + {slots}]",
        "mov ecx, [ecx + edx * 4]",       // ecx: the block
        "test ecx, ecx",
        "jz 2f",
        "mov eax, [eax + 4]",
        "add eax, ecx",
        "ret",
        // GCC keeps values in the floating-point and vector registers across this call.
        "2:",
        address_of!("variable"),
        "jmp {preserving}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        first_id = const offset_of!(Shared, first_id),
        varies = const VARIES,
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        variable = sym entry::variable,
        preserving = sym call_preserving,
    )
}

/// `__tls_get_addr`.
///
/// # Safety
/// A runtime is set up.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn get_addr(index: &TlsIndex) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        ".hidden {in_register}",
        "mov eax, [esp + 4]",
        "jmp {in_register}",
        ".cfi_endproc",
        in_register = sym tls_get_addr_in_register,
    )
}

// That sees for itself whether there is a fast path.
pub(crate) use get_addr as get_addr_slowly;

// A resolver gets its descriptor's address in `eax`, and returns the variable's offset from the
// thread pointer there. It may change the flags and nothing else. Rust never calls one.

/// The argument is the answer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_static() {
    naked_asm!(".cfi_startproc", "mov eax, [eax + 4]", "ret", ".cfi_endproc")
}

/// The argument is the variable's address.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_undefined() {
    naked_asm!(".cfi_startproc", "mov eax, [eax + 4]", "sub eax, gs:[0]", "ret", ".cfi_endproc")
}

/// The argument is the address of a [`Record`].
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".cfi_startproc",
        ".hidden {shared}, {slowly}",
        "push ecx",
        ".cfi_adjust_cfa_offset 4",
        "push edx",
        ".cfi_adjust_cfa_offset 4",
        address_of!("shared"),
        "mov ecx, [ecx + {dtv_offset}]", // ecx: the vector, from the thread pointer
        "mov edx, [eax + 4]",
        "mov edx, [edx + {index}]",      // edx: the module's index
        "cmp edx, gs:[ecx + {len}]",
        "jae 2f",
        "mov ecx, gs:[ecx + {slots}]",
        "mov ecx, [ecx + edx * 4]",      // ecx: the block
        "test ecx, ecx",
        "jz 2f",
        "mov eax, [eax + 4]",
        "mov eax, [eax + {variable}]",
        "sub eax, gs:[0]",
        "add eax, ecx",
        ".cfi_remember_state",
        "pop edx",
        ".cfi_adjust_cfa_offset -4",
        "pop ecx",
        ".cfi_adjust_cfa_offset -4",
        "ret",
        "2:",
        ".cfi_restore_state",
        "pop edx",
        ".cfi_adjust_cfa_offset -4",
        "pop ecx",
        ".cfi_adjust_cfa_offset -4",
        "jmp {slowly}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        index = const offset_of!(Record, index),
        variable = const offset_of!(Record, offset),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        slowly = sym resolve_slowly,
    )
}

/// The same with no fast path.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_slowly() {
    naked_asm!(
        ".cfi_startproc",
        ".hidden {variable}, {preserving}",
        "push ecx",
        ".cfi_adjust_cfa_offset 4",
        "mov eax, [eax + 4]",
        address_of!("variable"),
        "call {preserving}",
        "pop ecx",
        ".cfi_adjust_cfa_offset -4",
        "ret",
        ".cfi_endproc",
        variable = sym entry::described_variable,
        preserving = sym call_preserving,
    )
}

/// Calls the C function at `ecx` with the argument in `eax`, and changes no register but those two.
#[unsafe(naked)]
unsafe extern "C" fn call_preserving() {
    /// 1 where there is only `fxsave`, and 2 where there is `xsave`. A hypervisor traps `cpuid`.
    static HOW_TO_SAVE: AtomicU8 = AtomicU8::new(0);
    naked_asm!(
        ".cfi_startproc",
        ".hidden {how}",
        "push ebp",
        ".cfi_def_cfa_offset 8",
        ".cfi_offset ebp, -8",
        "mov ebp, esp",
        ".cfi_def_cfa_register ebp",
        ".irp register, ebx, edx, ecx, eax",
        "push \\register",
        ".endr",
        ".cfi_offset ebx, -12",
        "2:",
        address_of!("how"),
        "movzx ebx, byte ptr [ecx]",     // ebx: how to save
        "test ebx, ebx",
        "jnz 3f",
        "push ecx",
        "mov eax, 1",
        "cpuid",
        "bt ecx, 27",
        "mov al, 1",
        "adc al, 0",
        "pop ecx",
        "mov [ecx], al",
        "jmp 2b",

        "3:",
        "sub esp, {area}",
        "and esp, -64",                  // esp: the save area
        "cmp ebx, 1",
        "je 4f",
        // `xsave` leaves most of the area's header as it was, and `xrstor` wants zeros there.
        "mov edx, 64",
        "8: mov dword ptr [esp + edx + 508], 0",
        "sub edx, 4",
        "jnz 8b",
        "mov eax, {parts}",
        "xsave [esp]",
        "jmp 5f",
        "4: fxsave [esp]",

        // Ordinary code expects the x87 stack to be empty.
        "5: emms",
        "sub esp, 12",
        "push dword ptr [ebp - 16]",
        "call [ebp - 12]",
        "add esp, 16",
        "mov ecx, eax",
        "cmp ebx, 1",
        "je 6f",
        "mov eax, {parts}",
        "xor edx, edx",
        "xrstor [esp]",
        "jmp 7f",
        "6: fxrstor [esp]",

        "7: mov eax, ecx",
        "mov edx, [ebp - 8]",
        "mov ebx, [ebp - 4]",
        "leave",
        ".cfi_def_cfa esp, 4",
        ".cfi_restore ebx",
        ".cfi_restore ebp",
        "ret",
        ".cfi_endproc",
        how = sym HOW_TO_SAVE,
        // x87, SSE, AVX and the two parts of AVX-512 that 32-bit code has, and where they end.
        parts = const 0b0110_0111,
        area = const 1664,
    )
}

/// The slow path prepares itself, since `___tls_get_addr` needs it too.
pub(crate) fn prepare_slow_path() {}

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) mod linux {
    /// `mmap` itself has an older interface here.
    pub const MMAP: u32 = linux_raw_sys::general::__NR_mmap2;

    /// The compiler keeps three of the kernel's six registers for itself, so this is all assembly.
    ///
    /// # Safety
    /// The call is sound with these arguments.
    pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
        #[unsafe(naked)]
        unsafe extern "C" fn call(number: usize, arguments: &[usize; 6]) -> isize {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, ebx, esi, edi, ebp",
                "push \\register",
                ".cfi_adjust_cfa_offset 4",
                ".cfi_rel_offset \\register, 0",
                ".endr",
                "mov eax, [esp + 24]",
                ".irp register, ebx, ecx, edx, esi, edi, ebp",
                "mov \\register, [eax]",
                "add eax, 4",
                ".endr",
                "mov eax, [esp + 20]",
                "int 0x80",
                ".irp register, ebp, edi, esi, ebx",
                "pop \\register",
                ".cfi_adjust_cfa_offset -4",
                ".cfi_restore \\register",
                ".endr",
                "ret",
                ".cfi_endproc",
            )
        }
        // SAFETY: by the contract.
        unsafe { call(number, &arguments) }
    }
}

//! x86-64.

use core::arch::{asm, naked_asm};
use core::{mem, ptr};

use super::{FirstCall, Personality};

#[inline]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

/// Valgrind's client request `RUNNING_ON_VALGRIND`, which a processor runs as no operation.
pub(crate) fn is_under_valgrind() -> bool {
    let (request, mut answer) = ([0x1001_usize, 0, 0, 0, 0, 0], 0_usize);
    // SAFETY: the rotations add up to two whole turns. Valgrind reads the request, and writes rdx.
    unsafe {
        asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") &raw const request, inout("rdx") answer, options(nostack, readonly),
        )
    };
    answer != 0
}

/// Instruction fetch sees stores on this architecture.
pub(crate) fn code_was_written(_code: &[u8]) {}

/// # Safety
///
/// `resolver` is an IFUNC resolver that is ready to run.
pub(crate) unsafe fn call_resolver(resolver: usize, _hwcaps: impl FnOnce() -> [u64; 2]) -> usize {
    // SAFETY: the caller vouches for the function, which takes no arguments here.
    unsafe {
        mem::transmute::<*const (), extern "C" fn() -> usize>(ptr::with_exposed_provenance(
            resolver,
        ))()
    }
}

pub(crate) const PLT_WORDS: [usize; 2] = [1, 2];

/// Binds a function and jumps to it, with every argument register as its caller left it.
///
/// # Safety
///
/// Only a PLT may come here. It has pushed the relocation's index, then the object.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn lazy_trampoline<T: FirstCall>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_adjust_cfa_offset 16",
        "endbr64",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset rbp, 0",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        // rax counts vector arguments, r10 is the static chain, and cpuid overwrites rbx.
        ".irp register, rbx, rax, rcx, rdx, rsi, rdi, r8, r9, r10",
        "push \\register",
        ".endr",
        ".cfi_rel_offset rbx, -8",
        "sub rsp, {area}",
        "and rsp, -64",
        // ebx: whether the system has enabled xsave, without which there are only xmm registers.
        "mov eax, 1",
        "cpuid",
        "mov ebx, ecx",
        "and ebx, 1 << 27",
        "jz 2f",
        "xor edx, edx",
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\offset], rdx",
        ".endr",
        "mov eax, {parts}",
        "xsave64 [rsp]",
        "jmp 3f",
        "2: fxsave64 [rsp]",
        "3: mov rdi, [rbp + 8]",
        "mov rsi, [rbp + 16]",
        "call {bind}",
        "mov r11, rax",
        "test ebx, ebx",
        "jz 4f",
        "mov eax, {parts}",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "jmp 5f",
        "4: fxrstor64 [rsp]",
        "5: lea rsp, [rbp - 9 * 8]",
        ".irp register, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbx, rbp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa rsp, 24",
        ".cfi_restore rbx",
        ".cfi_restore rbp",
        "add rsp, 16",
        ".cfi_adjust_cfa_offset -16",
        "jmp r11",
        ".cfi_endproc",
        // SSE, AVX and the three parts of AVX-512, which end at this offset of the save area.
        parts = const 0b1110_0110,
        area = const 2688,
        bind = sym T::bind,
    )
}

/// # Safety
///
/// `function(data)` is sound, and so is `P`'s routine if that call is unwound.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_beneath<P: Personality>(
    data: *mut (),
    function: unsafe extern "C" fn(*mut ()),
) {
    naked_asm!(
        ".cfi_startproc",
        // As a four-byte offset, which needs no dynamic relocation since the symbol is hidden.
        ".hidden {personality}",
        ".cfi_personality 0x1b, {personality}",
        "endbr64",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rax",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym P::personality,
    )
}

/// The body of a naked C function with `$count` arguments: it calls `$target` with those, and then
/// its own return address.
#[doc(hidden)]
#[macro_export]
macro_rules! pass_caller {
    (2, $target:path) => { $crate::pass_caller!("rdx", $target) };
    (3, $target:path) => { $crate::pass_caller!("rcx", $target) };
    ($register:literal, $target:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "endbr64",
            concat!("mov ", $register, ", [rsp]"),
            "jmp {target}",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}

pub(crate) const HWCAPS: Option<fn() -> &'static [&'static str]> = Some(microarchitecture_levels);

/// The levels of the x86-64 psABI, section 3.1.1, that this processor and kernel reach.
fn microarchitecture_levels() -> &'static [&'static str] {
    use core::arch::x86_64::{__cpuid, __cpuid_count};
    const LEVELS: &[&str] = &["x86-64-v4", "x86-64-v3", "x86-64-v2"];
    let has = |register: u32, bits: &[u32]| bits.iter().all(|bit| register >> bit & 1 != 0);
    let (basic, extended) = (__cpuid(1).ecx, __cpuid(0x8000_0001).ecx);
    let newer = if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 };
    let mut saved_state = 0;
    if has(basic, &[27]) {
        // SAFETY: that bit says that the instruction is enabled.
        unsafe {
            asm!("xgetbv", in("ecx") 0, out("eax") saved_state, out("edx") _, options(nomem, nostack))
        };
    }
    // SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF.
    let v2 = has(basic, &[0, 9, 13, 19, 20, 23]) && has(extended, &[0]);
    // FMA, MOVBE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT.
    let v3 = v2
        && has(basic, &[12, 22, 28, 29])
        && has(newer, &[3, 5, 8])
        && has(extended, &[5])
        && has(saved_state, &[1, 2]);
    // AVX-512 F, DQ, CD, BW and VL.
    let v4 = v3 && has(newer, &[16, 17, 28, 30, 31]) && has(saved_state, &[5, 6, 7]);
    &LEVELS[[v4, v3, v2].iter().filter(|reached| !**reached).count()..]
}

/// Whether this processor has the levels that an object's `GNU_PROPERTY_X86_ISA_1_NEEDED` asks for.
#[cfg(feature = "linux")]
pub(crate) fn reaches_level_of(object: &underpin_elf::Elf<'_>) -> bool {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    const ISA_1_NEEDED: u32 = 0xc000_8002;
    /// A bit for each level that is known to be reached. Asking the processor is slow.
    static REACHED: AtomicU32 = AtomicU32::new(1);
    let needed = object.gnu_property(ISA_1_NEEDED).unwrap_or(0);
    if needed & !REACHED.load(Relaxed) != 0 {
        REACHED.store((2 << microarchitecture_levels().len()) - 1, Relaxed);
    }
    needed & !REACHED.load(Relaxed) == 0
}

/// At most 16 bytes of code: a function that calls `{target}` with its one argument, and then an
/// address inside itself.
#[cfg(feature = "hosted")]
macro_rules! pass_own_address {
    () => {
        "endbr64; lea rsi, [rip]; jmp {target}"
    };
}
#[cfg(feature = "hosted")]
pub(crate) use pass_own_address;

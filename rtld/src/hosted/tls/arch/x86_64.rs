//! x86-64.

use crate::hosted::tls::OwnData;

pub(in crate::hosted) const MACHINE: u16 = libc::EM_X86_64;
/// `R_X86_64_TPOFF64`.
pub(in crate::hosted) const TPOFF: usize = 18;

/// The calling thread's copy of our data.
#[unsafe(naked)]
pub(in crate::hosted::tls) extern "C" fn own_data() -> *mut OwnData {
    core::arch::naked_asm!(
        define_own_data!(),
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        // The psABI's exact sequence, prefixes included, which a linker may rewrite.
        ".byte 0x66",
        concat!("lea rdi, [rip + ", own_data_symbol!(), "@tlsgd]"),
        ".byte 0x66, 0x66, 0x48",
        "call __tls_get_addr@PLT",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        size = const size_of::<OwnData>(),
    )
}

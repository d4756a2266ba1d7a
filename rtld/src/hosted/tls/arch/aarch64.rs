//! aarch64.

use crate::hosted::tls::OwnData;

pub(in crate::hosted) const MACHINE: u16 = libc::EM_AARCH64;
/// `R_AARCH64_TLS_TPREL`.
pub(in crate::hosted) const TPOFF: usize = 1030;

/// The calling thread's copy of our data.
#[unsafe(naked)]
pub(in crate::hosted::tls) extern "C" fn own_data() -> *mut OwnData {
    core::arch::naked_asm!(
        define_own_data!(),
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        // The ABI's exact sequence for a descriptor, which a linker may rewrite.
        concat!("adrp x0, :tlsdesc:", own_data_symbol!()),
        concat!("ldr x1, [x0, :tlsdesc_lo12:", own_data_symbol!(), "]"),
        concat!("add x0, x0, :tlsdesc_lo12:", own_data_symbol!()),
        concat!(".tlsdesccall ", own_data_symbol!()),
        "blr x1",
        "mrs x1, tpidr_el0",
        "add x0, x0, x1",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        size = const size_of::<OwnData>(),
    )
}

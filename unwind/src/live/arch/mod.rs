//! The architecture that the crate was built for. A port adds one module with these items, and an
//! [`Abi`](crate::plan::Abi).

/// Assembly for the SystemTap probe `libgcc:unwind`, where a debugger that is stepping over a throw
/// learns the landing. `$arguments` says where the stack pointer and the landing pad are.
#[cfg(all(feature = "linux", target_os = "linux"))]
macro_rules! debugger_probe {
    ($arguments:literal) => {
        concat!(
            r#"4: nop
            .pushsection .note.stapsdt, "", %note
            .balign 4
            .4byte 8, 6f - 5f, 3
            .asciz "stapsdt"
            5: .dc.a 4b, _.stapsdt.base, 0
            .asciz "libgcc", "unwind", ""#,
            $arguments,
            // Every probe of a file names the same byte, from which a debugger sees how far the file
            // has been moved since it was linked.
            r#""
            6: .balign 4
            .popsection
            .ifndef _.stapsdt.base
            .pushsection .stapsdt.base, "aGR", %progbits, .stapsdt.base, comdat
            .weak _.stapsdt.base
            .hidden _.stapsdt.base
            _.stapsdt.base: .byte 0
            .popsection
            .endif"#
        )
    };
}

#[cfg(not(all(feature = "linux", target_os = "linux")))]
macro_rules! debugger_probe {
    ($arguments:literal) => {
        ""
    };
}

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86", path = "i386.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
pub(super) mod native;

pub use native::land;
#[allow(unused_imports, reason = "only Linux needs it")]
pub(super) use native::system_call;
pub(super) use native::{
    ABI, BODY_HAS_FRAME, EXCEPTION_DATA, SIGRETURNS, authenticate, capture, leave_signal_frame,
    pseudo_register,
};

pub(super) const RECIPE_WORDS: usize = ABI.callee_saved.len().div_ceil(8);

/// The address of a symbol, or zero if nothing defines it.
macro_rules! weak_address {
    ($symbol:literal) => {
        // SAFETY: this only reads the global offset table.
        unsafe { got_address!(concat!(".weak ", $symbol), $symbol) }
    };
}

//! The exports of libgcc_s, other than unwinding, that cannot be taken from the compiler that links it.
//!
//! Most are newer than some compilers: everything from GCC 11 to GCC 16 is here. Emulated TLS is too,
//! because a compiler's own may need a new glibc. The GCC Internals manual specifies them, in "The GCC
//! low-level runtime library". Only `libgcc_s.so.1` is linked with them.

/// Defines C functions of one symbol version. The recipe takes the version from the symbol's name.
macro_rules! helpers {
    (
        $version:expr;
        $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? { $($body:tt)* })*
    ) => {$(
        #[unsafe(export_name = concat!($version, ".", stringify!($name)))]
        #[allow(unused_unsafe, improper_ctypes_definitions, reason = "vectors stand for `_Float128`")]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: compiled code calls it as the manual says.
            unsafe { $($body)* }
        }
    )*};
}

/// The same, for functions in assembly.
macro_rules! naked_helpers {
    ($version:literal; $(fn $name:ident { $text:expr $(, $($operand:tt)+)? })*) => {$(
        #[unsafe(naked)]
        #[unsafe(export_name = concat!($version, ".", stringify!($name)))]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", $text, ".cfi_endproc" $(, $($operand)+)?)
        }
    )*};
}

mod bit_int;
mod complex;
mod control_flow;
mod conversions;
mod emutls;
mod float;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;
mod per_thread;
mod trampolines;

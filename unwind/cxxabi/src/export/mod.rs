//! The symbols. They are defined in assembly, because stable Rust can make none that is weak, as
//! `operator new` must be. Each has a section of its own, which a linker can drop.

mod classes;
mod functions;

/// Defines the run-time support of C++, served by a type that implements [`System`](crate::System).
///
/// Invoke it once, at the top of the final static library. The program also needs an unwinder, such as
/// `underpin_unwind::export_unwinder!` defines.
///
/// `export_cxxabi!(libc, report = print_line)` needs no such type. It uses the C library's
/// `aligned_alloc`, `free` and `abort`, and ELF thread-local storage. `report` shows a
/// `core::fmt::Arguments` as a line. A thread spins while another initialises a static variable.
///
/// `export_cxxabi!(MySystem, setjmp)` is for a program that is all compiled by
/// `clang -fsjlj-exceptions`. It needs the feature `setjmp` and x86-64, and no unwinder.
#[macro_export]
macro_rules! export_cxxabi {
    (libc, report = $report:expr $(,)?) => {
        $crate::__system_over_libc!(__UnderpinCxxabiLibc, $report);
        $crate::export_cxxabi!(__UnderpinCxxabiLibc);
    };
    ($system:ty) => {
        $crate::__export! {
            $system, tables::Tables, "_Unwind_RaiseException", "_Unwind_Resume_or_Rethrow",
            $crate::__functions! { ".globl": "__gxx_personality_v0" => personality::personality::<F>, }
        }
    };
    ($system:ty, setjmp) => {
        $crate::__export! {
            $system, setjmp::Setjmp, "_Unwind_SjLj_RaiseException", "_Unwind_SjLj_Resume_or_Rethrow",
            $crate::__functions! { ".globl":
                // A table of C has only cleanups, which mean the same as in C++.
                "__gxx_personality_sj0" | "__gcc_personality_sj0" => personality::personality::<F>,
                "_Unwind_SjLj_Register" => setjmp::register::<S>,
                "_Unwind_SjLj_Unregister" => setjmp::unregister::<S>,
                "_Unwind_SjLj_RaiseException" => setjmp::raise::<S>,
                "_Unwind_SjLj_ForcedUnwind" => setjmp::force::<S>,
                "_Unwind_SjLj_Resume" => setjmp::resume::<S>,
                "_Unwind_SjLj_Resume_or_Rethrow" => setjmp::resume_or_rethrow::<S>,
            }
            $crate::__functions! { ".weak": "_Unwind_DeleteException" => delete, }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($system:ty, $module:ident::$flavour:ident, $raise:literal, $reraise:literal, $($more:tt)*) => {
        type __UnderpinCxxabiSystem = $system;

        mod __underpin_cxxabi {
            use $crate::__private::*;

            type S = super::__UnderpinCxxabiSystem;
            type F = $module::$flavour<S>;

            $crate::__with_mangled_sizes!(__language_support, $raise, $reraise);
            $crate::__with_mangled_sizes!(__classes);
            $($more)*
        }
    };
}

/// Defines the macros that depend on the size of a word. `$d` is a dollar sign.
macro_rules! word_size {
    ($d:tt $bytes:literal, $size:literal, $difference:literal) => {
        /// A mangled name that has `size_t` between these two parts.
        macro_rules! with_size {
            ($d before:literal, $d after:literal) => { concat!($d before, $size, $d after) };
        }

        /// How far into a vtable its objects point, if it has no offsets of virtual bases.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __address_point {
            () => { concat!("2 * ", $bytes) };
        }

        /// Invokes a macro with the mangled names of `size_t` and `ptrdiff_t`, and then the other arguments.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __with_mangled_sizes {
            ($d name:ident $d($d more:tt)*) => { $crate::$d name!($size, $difference $d($d more)*); };
        }
    };
}

#[cfg(target_pointer_width = "64")]
word_size!($ 8, "m", "l");
#[cfg(target_pointer_width = "32")]
word_size!($ 4, "j", "i");

/// Assembly that defines one function.
#[doc(hidden)]
#[macro_export]
macro_rules! __function {
    ($binding:literal, $name:expr, $($code:expr),*) => {
        concat!(
            ".pushsection .text.", $name, ", \"ax\", %progbits\n.balign 16\n",
            $binding, " ", $name, "\n.type ", $name, ", %function\n",
            $name, ":\n.cfi_startproc\n", $crate::__enter!(), $($code,)* ".cfi_endproc\n",
            ".size ", $name, ", . - ", $name, "\n.popsection\n",
        )
    };
}

/// Assembly that defines one constant, which a loader may relocate.
#[doc(hidden)]
#[macro_export]
macro_rules! __object {
    ($name:expr, $($data:expr),*) => {
        concat!(
            ".pushsection .data.rel.ro.", $name, ", \"aw\", %progbits\n.balign 8\n",
            ".globl ", $name, "\n.type ", $name, ", %object\n", $name, ":\n", $($data,)*
            "\n.size ", $name, ", . - ", $name, "\n.popsection\n",
        )
    };
}

/// Symbols that are Rust functions. A name may be written in several parts.
#[doc(hidden)]
#[macro_export]
macro_rules! __functions {
    ($binding:literal: $($($($part:literal)+)|+ => $body:path,)*) => {$($(
        ::core::arch::global_asm!($crate::__function!($binding, concat!($($part),+), $crate::__jump!("{}")), sym $body);
    )+)*};
}

/// Symbols that are Rust functions which return an `Outcome`. `$raise` is what throws its exception.
#[doc(hidden)]
#[macro_export]
macro_rules! __throwing_functions {
    ($binding:literal, $raise:literal: $($($($part:literal)+)|+ => $body:path,)*) => {$($(
        ::core::arch::global_asm!(
            $crate::__function!($binding, concat!($($part),+), $crate::__call_and_raise!($raise)),
            body = sym $body,
            unhandled = sym terminate::because_of::<F>,
        );
    )+)*};
}

/// Symbols that call another symbol, which the program may have replaced.
#[doc(hidden)]
#[macro_export]
macro_rules! __forwarding_functions {
    ($binding:literal: $($($($part:literal)+)|+ => $target:expr,)*) => {$($(
        ::core::arch::global_asm!($crate::__function!($binding, concat!($($part),+), $crate::__jump!($target)));
    )+)*};
}

//! The C interface of a [`Registry`](super::Registry).

/// Defines libgcc's `__register_frame` family, and Underpin's two functions for loaders, over a
/// [`Registry`](crate::tables::Registry) that is part of the exported unwinder's tables.
///
/// The family cannot return errors, so `on_failure`, a `fn(&Error)`, is told of them.
///
/// Given an FDE, libgcc's `__register_frame` reads on to a terminator, and LLVM's takes that FDE
/// alone. It is libgcc's unless `as_llvm`, a `fn() -> bool` that may follow `on_failure`, says yes.
///
/// ```
/// use std::alloc::System;
/// use underpin_unwind::tables::{DlIteratePhdr, Registry};
/// use underpin_unwind::{Unwinder, export_registry, export_unwinder};
///
/// static UNWINDER: Unwinder<(DlIteratePhdr, Registry<System>)> =
///     Unwinder::new((DlIteratePhdr, Registry::new(System)));
/// export_unwinder!(UNWINDER);
/// export_registry!(UNWINDER.tables().1, on_failure = |error| eprintln!("{error}"));
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export_registry {
    ($registry:expr) => {
        $crate::export_registry!($registry, on_failure = |_| {});
    };
    ($registry:expr, on_failure = $on_failure:expr) => {
        $crate::export_registry!($registry, on_failure = $on_failure, as_llvm = || false);
    };
    // `is_found` is for `underpin-libgcc`. It says that another source has all of a section's FDEs.
    (
        $registry:expr, on_failure = $on_failure:expr, as_llvm = $as_llvm:expr
        $(, is_found = $is_found:path)?
    ) => {
        const _: () = {
            use ::core::ffi::c_int;

            const __ON_FAILURE: fn(&$crate::Error) = $on_failure;
            const __AS_LLVM: fn() -> bool = $as_llvm;

            fn __registry() -> &'static $crate::tables::Registry<impl ::core::alloc::GlobalAlloc> {
                &$registry
            }

            // libgcc keeps its own records in the caller's `object`. Here it is only handed back.
            $crate::__c_functions! {
                fn __register_frame_info_bases(start: usize, object: usize, text: usize, data: usize) {
                    let section = ::core::ptr::with_exposed_provenance::<u32>(start);
                    if start != 0 && section.read_unaligned() != 0 {
                        let added = __registry().__add_sections(start, &[start], [text as u64, data as u64], object);
                        _ = added.inspect_err(__ON_FAILURE);
                    }
                }
                fn __register_frame_info(start: usize, object: usize) {
                    $(if start != 0 && $is_found(start) {
                        let added = __registry().__add_sections(start, &[], [0; 2], object);
                        _ = added.inspect_err(__ON_FAILURE);
                        return;
                    })?
                    __register_frame_info_bases(start, object, 0, 0)
                }
                fn __register_frame(start: usize) {
                    if start != 0 && __registry().__is_fde(start) && __AS_LLVM() {
                        _ = __registry().add_fde(start).inspect_err(__ON_FAILURE);
                    } else {
                        __register_frame_info_bases(start, 0, 0, 0)
                    }
                }

                fn __register_frame_info_table_bases(
                    table: *const usize,
                    object: usize,
                    text: usize,
                    data: usize
                ) {
                    let count = (0..).take_while(|&index| *table.add(index) != 0).count();
                    let sections = ::core::slice::from_raw_parts(table, count);
                    let added = __registry().__add_sections(table.addr(), sections, [text as u64, data as u64], object);
                    _ = added.inspect_err(__ON_FAILURE);
                }
                fn __register_frame_info_table(table: *const usize, object: usize) {
                    __register_frame_info_table_bases(table, object, 0, 0)
                }
                fn __register_frame_table(table: *const usize) {
                    __register_frame_info_table_bases(table, 0, 0, 0)
                }

                fn __deregister_frame_info_bases(start: usize) -> usize {
                    __registry().__remove_sections(start)
                }
                fn __deregister_frame_info(start: usize) -> usize {
                    __deregister_frame_info_bases(start)
                }
                fn __deregister_frame(start: usize) {
                    __deregister_frame_info_bases(start);
                }

                fn underpin_unwind_register_module(start: usize, end: usize, hdr: usize) -> c_int {
                    let added = start < end && hdr != 0 && __registry().add_module(start..end, hdr).is_ok();
                    if added { 0 } else { -1 }
                }
                fn underpin_unwind_deregister_module(start: usize) {
                    __registry().remove_module(start);
                }
            }
        };
    };
}

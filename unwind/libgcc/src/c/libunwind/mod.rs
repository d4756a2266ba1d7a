//! What LLVM's `libunwind.so.1` exports beyond libgcc's interface.
//!
//! Every shipped file has these, so that whichever comes first in a program's search order serves
//! all of it. A symbol that starts with `as_llvm_` is for `libunwind.so.1` alone, which is linked
//! with it under the rest of that name.

mod cursor;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;

use core::ffi::c_void;

use underpin_unwind::__private::{self as abi, Context, Reason, Trace};
use underpin_unwind::{__c_functions, __entry_points};

use super::{UNWINDER, cannot_register, registry};

__entry_points! {
    fn as_llvm__Unwind_Backtrace(trace: Trace, argument: *mut c_void, _: usize; caller) {
        abi::llvm::backtrace(&UNWINDER, trace, argument, caller)
    }
}

__c_functions! {
    // libgcc's takes its argument for a return address, and looks just before it.
    fn as_llvm__Unwind_FindEnclosingFunction(pc: usize) -> usize {
        let mut bases = [0; 3];
        abi::find_fde(&UNWINDER, pc, &raw mut bases);
        bases[2]
    }

    fn __unw_add_dynamic_fde(fde: usize) {
        _ = registry().add_fde(fde).inspect_err(cannot_register);
    }
    fn __unw_add_dynamic_eh_frame_section(start: usize) {
        _ = registry().add_eh_frame(start).inspect_err(cannot_register);
    }
    fn __unw_remove_dynamic_fde(fde: usize) {
        registry().remove_fde(fde);
    }
    // LLVM's forgets all that was registered under an address, however often that was.
    fn __unw_remove_dynamic_eh_frame_section(start: usize) {
        while registry().remove_eh_frame(start) {}
    }

    // It lists what LLVM's has in its own cache of FDEs, which may be nothing.
    fn unw_iterate_dwarf_unwind_cache(_visit: usize) {}
}

/// No function takes it. It is how a libunwind is told from a libgcc_s.
#[unsafe(export_name = "as_llvm_unw_local_addr_space")]
static LOCAL_ADDRESS_SPACE: &u8 = &0;

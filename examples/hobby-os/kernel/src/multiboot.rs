//! What a multiboot loader, such as QEMU's `-kernel`, tells the kernel.

use core::ffi::CStr;
use core::slice;

#[repr(C)]
pub struct Information {
    _unused: [u32; 4],
    command_line: u32,
    module_count: u32,
    modules: u32,
}

impl Information {
    /// The command line, less its first word, which is the kernel's own name.
    ///
    /// # Safety
    ///
    /// The boot loader wrote `self`, and put what it points to above the kernel.
    pub unsafe fn command(&self) -> &'static str {
        // SAFETY: by the contract.
        let line = unsafe { CStr::from_ptr(self.command_line as _) };
        line.to_str().ok().and_then(|line| line.split_once(' ')).unwrap_or_default().1
    }

    /// The file that was loaded with the kernel, or nothing.
    ///
    /// # Safety
    ///
    /// As for `command`.
    pub unsafe fn first_module(&self) -> &'static [u8] {
        if self.module_count == 0 {
            return &[];
        }
        // SAFETY: by the contract. A module's record begins with its bounds.
        unsafe {
            let [start, end] = (self.modules as *const [u32; 2]).read();
            slice::from_raw_parts(start as _, (end - start) as usize)
        }
    }
}

//! A kernel just large enough to run one program, with its threads, in ring 3.
//!
//! It has one address space, files that can only be read, and no way to map a file, protect a page
//! or sleep on a word. Interrupts are off whenever it runs, so it needs no locks.

#![no_std]

mod archive;
mod cpu;
mod devices;
mod exec;
mod memory;
mod multiboot;
mod syscall;
mod threads;

use archive::Archive;
use cpu::Trap;
use devices::{log, power_off};
use memory::Memory;
use threads::Threads;

/// Everything that the kernel knows.
struct Kernel {
    archive: Archive,
    memory: Memory,
    threads: Threads,
}

/// # Safety
///
/// Only `boot.s` calls this, with what the boot loader gave it.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernel_main(boot: &multiboot::Information) -> ! {
    // SAFETY: this is the start of the only processor, and the boot loader's word is good.
    let (command, archive) = unsafe {
        cpu::set_up();
        (boot.command(), boot.first_module())
    };
    devices::start_timer();
    let (archive, mut memory) = (Archive::new(archive), Memory::new());
    let main_thread = exec::load(command, &archive, &mut memory).unwrap_or_else(|error| {
        log!("cannot start {command}: {error}");
        power_off()
    });
    let mut kernel = Kernel { archive, memory, threads: Threads::new(main_thread) };
    loop {
        match kernel.threads.current().run() {
            Trap::SystemCall => kernel.system_call(),
            Trap::Timer => kernel.threads.switch(),
            Trap::Fault { vector, at } => {
                log!("fault {vector} at {at:#x}");
                power_off()
            }
        }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    log!("{info}");
    power_off()
}

// The precompiled `core` names these, but a panic here never unwinds.
core::arch::global_asm!(
    ".global rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality: _Unwind_Resume: ud2",
);

//! The serial port, the timer and the power switch.

use core::arch::asm;
use core::fmt;

const SERIAL: u16 = 0x3f8;
const INTERRUPT_CONTROLLER: u16 = 0x20;
const TIMER: u16 = 0x40;
/// QEMU's `isa-debug-exit`.
const POWER: u16 = 0xf4;

/// The interrupt controller's eight vectors start here, after the processor's own.
pub const TIMER_VECTOR: usize = 32;

fn send(port: u16, byte: u8) {
    // SAFETY: none of the devices in this module touches memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") byte, options(nomem, nostack)) }
}

/// Writes to the serial port, which in QEMU is never busy.
pub fn print(bytes: &[u8]) {
    bytes.iter().for_each(|&byte| send(SERIAL, byte));
}

pub struct Serial;

impl fmt::Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        print(text.as_bytes());
        Ok(())
    }
}

macro_rules! log {
    ($($line:tt)*) => {{
        let line = format_args!($($line)*);
        _ = core::fmt::write(&mut $crate::devices::Serial, format_args!("kernel: {line}\n"));
    }};
}
pub(crate) use log;

/// Interrupts user mode a thousand times a second.
pub fn start_timer() {
    // Reset the controller; then set its first vector, its wiring, that interrupts need no
    // acknowledgement, and that only the timer's gets through.
    send(INTERRUPT_CONTROLLER, 0x11);
    for setting in [TIMER_VECTOR as u8, 0x04, 0x03, 0xfe] {
        send(INTERRUPT_CONTROLLER + 1, setting);
    }
    // Repeat, dividing a clock of 1.193 MHz.
    send(TIMER + 3, 0x34);
    1193_u16.to_le_bytes().into_iter().for_each(|byte| send(TIMER, byte));
}

pub fn power_off() -> ! {
    send(POWER, 0);
    loop {
        // SAFETY: with interrupts off, this stops the processor.
        unsafe { asm!("hlt", options(nomem, nostack)) }
    }
}

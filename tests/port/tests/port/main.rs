//! Porting, as far as it can be tested with no emulator of a whole machine.

mod architecture;
mod bare_linux;
#[path = "../support/mod.rs"]
mod support;

// These test nothing that depends on the architecture, and are slow in an emulator.
#[cfg(target_arch = "x86_64")]
mod faults;
#[cfg(target_arch = "x86_64")]
mod kit;
#[cfg(target_arch = "x86_64")]
mod ledger;
#[cfg(target_arch = "x86_64")]
mod platform;

// The aarch64 suite has the further tools anyway, and does not run `tools`.
#[cfg(target_arch = "aarch64")]
#[path = "../tools/freebsd.rs"]
mod freebsd;

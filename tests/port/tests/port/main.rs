//! Porting, as far as it can be tested with no emulator of a whole machine.

mod bare_linux;
mod faults;
// The aarch64 suite has the further tools anyway, and does not run `tools`.
#[cfg(target_arch = "aarch64")]
#[path = "../tools/freebsd.rs"]
mod freebsd;
mod kit;
mod ledger;
mod platform;
#[path = "../support/mod.rs"]
mod support;

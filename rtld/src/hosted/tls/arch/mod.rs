//! Our own thread-local data, which stable Rust can define only in assembly.
//!
//! Each architecture reaches it by the general-dynamic model. An initial-exec reference would make
//! glibc refuse to `dlopen` us, since the reserve is larger than its surplus.

/// The data's symbol, which differs between versions of this crate that one program could link.
macro_rules! own_data_symbol {
    () => {
        concat!(
            "underpin_tls_data_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}

/// Defines the data, given its `size`. It is in `.tdata` although it is zero, so that it has an
/// image for us to rewrite.
macro_rules! define_own_data {
    () => {
        concat!(
            ".pushsection .tdata.underpin, \"awT\", %progbits\n",
            ".balign 64\n",
            own_data_symbol!(),
            ": .zero {size}\n",
            ".popsection"
        )
    };
}

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod current;

pub(super) use current::own_data;
pub(in crate::hosted) use current::{MACHINE, TPOFF};

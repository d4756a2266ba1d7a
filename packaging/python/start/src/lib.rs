//! The wheel's `start.so`. `_underpin.py` opens it as Python starts, and its constructor puts the
//! process on the `libgcc_s.so.1` that is beside it.

#![no_std]

// Only the wheel's build has `panic = "abort"`. No other should get the constructor.
#[cfg(panic = "abort")]
mod load;

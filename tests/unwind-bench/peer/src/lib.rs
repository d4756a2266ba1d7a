//! Exports the `_Unwind_*` functions of the `unwinding` crate.

use unwinding as _;

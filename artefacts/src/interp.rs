//! The recipe for `ld-underpin.so`, the program interpreter.

use std::path::Path;

use crate::Builder;
use crate::builder::run;
use crate::error::Result;

impl Builder {
    /// Builds `ld-underpin.so` from the `underpin-interp` crate in `package`.
    pub fn interpreter(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let archive = self.staticlib(package, "underpin_interp")?;
            let exports = "{ global: _dl_debug_state; _r_debug; local: *; };";
            let mut cc = self.link_shared(&archive, "ld-underpin.so", exports, output)?;
            // `_start` applies plain relative relocations only, and some linkers pack them by default.
            run(cc.arg("-Wl,-e,_start,-Bsymbolic,-z,nopack-relative-relocs")).map(drop)
        })
    }
}

//! The recipes for the unwinder: `libgcc_s.so.1` and `libunderpin_unwind.a`.

use std::fs;
use std::path::Path;

use crate::Builder;
use crate::builder::run;
use crate::error::{Error, Result};

impl Builder {
    /// Builds `libgcc_s.so.1` from the `underpin-libgcc` crate in `package`.
    pub fn libgcc_s(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let archive = self.staticlib(package, "underpin_libgcc")?;
            let exports = "GCC_3.0 { global: _Unwind_*; local: *; };";
            let mut cc = self.link_shared(&archive, "libgcc_s.so.1", exports, output)?;
            run(cc.arg("-lc")).map(drop)
        })
    }

    /// Builds `libunderpin_unwind.a` from the `underpin-libgcc` crate in `package`.
    pub fn static_unwinder(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let archive = self.staticlib(package, "underpin_libgcc")?;
            fs::copy(archive, output).map(drop).map_err(Error::about(output))
        })
    }
}

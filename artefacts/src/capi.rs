//! The recipe for `libunderpin.so`, the loader's C interface.

use std::path::Path;

use crate::Builder;
use crate::builder::run;
use crate::error::Result;

impl Builder {
    /// Builds `libunderpin.so` from the `underpin-capi` crate in `package`.
    pub fn capi(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let archive = self.staticlib(package, "underpin_capi")?;
            let exports = "{ global: underpin_*; local: *; };";
            let mut cc = self.link_shared(&archive, "libunderpin.so", exports, output)?;
            // Loaded code points into this library, so it must never be unloaded. It needs
            // libgcc_s so that the process has one unwinder, and that one is the host's.
            cc.args(["-Wl,-z,nodelete,-Bsymbolic,--no-as-needed", "-lgcc_s", "-lc"]);
            // `fork` prepares in the reverse order of registration. Starting first puts our handler
            // last, so that no other waits for a lock of its own while we hold ours.
            cc.arg("-Wl,-z,initfirst");
            run(&mut cc).map(drop)
        })
    }
}

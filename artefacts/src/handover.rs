//! The recipes for the library through which `underpin run` takes a process over.

use std::path::Path;

use crate::Builder;
use crate::builder::run;
use crate::error::Result;

impl Builder {
    /// The names of the files that [`Builder::handover`] builds for the Rust `target`: one for each
    /// name that glibc may give the processor. The first is the usual one.
    pub fn handover_files(target: &str) -> &'static [&'static str] {
        match target.starts_with("x86_64-") {
            true => &[
                "handover-x86_64.so",
                "handover-haswell.so",
                "handover-xeon_phi.so",
                "handover-i686.so",
            ],
            false => &["handover-aarch64.so"],
        }
    }

    /// Builds one of [`Builder::handover_files`] from the `underpin-handover` crate in `package`.
    /// The name of `output` says which.
    pub fn handover(&self, package: &Path, output: &Path) -> Result<()> {
        let is_32_bit = output.ends_with("handover-i686.so");
        self.produce(package, output, |output| {
            if is_32_bit {
                return self.idle_auditor(output);
            }
            let archive = self.staticlib(package, "underpin_handover")?;
            let exports = "{ global: la_version; local: *; };";
            let mut cc = self.link_shared(&archive, "underpin-handover.so", exports, output)?;
            cc.arg("-Wl,-Bsymbolic,-z,noseparate-code,--strip-all");
            // Old releases of glibc do not know packed relocations.
            run(cc.arg("-Wl,-z,nopack-relative-relocs")).map(drop)
        })
    }

    /// An auditor for 32-bit programs that does nothing. Without one, glibc would print an error.
    fn idle_auditor(&self, output: &Path) -> Result<()> {
        let source = "unsigned la_version(unsigned version) { return version; }\n";
        let mut cc = self.cc();
        cc.args(["-m32", "-O2", "-fPIC", "-shared", "-nostdlib", "-s", "-Wl,-z,noseparate-code"]);
        cc.args(self.hardening());
        run(cc.arg(self.write_scratch("idle_auditor.c", source)?).arg("-o").arg(output)).map(drop)
    }
}

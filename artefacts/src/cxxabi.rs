//! The recipe for `libunderpin_cxxabi.a`: the C++ runtime, joined to the static unwinder.

use std::path::Path;

use crate::Builder;
use crate::builder::run;
use crate::error::Result;
use crate::libgcc::once;

/// The runtime's symbols, as patterns for `objcopy`. Rust's own names are mangled like those of C++,
/// but end in a hash.
const EXPORTS: [&str; 5] =
    ["__cxa_*", "__gxx_personality_v0", "__dynamic_cast", "!_ZN*17h????????????????E*", "_Z*"];

impl Builder {
    /// Builds `libunderpin_cxxabi.a` from the `underpin-cxxabi-linux` crate in `package`, and the file
    /// that [`Builder::static_unwinder`] built.
    ///
    /// Like that, it is an object file. So a linker takes all of it, and has no reason to take any of the
    /// runtime that is inside `libstdc++.a`.
    pub fn cxxabi(&self, package: &Path, unwinder: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let archive = self.staticlib(package, "underpin_cxxabi_linux")?;
            let (whole, runtime) = (self.scratch("cxxabi_whole.o"), self.scratch("cxxabi.o"));
            run(self
                .cc()
                .args(["-r", "-nostdlib", "-Wl,-u,__cxa_throw", "-o"])
                .arg(&whole)
                .arg(archive))?;

            let mut objcopy = self.binutil("objcopy")?;
            objcopy.args([
                "--strip-debug",
                "--wildcard",
                "--remove-section=.group",
                "--remove-section=.llvm*",
            ]);
            objcopy.args(EXPORTS.map(|pattern| format!("--keep-global-symbol={pattern}")));
            run(objcopy.arg(&whole))?;

            let group = once::GROUP.replace("underpin_unwind", "underpin_cxxabi");
            let mut cc = self.cc();
            cc.args(self.keep_only_what_is_used()).args(["-r", "-nostdlib", "-o"]).arg(&runtime);
            run(cc.arg(self.write_scratch("cxxabi_once.s", &group)?).arg(whole))?;
            once::fill_group(&runtime)?;

            let mut cc = self.cc();
            cc.args(["-r", "-nostdlib", "-o"]).args([output, &runtime, unwinder]);
            run(cc.args(self.hardening())).map(drop)
        })
    }
}

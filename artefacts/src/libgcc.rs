//! The recipes for the unwinder: `libgcc_s.so.1` and `libunderpin_unwind.a`.
//!
//! Programs also get arithmetic and emulated TLS from libgcc_s, so a replacement must export all
//! that the toolchain's own does. The unwinding interface is ours; the rest is the compiler's.

mod exports;
mod helpers;

use std::path::{Path, PathBuf};
use std::process::Command;

use underpin_elf::Machine;

use self::exports::Exports;
use crate::Builder;
use crate::builder::run;
use crate::error::{Error, Result};

const SONAME: &str = "libgcc_s.so.1";

/// What the `underpin-libgcc` crate defines in place of GCC's unwinder, as linker patterns.
const UNWINDING: [&str; 5] = [
    "_Unwind_*",
    "__register_frame*",
    "__deregister_frame*",
    "__frame_state_for",
    "__gcc_personality_v0",
];

/// What it defines besides.
const EXTENSIONS: &str = "underpin_unwind_*";

impl Builder {
    /// The licence notice that must go wherever the file built by [`Builder::libgcc_s`] does.
    pub const GCC_NOTICE: &str = include_str!("libgcc/NOTICE");

    /// Builds `libgcc_s.so.1` from the `underpin-libgcc` crate in `package`.
    pub fn libgcc_s(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let exports = Exports::read(&self.toolchain_file(SONAME)?)?;
            let unwinder = self.unwinder_object(package)?;
            let helpers = self.helper_inputs(&exports)?;

            let mut cc = self.link_shared(&unwinder, SONAME, &exports.version_script(), output)?;
            cc.args(helpers).args(["-O2", "-fPIC", "-lc"]);
            // A symbol that the crate lacks is an error here, not in some user's program.
            cc.arg("-Wl,--no-undefined-version");
            // With two segments instead of four, the pages that the loader touches bring in the
            // code beside them. There is no `-Bsymbolic`: sanitisers and other unwinders interpose
            // on the few calls that libgcc_s makes to its own exports.
            cc.arg("-Wl,-z,noseparate-code");
            // The unwinder's weak references to a C++ runtime are for static links. Here they could
            // bind to a plugin's own runtime, which the loader would then never unload.
            let imports =
                run(self.binutil("nm")?.args(["-u", "--format=just-symbols"]).arg(&unwinder))?;
            let is_cxx =
                |name: &&str| ["_Z", "__cxa_", "__gxx_"].iter().any(|p| name.starts_with(p));
            cc.args(imports.lines().filter(is_cxx).map(|name| format!("-Wl,--defsym={name}=0")));
            if exports.machine == Machine::X86_64 {
                // Rust marks no object for the shadow stack, and one unmarked library turns it off.
                cc.arg("-Wl,-z,shstk");
            }
            run(&mut cc).map(drop)
        })
    }

    /// Builds `libunderpin_unwind.a` from the `underpin-libgcc` crate in `package`.
    ///
    /// Link it with `-Wl,-u,_Unwind_RaiseException`. A program whose own objects name no unwinding
    /// symbol would otherwise take nothing from it, and get the system's unwinder.
    pub fn static_unwinder(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let unwinder = self.unwinder_object(package)?;
            run(self.binutil("ar")?.arg("rcsD").arg(output).arg(unwinder)).map(drop)
        })
    }

    /// The crate as one object file in which only the C interface is global. Being one, it
    /// replaces all of `libgcc_eh.a`'s unwinder or none, and its copy of Rust's `core` and compiler
    /// built-ins cannot clash with those of another library.
    fn unwinder_object(&self, package: &Path) -> Result<PathBuf> {
        let archive = self.staticlib(package, "underpin_libgcc")?;
        let object = self.scratch("underpin_unwind.o");
        self.extract(&[archive], ["_Unwind_RaiseException"], &object)?;

        let mut objcopy = self.binutil("objcopy")?;
        objcopy.args(["--strip-debug", "--wildcard"]);
        for pattern in UNWINDING.iter().chain([&EXTENSIONS]) {
            objcopy.arg(format!("--keep-global-symbol={pattern}"));
        }
        // A debugger needs every probe of a program to name the same symbol.
        objcopy.arg("--keep-global-symbol=_.stapsdt.base");
        // The linker keeps one section group of each name, and would drop what are now our private
        // copies in favour of another Rust library's.
        objcopy.args(["--remove-section=.group", "--remove-section=.llvm*"]);
        run(objcopy.arg(&object))?;
        Ok(object)
    }

    /// Joins into `object` those members of `archives` that `symbols` need.
    fn extract<'a>(
        &self,
        archives: &[PathBuf],
        symbols: impl IntoIterator<Item = &'a str>,
        object: &Path,
    ) -> Result<()> {
        let mut cc = self.cc();
        cc.args(["-r", "-nostdlib", "-o"]).arg(object);
        cc.args(symbols.into_iter().map(|symbol| format!("-Wl,-u,{symbol}")));
        run(cc.arg("-Wl,--start-group").args(archives).arg("-Wl,--end-group")).map(drop)
    }

    /// One of the compiler's own libraries.
    fn toolchain_file(&self, name: &str) -> Result<PathBuf> {
        let mut cc = self.cc();
        let path = PathBuf::from(run(cc.arg(format!("-print-file-name={name}")))?.trim_end());
        // The driver repeats the bare name when it finds nothing.
        if path == Path::new(name) {
            let cause = format!("it has no {name}; building {SONAME} needs GCC's libraries");
            return Err(Error::new(cc.get_program().display(), cause));
        }
        Ok(path)
    }

    /// A program of the binutils that go with the compiler, which may be a cross compiler.
    fn binutil(&self, name: &str) -> Result<Command> {
        Ok(Command::new(run(self.cc().arg(format!("-print-prog-name={name}")))?.trim_end()))
    }
}

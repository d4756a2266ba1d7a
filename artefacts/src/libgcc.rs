//! The recipes for the unwinder: `libgcc_s.so.1`, `libunwind.so.1` and `libunderpin_unwind.a`.
//!
//! All three come from one object file. Programs also get arithmetic and emulated TLS from libgcc_s,
//! so a replacement must export those too: see [`helpers`].

mod exports;
mod helpers;
mod old_libc;
pub(crate) mod once;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use underpin_elf::{Binding, Elf};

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

/// What it defines besides: our own functions, and those that only LLVM's unwinder has.
const EXTENSIONS: [&str; 3] = ["underpin_unwind_*", "unw_*", "__unw_*"];

/// What the crate puts before the name of a definition that is for `libunwind.so.1` alone.
const AS_LLVM: &str = "as_llvm_";

impl Builder {
    /// The licence notice that must go wherever the file built by [`Builder::libgcc_s`] does.
    pub const GCC_NOTICE: &str = include_str!("libgcc/NOTICE");

    /// A builder whose unwinders count their work for `underpin stat`.
    #[must_use]
    pub fn counting(&self) -> Self {
        let mut builder = self.clone();
        builder.features = "counting";
        builder
    }

    /// Builds `libgcc_s.so.1` from the `underpin-libgcc` crate in `package`.
    pub fn libgcc_s(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let mut exports = Exports::read(&self.toolchain_file(SONAME)?)?;
            if self.is_for_musl() {
                // Its loader cannot bind to an older version of a symbol, which is all that these have.
                exports.symbols.retain(|symbol| !helpers::is_cpu_model(&symbol.name));
            }
            let unwinder = self.unwinder_object(package)?;
            self.keep_global(&unwinder, &[helpers::OURS])?;
            self.adopt_our_helpers(&unwinder, &mut exports)?;
            let helpers = self.helper_inputs(&exports)?;

            let mut cc =
                self.link_unwinder(&unwinder, SONAME, &exports.version_script(), output)?;
            // A symbol that the crate lacks is an error here, not in some user's program.
            cc.args(helpers).args(["-O2", "-fPIC", "-fno-common", "-Wl,--no-undefined-version"]);
            run(cc.arg(self.c_library()?)).map(drop)
        })
    }

    /// Builds `libunwind.so.1`, which stands in for LLVM's, from the same crate.
    ///
    /// It is a whole unwinder, so that it works beside any `libgcc_s.so.1`. Its symbols have no
    /// versions, like LLVM's.
    pub fn libunwind(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let unwinder = self.unwinder_object(package)?;
            let mut objcopy = self.binutil("objcopy")?;
            for symbol in global_symbols(&unwinder)? {
                if let Some(name) = symbol.strip_prefix(AS_LLVM) {
                    objcopy.arg(format!("--redefine-sym={name}=as_gcc_{name}"));
                    objcopy.arg(format!("--redefine-sym={symbol}={name}"));
                }
            }
            run(objcopy.arg(&unwinder))?;
            self.keep_global(&unwinder, &[])?;

            let exports = [&UNWINDING[..3], &EXTENSIONS].concat().join("; ");
            let script = format!("{{ global: {exports}; local: *; }};");
            let mut cc = self.link_unwinder(&unwinder, "libunwind.so.1", &script, output)?;
            run(cc.arg(self.c_library()?)).map(drop)
        })
    }

    /// Builds `libunderpin_unwind.a` from the same crate.
    ///
    /// In spite of its name it is an object file, which a linker always takes. From an archive it
    /// would take nothing unless the program's own code named an unwinding function, and the program
    /// would get the system's unwinder.
    pub fn static_unwinder(&self, package: &Path, output: &Path) -> Result<()> {
        self.produce(package, output, |output| {
            let unwinder = self.unwinder_object(package)?;
            self.keep_global(&unwinder, &[])?;
            let mut cc = self.cc();
            cc.args(self.keep_only_what_is_used()).args(["-r", "-nostdlib", "-o"]).arg(output);
            cc.arg(self.write_scratch("once.s", once::GROUP)?).arg(unwinder);
            run(cc.args(self.hardening()))?;
            once::fill_group(output)
        })
    }

    fn is_for_musl(&self) -> bool {
        self.target.ends_with("-musl")
    }

    /// What the shared unwinders are linked against. musl has no symbol versions to choose among.
    fn c_library(&self) -> Result<OsString> {
        Ok(if self.is_for_musl() { "-lc".into() } else { self.old_libc()?.into() })
    }

    /// The crate as one object file. Being one, it replaces all of `libgcc_eh.a`'s unwinder or none.
    fn unwinder_object(&self, package: &Path) -> Result<PathBuf> {
        let archive = self.staticlib(package, "underpin_libgcc")?;
        let object = self.scratch("underpin_unwind.o");
        self.extract(&archive, ["_Unwind_RaiseException"], &object)?;
        Ok(object)
    }

    /// Makes every symbol local but the C interface and `others`. The object's copy of Rust's `core`
    /// and compiler built-ins then cannot clash with those of another library.
    fn keep_global(&self, object: &Path, others: &[&str]) -> Result<()> {
        let mut objcopy = self.binutil("objcopy")?;
        objcopy.args(["--strip-debug", "--wildcard"]);
        for pattern in UNWINDING.iter().chain(&EXTENSIONS).chain(others) {
            objcopy.arg(format!("--keep-global-symbol={pattern}"));
        }
        // A debugger needs every probe of a program to name the same symbol.
        objcopy.arg("--keep-global-symbol=_.stapsdt.base");
        // The linker keeps one section group of each name, and would drop what are now our private
        // copies in favour of another Rust library's.
        objcopy.args(["--remove-section=.group", "--remove-section=.llvm*"]);
        run(objcopy.arg(object)).map(drop)
    }

    /// As [`Self::link_shared`], with the flags that both shared unwinders need.
    fn link_unwinder(
        &self,
        object: &Path,
        soname: &str,
        script: &str,
        output: &Path,
    ) -> Result<Command> {
        let mut cc = self.link_shared(object, soname, script, output)?;
        // With two segments instead of four, the pages that the loader touches bring in the code
        // beside them. There is no `-Bsymbolic`: sanitisers and other unwinders interpose on the few
        // calls that libgcc_s makes to its own exports.
        cc.arg("-Wl,-z,noseparate-code");
        cc.arg("-T").arg(self.write_scratch("layout.ld", include_str!("libgcc/layout.ld"))?);
        // Old releases of glibc do not know packed relocations.
        cc.arg("-Wl,-z,nopack-relative-relocs");
        // The unwinder's weak references to a C++ runtime are for static links. Here they could bind
        // to a plugin's own runtime, which the loader would then never unload.
        let is_cxx = |name: &&String| {
            ["_Z", "__cxa_", "__gxx_", "__wrap_"].iter().any(|p| name.starts_with(p))
        };
        let symbols = global_symbols(object)?;
        cc.args(symbols.iter().filter(is_cxx).map(|name| format!("-Wl,--defsym={name}=0")));
        Ok(cc)
    }

    /// Joins into `object` those members of `archive` that `symbols` need.
    fn extract<'a>(
        &self,
        archive: &Path,
        symbols: impl IntoIterator<Item = &'a str>,
        object: &Path,
    ) -> Result<()> {
        let mut cc = self.cc();
        cc.args(["-r", "-nostdlib", "-o"]).arg(object);
        cc.args(symbols.into_iter().map(|symbol| format!("-Wl,-u,{symbol}")));
        run(cc.arg(archive)).map(drop)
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
    pub(crate) fn binutil(&self, name: &str) -> Result<Command> {
        Ok(Command::new(run(self.cc().arg(format!("-print-prog-name={name}")))?.trim_end()))
    }
}

/// The names of all that an object file defines for others or needs from them.
fn global_symbols(object: &Path) -> Result<Vec<String>> {
    let list = |bytes: &[u8]| -> std::result::Result<_, Box<dyn std::error::Error>> {
        let table = Elf::parse(bytes)?.sections()?.symbols()?.ok_or("it has no symbols")?;
        let global = table.iter().filter(|(_, symbol)| symbol.binding() != Binding::Local);
        global.map(|(_, symbol)| Ok(table.name(&symbol)?.to_str()?.to_owned())).collect()
    };
    list(&fs::read(object).map_err(Error::about(object))?).map_err(Error::about(object))
}

//! The link commands for a userland: `ld.so`, the libc, the C++ runtime and programs.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use xtask::{Fixture, Target, fixture_path, paths};

use super::{example, rust};

/// What differs from one operating system to the next.
pub(crate) struct Port {
    /// Builds a part of the glue: `ld`, `cxxabi` or `static-runtime`.
    pub glue: fn(&str) -> PathBuf,
    /// The version script of `ld.so`.
    pub ld_exports: PathBuf,
    /// The folder with `os.h`.
    pub os_header: PathBuf,
    /// Objects that everything which makes system calls must link.
    pub system_calls: Vec<PathBuf>,
    /// Where `ld.so` is at run time, if not where it is built.
    pub interpreter: Option<&'static str>,
}

/// How a program gets its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linking {
    /// From shared libraries, through `ld.so`.
    Dynamic,
    /// It is all in the program.
    Static,
}

/// The libraries of one operating system.
pub struct Userland {
    port: Port,
    /// The program interpreter.
    pub ld: PathBuf,
    /// The C library.
    pub libc: PathBuf,
    /// The unwinder and the C++ runtime.
    pub cxx: PathBuf,
    static_runtime: OnceLock<PathBuf>,
    forged: OnceLock<PathBuf>,
}

const LIBC: [&str; 5] = ["exit.c", "malloc.c", "print.c", "string.c", "thread.c"];

impl Port {
    /// Compiles against the example's headers, and links nothing of the build machine's.
    pub fn bare(&self, fixture: Fixture) -> Fixture {
        let underpin = paths::root().join("rtld/src/libc_support");
        let folders = [underpin, example("libc/include"), self.os_header.clone()];
        fixture
            .flags(["-O2", "-Wall", "-Werror", "-nostdlib", "-fno-stack-protector"])
            .flag("-fasynchronous-unwind-tables")
            .flags(folders.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]))
            .link_arg("-Wl,--no-as-needed,--gc-sections,--strip-debug,-z,noexecstack")
    }

    /// An object of the libc, which must not be optimised into calls to itself.
    pub fn libc_object(&self, name: &str) -> PathBuf {
        let object = self.bare(Fixture::object()).flags(["-fPIC", "-ffreestanding"]);
        object.source(example("libc").join(name)).build()
    }

    fn library(&self, name: &str) -> Fixture {
        self.bare(Fixture::library(name)).link_arg(format!("-Wl,-soname,{name},--eh-frame-hdr"))
    }

    /// An `ld.so`, made of the part of the glue that has this name.
    pub fn interpreter(&self, glue: &str) -> PathBuf {
        let ld = self.rust_library("ld.so", (self.glue)(glue), &self.ld_exports);
        ld.link_arg("-Wl,-e,_start,-Bsymbolic").build()
    }

    /// A library made of a Rust archive, which exports only what `exports` lists.
    fn rust_library(&self, name: &str, archive: PathBuf, exports: &Path) -> Fixture {
        self.library(name)
            .link_arg(format!("-Wl,--version-script={}", exports.display()))
            .link_args(["-Wl,-z,defs,-z,now", "-Wl,--whole-archive"])
            .link_arg(archive)
            .link_arg("-Wl,--no-whole-archive")
            .link_args(&self.system_calls)
    }
}

fn toolchain(name: &str) -> PathBuf {
    Target::tested().system_library(name)
}

impl Userland {
    pub(crate) fn build(port: Port) -> Self {
        let ld = port.interpreter("ld");
        let libc = port.library("libc.so").link_args(LIBC.map(|name| port.libc_object(name)));
        let libc = libc.link_args(&port.system_calls).link_arg(toolchain("libgcc.a"));
        let libc = libc.link_arg(&ld).link_arg("-Wl,-z,defs").build();
        let cxx = port.rust_library(
            "libcxxabi.so",
            (port.glue)("cxxabi"),
            &example("glue/cxxabi/exports.map"),
        );
        let cxx = cxx.link_args([&libc, &ld]).build();
        let (static_runtime, forged) = Default::default();
        Self { port, ld, libc, cxx, static_runtime, forged }
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// The shared libraries that every program may need.
    pub fn libraries(&self) -> [&Path; 3] {
        [&self.cxx, &self.libc, &self.ld]
    }

    /// What comes after a program's or a library's own objects. The compiler's `crtbeginS.o` has
    /// `__dso_handle`, and calls `__cxa_finalize` when its library is unloaded.
    fn finish(&self, fixture: Fixture, runtime: &[&Path]) -> Fixture {
        fixture
            .link_arg(toolchain("crtbeginS.o"))
            .link_args(runtime)
            .link_arg(toolchain("libgcc.a"))
            .link_args(&self.port.system_calls)
            .link_arg(toolchain("crtendS.o"))
    }

    /// A shared library that is still to be given its sources.
    pub fn library(&self, name: &str) -> Fixture {
        self.finish(self.port.library(name), &self.libraries())
    }

    /// A program that is still to be given its sources.
    pub fn program(&self, name: &str, linking: Linking) -> Fixture {
        let program = self.port.bare(Fixture::program(name)).link_arg("-Wl,--eh-frame-hdr");
        let program = program.link_arg(self.port.libc_object("start.c"));
        if linking == Linking::Static {
            let glue = self.static_runtime.get_or_init(|| (self.port.glue)("static-runtime"));
            let libc = LIBC.map(|name| self.port.libc_object(name));
            let program = program.link_arg("-static").link_args(libc);
            return self.finish(program, &[glue]);
        }
        let interpreter = self.port.interpreter.map_or(self.ld.as_path(), Path::new);
        let program = program.link_arg(format!("-Wl,--dynamic-linker={}", interpreter.display()));
        // On Linux a test's files are in a folder of their own. The hobby OS has them in /lib.
        let beside =
            self.port.interpreter.is_none().then_some("-Wl,--disable-new-dtags,-rpath,$ORIGIN");
        self.finish(program.link_args(beside), &self.libraries())
    }

    /// The example's `libforged.so`.
    pub fn forged(&self) -> &Path {
        self.forged.get_or_init(|| {
            // objforge has not been ported, so there the shape is an ordinary C++ object.
            if Target::tested().is_port() {
                let library = self.library("libforged.so").flag("-I").flag(example("programs"));
                return library.source(fixture_path!("square.cpp")).build();
            }
            let archive = rust::forged();
            let library =
                self.port.rust_library("libforged.so", archive, &example("forged/exports.map"));
            library.link_args(self.libraries()).build()
        })
    }
}

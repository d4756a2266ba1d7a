//! Builds C, C++ and assembly fixtures, and keeps the results under `target/fixtures/`.
//!
//! Each source is compiled once for each set of flags, however many ways it is linked. A result's
//! folder is named after everything that went into it, so tests that run at once can share it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use crate::{Run, Target, paths, tool};

/// A family of compilers. A source's extension chooses between C and C++.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compiler {
    /// `cc` and `c++`, or the target's cross compilers.
    Gcc,
    /// clang 19.
    Clang,
    /// clang 16, for `-fsjlj-exceptions`, with which clang 19 loses some handlers.
    Clang16,
    /// GCC 16 from conda-forge, which builds for x86-64 and glibc 2.17.
    NewestGcc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Program,
    Library,
    Object,
}

/// A program, shared library or object file to build.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fixture {
    kind: Kind,
    name: String,
    target: Target,
    compiler: Compiler,
    sources: Vec<PathBuf>,
    flags: Vec<OsString>,
    link_args: Vec<OsString>,
}

impl Fixture {
    /// A program called `name`.
    pub fn program(name: &str) -> Self {
        Self::new(Kind::Program, name)
    }

    /// A shared library whose file is called `name`. It gets no `SONAME` unless one is asked for.
    pub fn library(name: &str) -> Self {
        Self::new(Kind::Library, name).flag("-fPIC")
    }

    /// An object file, from exactly one source.
    pub fn object() -> Self {
        Self::new(Kind::Object, "")
    }

    fn new(kind: Kind, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            target: Target::tested(),
            compiler: Compiler::Gcc,
            sources: Vec::new(),
            flags: Vec::new(),
            link_args: Vec::new(),
        }
    }

    /// Chooses the compiler, which is otherwise GCC.
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler, ..self }
    }

    /// Chooses the architecture, which is otherwise the one under test.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Adds a source file: see [`fixture_path!`](crate::fixture_path).
    pub fn source(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.push(path.into());
        self
    }

    /// Adds generated source text. The extension of `file_name` gives its language.
    pub fn generated(self, file_name: &str, text: &str) -> Self {
        let folder = folder_for("sources", (file_name, text));
        let _lock = paths::lock(&folder);
        let path = folder.join(file_name);
        if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
            paths::write(&path, text);
        }
        self.source(path)
    }

    /// Adds a flag for both compiling and linking.
    pub fn flag(self, flag: impl AsRef<OsStr>) -> Self {
        self.flags([flag])
    }

    /// Adds flags for both compiling and linking.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Adds a flag or a file for linking only, after the objects.
    pub fn link_arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.link_args([arg])
    }

    /// Adds flags or files for linking only, after the objects.
    pub fn link_args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.link_args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Depends on a shared library by its file name, found at run time through a `RUNPATH`.
    pub fn needs(self, library: impl AsRef<Path>) -> Self {
        let library = library.as_ref();
        let folder = library.parent().expect("a library has a folder");
        let name = library.file_name().expect("a library has a name");
        self.link_args(["-Wl,--push-state,--no-as-needed".as_ref(), "-L".as_ref(), folder])
            .link_arg(["-l:".as_ref(), name].join(OsStr::new("")))
            .link_args(["-Wl,--pop-state", "-Xlinker", "-rpath", "-Xlinker"])
            .link_arg(folder)
    }

    /// Builds it, unless that has been done, and returns its path.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        self.try_build().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Builds it, or returns the failed command with the compiler's messages.
    pub fn try_build(&self) -> Result<PathBuf, String> {
        let objects = self.sources.iter().map(|source| self.compile(source));
        let mut objects = objects.collect::<Result<Vec<_>, _>>()?;
        if self.kind != Kind::Object {
            return self.link(&objects);
        }
        assert_eq!(objects.len(), 1, "an object file has exactly one source");
        Ok(objects.remove(0))
    }

    fn driver(&self, cxx: bool) -> Run {
        let driver = match self.compiler {
            Compiler::Gcc => Run::host(self.target.gnu_tool(if cxx { "g++" } else { "gcc" })),
            Compiler::NewestGcc => {
                let driver = tool::newest_gcc(if cxx { "g++" } else { "gcc" });
                let libraries = driver.with_file_name("../lib");
                Run::host(driver).arg(format!("-Wl,-rpath,{}", libraries.display()))
            }
            Compiler::Clang16 => {
                Run::host(tool::require(if cxx { "clang++-16" } else { "clang-16" }, "clang-16"))
            }
            Compiler::Clang => {
                let clang = tool::require(if cxx { "clang++-19" } else { "clang-19" }, "clang-19");
                Run::host(clang).arg(format!("--target={}", self.target.gnu_triple()))
            }
        };
        driver.args(&self.flags)
    }

    fn compile(&self, source: &Path) -> Result<PathBuf, String> {
        let folder = folder_for("objects", (self.target, self.compiler, &self.flags, source));
        let _lock = paths::lock(&folder);
        let (object, inputs) = (folder.join("fixture.o"), folder.join("inputs.d"));
        if !is_newer_than_inputs(&object, &inputs) {
            let compile = self.driver(is_cxx(source)).arg("-c").arg(source);
            produce(compile.args(["-MMD", "-MT", "object", "-MF"]).arg(&inputs), &object)?;
        }
        Ok(object)
    }

    fn link(&self, objects: &[PathBuf]) -> Result<PathBuf, String> {
        let args = self.flags.iter().chain(&self.link_args);
        let files = objects.iter().cloned().chain(args.flat_map(|arg| files_named_by(arg)));
        let contents: Vec<_> = files.map(|file| fs::read(file).ok()).collect();
        let recipe = (self.kind as u8, self.target, self.compiler, &self.flags, &self.link_args);
        let folder = folder_for("linked", (&self.name, recipe, contents));
        let _lock = paths::lock(&folder);
        let output = folder.join(&self.name);
        if !output.exists() {
            let link = self.driver(self.sources.iter().any(|source| is_cxx(source)));
            let link = link.args((self.kind == Kind::Library).then_some("-shared"));
            // It comes first, so that a fixture can name another.
            let is_static = self.link_args.iter().any(|arg| arg == "-static-pie");
            let folder = self.target.private_libraries().filter(|_| !is_static);
            let loader = folder.map(|it| format!("-Wl,-I{}/ld-linux.so.2", it.display()));
            produce(link.args(loader).args(objects).args(&self.link_args), &output)?;
        }
        Ok(output)
    }
}

fn is_cxx(source: &Path) -> bool {
    source.extension().is_some_and(|ending| ["cc", "cpp", "C"].map(OsStr::new).contains(&ending))
}

fn folder_for(stage: &str, inputs: impl Hash) -> PathBuf {
    paths::output(format!("fixtures/{stage}/{:016x}", paths::hash(inputs)))
}

/// The files that an argument may name, as in `/a/lib.a` or `-Wl,--version-script=/a/map`.
fn files_named_by(arg: &OsStr) -> Vec<PathBuf> {
    let arg = arg.to_string_lossy();
    arg.split([',', '=']).map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}

/// Whether `object` is newer than every file in the compiler's Make-style list of its inputs.
fn is_newer_than_inputs(object: &Path, list: &Path) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let (Some(built), Ok(list)) = (modified(object), fs::read_to_string(list)) else {
        return false;
    };
    let list = list.replace("\\\n", " ").replace("\\ ", "\0");
    let mut inputs = list.split_whitespace().skip(1).map(|input| input.replace('\0', " "));
    inputs.all(|input| modified(input.as_ref()).is_some_and(|changed| changed <= built))
}

/// Runs a compiler so that `output` appears whole or not at all.
fn produce(compiler: Run, output: &Path) -> Result<(), String> {
    let folder = paths::output(output.with_file_name("partial"));
    // The same file name, because the linker records it as the base version's name.
    let partial = folder.join(output.file_name().expect("an output has a name"));
    let compiler = compiler.arg("-o").arg(&partial);
    let outcome = compiler.outcome();
    if !outcome.status.success() {
        return Err(format!("{:?} failed:\n{}", compiler.command(), outcome.stderr));
    }
    fs::rename(partial, output).map_err(|error| format!("{}: {error}", output.display()))
}

//! The files of `target/dist/`. Each function brings one file up to date, once in a process, and
//! returns its path, so a test builds only what it uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use underpin_artefacts::{Builder, Error};

use crate::{Target, paths};

/// The root of the tree. A cross-compiled test has a tree of its own.
pub fn root() -> PathBuf {
    match Target::CURRENT {
        Target::X86_64 => paths::output("dist"),
        other => paths::output(format!("dist-{}", other.name())),
    }
}

/// `lib/underpin/libgcc_s.so.1`.
pub fn libgcc_s() -> &'static Path {
    static FILE: Artefact =
        LazyLock::new(|| link(Builder::libgcc_s, "unwind/libgcc", "lib/underpin/libgcc_s.so.1"));
    built(&FILE)
}

/// `lib/underpin/`, with our `libgcc_s.so.1` in it: the value for `LD_LIBRARY_PATH` or an rpath.
pub fn libgcc_dir() -> &'static Path {
    libgcc_s().parent().expect("it is in a folder")
}

/// `lib/libunderpin_unwind.a`.
pub fn static_unwinder() -> &'static Path {
    static FILE: Artefact = LazyLock::new(|| {
        link(Builder::static_unwinder, "unwind/libgcc", "lib/libunderpin_unwind.a")
    });
    built(&FILE)
}

/// `lib/libunderpin.so`.
pub fn capi() -> &'static Path {
    static FILE: Artefact =
        LazyLock::new(|| link(Builder::capi, "rtld/capi", "lib/libunderpin.so"));
    built(&FILE)
}

/// `lib/underpin/ld-underpin.so`.
pub fn interpreter() -> &'static Path {
    static FILE: Artefact =
        LazyLock::new(|| link(Builder::interpreter, "rtld/interp", "lib/underpin/ld-underpin.so"));
    built(&FILE)
}

/// `include/`, with `underpin.h` in it.
pub fn include_dir() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let header = paths::read(paths::root().join("rtld/capi/include/underpin.h"));
        install("include/underpin.h", &header);
        root().join("include")
    });
    &FOLDER
}

/// A failure is kept, so that every test that needs the file reports its cause.
type Artefact = LazyLock<Result<PathBuf, Error>>;

fn built(artefact: &'static Artefact) -> &'static Path {
    artefact.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

fn link(
    recipe: fn(&Builder, &Path, &Path) -> Result<(), Error>,
    package: &str,
    file: &str,
) -> Result<PathBuf, Error> {
    let target = Target::CURRENT;
    let work_dir = paths::output(format!("artefacts/{}", target.name()));
    let builder = Builder::new(work_dir, &target.triple(), target.gnu_tool("gcc"));
    let output = root().join(file);
    recipe(&builder, &paths::root().join(package), &output).map(|()| output)
}

/// Puts a file in the tree, unless it is there already: a new date would rebuild fixtures.
pub fn install(file: &str, contents: &[u8]) {
    let _lock = paths::lock(&paths::output("artefacts"));
    let path = root().join(file);
    if fs::read(&path).ok().as_deref() != Some(contents) {
        paths::write(path, contents);
    }
}

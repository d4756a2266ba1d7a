//! The files of `target/dist/`. Each function brings one file up to date, once in a process, and
//! returns its path, so a test builds only what it uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use underpin_artefacts::{Builder, Error};

use crate::paths::{self, Scratch};
use crate::{Run, Target, package};

/// The root of the tree. A cross-compiled test has a tree of its own.
pub fn root() -> PathBuf {
    match Target::tested() {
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

/// `lib/underpin/libunwind.so.1`.
pub fn libunwind() -> &'static Path {
    static FILE: Artefact =
        LazyLock::new(|| link(Builder::libunwind, "unwind/libgcc", "lib/underpin/libunwind.so.1"));
    built(&FILE)
}

/// `lib/underpin/`, with both of those in it: the value for `LD_LIBRARY_PATH` or an rpath.
pub fn libgcc_dir() -> &'static Path {
    libunwind();
    libgcc_s().parent().expect("it is in a folder")
}

/// The unwinders in `lib/underpin/stat/`, which count.
fn counting_unwinders() {
    static LIBGCC: Artefact = LazyLock::new(|| {
        let recipe = |it: &Builder, from: &Path, to: &Path| it.counting().libgcc_s(from, to);
        link(recipe, "unwind/libgcc", "lib/underpin/stat/libgcc_s.so.1")
    });
    static LIBUNWIND: Artefact = LazyLock::new(|| {
        let recipe = |it: &Builder, from: &Path, to: &Path| it.counting().libunwind(from, to);
        link(recipe, "unwind/libgcc", "lib/underpin/stat/libunwind.so.1")
    });
    built(&LIBGCC);
    built(&LIBUNWIND);
}

/// `lib/libunderpin_unwind.a`.
pub fn static_unwinder() -> &'static Path {
    static FILE: Artefact = LazyLock::new(|| {
        link(Builder::static_unwinder, "unwind/libgcc", "lib/libunderpin_unwind.a")
    });
    built(&FILE)
}

/// `lib/libunderpin_cxxabi.a`.
pub fn cxxabi() -> &'static Path {
    static FILE: Artefact = LazyLock::new(|| {
        link(
            |builder, package, output| builder.cxxabi(package, static_unwinder(), output),
            "unwind/cxxabi/linux",
            "lib/libunderpin_cxxabi.a",
        )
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

/// As [`libgcc_dir`], with the libraries through which `underpin run` takes a process over.
pub fn handover_dir() -> &'static Path {
    static FILES: LazyLock<Vec<Result<PathBuf, Error>>> = LazyLock::new(|| {
        let build = |name| link(Builder::handover, "cli/handover", &format!("lib/underpin/{name}"));
        Builder::handover_files(&Target::tested().triple()).iter().map(build).collect()
    });
    if let Some(error) = FILES.iter().find_map(|file| file.as_ref().err()) {
        panic!("{error}");
    }
    libgcc_dir()
}

/// `include/`, with `underpin.h` and `underpin_unwind.h` in it.
pub fn include_dir() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        for package in ["rtld/capi", "unwind/libgcc"] {
            let headers = fs::read_dir(paths::root().join(package).join("include"));
            for header in headers.expect("the package has C headers").flatten() {
                let name = format!("include/{}", header.file_name().display());
                install(&name, &paths::read(header.path()));
            }
        }
        root().join("include")
    });
    &FOLDER
}

/// `bin/underpin`, with the run-time files that it needs beside it.
pub fn cli() -> &'static Path {
    static FILE: LazyLock<PathBuf> = LazyLock::new(|| install("bin/underpin", &command(&[])));
    interpreter();
    handover_dir();
    counting_unwinders();
    &FILE
}

/// The contents of `bin/underpin`, compiled with these extra flags.
pub(crate) fn command(flags: &[String]) -> Vec<u8> {
    let target_dir = paths::output("artefacts/cli");
    let _lock = paths::lock(&target_dir);
    let cargo = Run::cargo().args(["rustc", "--quiet", "--release", "--package=underpin"]);
    let cargo =
        cargo.args(["--bin=underpin", "--target-dir"]).arg(&target_dir).arg("--").args(flags);
    cargo.env("UNDERPIN_RUNTIME_DIR", "../lib/underpin").stdout();
    paths::read(target_dir.join("release/underpin"))
}

/// The root of the tree, with every file in it.
pub fn whole() -> PathBuf {
    cli();
    capi();
    static_unwinder();
    cxxabi();
    include_dir();
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        install(
            &format!("share/doc/underpin/{licence}"),
            &paths::read(paths::root().join(licence)),
        );
    }
    install("share/doc/underpin/NOTICE", Builder::GCC_NOTICE.as_bytes());
    for name in ["UnderpinConfig.cmake", "UnderpinConfigVersion.cmake"] {
        install(
            &format!("lib/cmake/Underpin/{name}"),
            package::template(&format!("cmake/{name}")).as_bytes(),
        );
    }
    for (name, description, flags) in PKG_CONFIG {
        let version = env!("CARGO_PKG_VERSION");
        let text = format!(
            "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\n\n\
             Name: {name}\nDescription: {description}\nVersion: {version}\n{flags}\n"
        );
        install(&format!("lib/pkgconfig/{name}.pc"), text.as_bytes());
    }
    root()
}

/// Each pkg-config file's name, description and flags. The shared unwinder is forced into the link,
/// because a program that throws need not name any of its symbols.
const PKG_CONFIG: [(&str, &str, &str); 4] = [
    (
        "underpin",
        "The Underpin loader",
        "Cflags: -I${prefix}/include\nLibs: -L${libdir} -Wl,-rpath,${libdir} -lunderpin",
    ),
    (
        "underpin-unwind",
        "The Underpin unwinder, as libgcc_s.so.1",
        "Cflags: -I${prefix}/include\nLibs: -Wl,-rpath,${libdir}/underpin \
         -Wl,--push-state,--no-as-needed,${libdir}/underpin/libgcc_s.so.1,--pop-state",
    ),
    (
        "underpin-unwind-static",
        "The Underpin unwinder, as a static library",
        "Cflags: -I${prefix}/include\n\
         Libs: -L${libdir} -lunderpin_unwind",
    ),
    (
        "underpin-cxxabi",
        "Underpin's C++ runtime and unwinder, as a static library",
        "Cflags: -I${prefix}/include\nLibs: -L${libdir} -lunderpin_cxxabi",
    ),
];

/// A failure is kept, so that every test that needs the file reports its cause.
/// Builds `libgcc_s.so.1` and `libunderpin_unwind.a` for a Rust `target` whose C library is musl, and
/// returns their folder. `cc` links for that target, and `adjust` may choose another Cargo.
pub fn musl_unwinder(target: &str, cc: &Path, adjust: impl FnOnce(Builder) -> Builder) -> PathBuf {
    assert!(target.ends_with("-musl"), "{target:?} is not a Rust target for musl");
    let builder = adjust(Builder::new(paths::output(format!("artefacts/{target}")), target, cc));
    let package = paths::root().join("unwind/libgcc");
    let folder = paths::output(format!("dist-{target}"));
    (builder.libgcc_s(&package, &folder.join("libgcc_s.so.1")))
        .and_then(|()| builder.static_unwinder(&package, &folder.join("libunderpin_unwind.a")))
        .unwrap_or_else(|error| panic!("{error}"));
    paths::write(folder.join("NOTICE"), Builder::GCC_NOTICE);
    folder
}

type Artefact = LazyLock<Result<PathBuf, Error>>;

fn built(artefact: &'static Artefact) -> &'static Path {
    artefact.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

/// The recipes, linking with `gcc`. What Cargo compiles is shared with the tree's own files.
pub fn builder(gcc: &Path) -> Builder {
    let target = Target::tested();
    let (work_dir, (cargo, settings)) =
        (paths::output(format!("artefacts/{}", target.name())), target.cargo());
    Builder::new(work_dir, &target.triple(), gcc).with_cargo(cargo, settings)
}

fn link(
    recipe: fn(&Builder, &Path, &Path) -> Result<(), Error>,
    package: &str,
    file: &str,
) -> Result<PathBuf, Error> {
    let builder = builder(&Target::tested().gnu_tool("gcc"));
    let output = root().join(file);
    recipe(&builder, &paths::root().join(package), &output).map(|()| output)
}

/// Puts a file in the tree, unless it is there already: a new date would rebuild fixtures.
fn install(file: &str, contents: &[u8]) -> PathBuf {
    let _lock = paths::lock(&paths::output("artefacts"));
    let path = root().join(file);
    if fs::read(&path).ok().as_deref() != Some(contents) {
        let draft = Scratch::new("install");
        paths::copy(
            &draft.write("file", contents),
            &path,
            if file.starts_with("bin/") { 0o755 } else { 0o644 },
        );
    }
    path
}

//! The packages of `target/packages/`. Each function writes one, and returns its path. What goes into
//! them besides the dist tree is in `packaging/`.

mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use self::wheel::wheel;
use crate::paths::{self, Scratch};
use crate::{Run, Target, dist, tool};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The dist tree in one top folder.
pub fn tarball() -> PathBuf {
    let (scratch, top) = (Scratch::new("tarball"), format!("underpin-{VERSION}"));
    copy_tree(&scratch.join(&top));
    let name = format!("{top}-{}-linux.tar.gz", Target::CURRENT.name());
    let tar = Run::host(tool::require("tar", "tar")).dir(&*scratch);
    let tar = tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.args(["-czf", &name, &top]).stdout();
    publish(&scratch.join(name))
}

/// The dist tree under `/usr`. The loader searches no folder in which it has a system library's name.
pub fn deb() -> PathBuf {
    let scratch = Scratch::new("deb");
    let (root, usr) = (scratch.join("root"), scratch.join("root/usr"));
    copy_tree(&usr);
    let documents = usr.join("share/doc/underpin");
    let licences =
        ["NOTICE", "LICENSE-MIT", "LICENSE-APACHE"].map(|it| paths::read(documents.join(it)));
    paths::write(documents.join("copyright"), licences.join(&b'\n'));

    let size = files(&usr).iter().map(|file| paths::read(file).len().div_ceil(1024)).sum::<usize>();
    let control = template("debian/control").replace("@SIZE@", &size.to_string());
    paths::write(
        root.join("DEBIAN/control"),
        control.replace("@GLIBC@", &least_glibc(&usr).to_string()),
    );
    open_to_all(&root);
    let file = scratch.join(format!("underpin_{VERSION}_amd64.deb"));
    let dpkg = Run::host(tool::require("dpkg-deb", "dpkg"));
    dpkg.args(["--root-owner-group", "-Zxz", "--build"]).arg(&root).arg(&file).stdout();
    publish(&file)
}

/// A file of `packaging/`, with the version filled in.
pub(crate) fn template(name: &str) -> String {
    let text = paths::read(paths::root().join("packaging").join(name));
    String::from_utf8(text).expect("it is text").replace("@VERSION@", VERSION)
}

/// The C compiler's flags for linking against the oldest glibc that the unwinder runs on.
fn old_glibc_flags() -> [String; 5] {
    let root = tool::glibc_sysroot("2.17");
    // The compiler's own libgcc_s needs a newer one, but that is not the copy that will be loaded.
    ["--sysroot=@", "-B@/usr/lib64", "-L@/usr/lib64", "-L@/lib64", "-Wl,--allow-shlib-undefined"]
        .map(|flag| flag.replace('@', root.to_str().expect("the checkout's path is text")))
}

/// Copies the dist tree, with a command that runs on as old a glibc as the unwinder does.
fn copy_tree(to: &Path) {
    static COMMAND: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let flags = old_glibc_flags().map(|flag| format!("-Clink-arg={flag}"));
        dist::command(&[&flags[..], &["-Cstrip=symbols".into()]].concat())
    });
    let tree = dist::whole();
    for file in files(&tree) {
        let name = file.strip_prefix(&tree).expect("it was found there");
        let is_program = name.starts_with("bin") || name.ends_with("ld-underpin.so");
        paths::copy(&file, &to.join(name), if is_program { 0o755 } else { 0o644 });
    }
    let draft = Scratch::new("command");
    paths::copy(&draft.write("underpin", &*COMMAND), &to.join("bin/underpin"), 0o755);
    open_to_all(to);
}

/// Undoes the builder's umask.
fn open_to_all(folder: &Path) {
    Run::host("chmod").args(["-R", "u=rwX,go=rX"]).arg(folder).stdout();
}

/// Every file in or below a folder.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let paths = entries.flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The x of the oldest glibc 2.x that has every symbol version that a folder's files need.
fn least_glibc(folder: &Path) -> u32 {
    let programs =
        files(folder).into_iter().filter(|file| paths::read(file).starts_with(b"\x7fELF"));
    let readelf = Run::host(Target::CURRENT.gnu_tool("readelf")).env("LC_ALL", "C");
    let versions = readelf.arg("--version-info").args(programs).stdout();
    let minor = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    versions.split("Name: GLIBC_2.").skip(1).filter_map(minor).fold(17, u32::max)
}

/// Moves a finished package into `target/packages/`, in the place of any other of its kind.
fn publish(file: &Path) -> PathBuf {
    let folder = paths::output("packages");
    for old in files(&folder).into_iter().filter(|old| old.extension() == file.extension()) {
        let _ = fs::remove_file(old);
    }
    let path = folder.join(file.file_name().expect("a package has a name"));
    fs::rename(file, &path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    path
}

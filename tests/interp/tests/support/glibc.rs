//! The releases of glibc that are tested. Those that are not installed are unpacked under `target/`.

use std::env;
use std::path::{Path, PathBuf};

use xtask::{Run, paths, tool};

use super::debian;

/// The file name of glibc's loader.
pub const LOADER: &str = "ld-linux-x86-64.so.2";

/// One copy of glibc.
#[derive(Clone, Debug)]
pub struct Glibc {
    /// Where its libraries are, unless it is the installed one.
    pub folder: Option<PathBuf>,
    /// Where its iconv modules are, likewise.
    modules: Option<PathBuf>,
}

impl Glibc {
    /// This machine's.
    pub fn installed() -> Self {
        Self { folder: None, modules: None }
    }

    /// conda-forge's build of a release, which is a Red Hat one.
    pub fn from_conda(version: &str) -> Self {
        let folder = tool::glibc_sysroot(version).join("lib64");
        Self { modules: Some(folder.join("gconv")), folder: Some(folder) }
    }

    /// The one of a release of Debian.
    pub fn from_debian(release: &str) -> Self {
        let root = tool::prepared(&format!("glibc-{release}"), |root| {
            let downloads = paths::Scratch::new("apt");
            let package =
                debian::fetch(&downloads, ("deb", release), &["download", "libc6"], "/libc6_");
            Run::host("dpkg-deb").arg("-x").arg(package).arg(root).stdout();
        });
        let folders = ["lib", "usr/lib"].map(|lib| root.join(lib).join("x86_64-linux-gnu"));
        let libraries = folders.iter().find(|folder| folder.join(LOADER).exists());
        Self {
            folder: Some(libraries.expect("libc6 has a loader").clone()),
            modules: Some(folders[1].join("gconv")),
        }
    }

    /// `program` on this glibc's own loader.
    pub fn reference(&self, program: &Path) -> Run {
        match &self.folder {
            Some(folder) => Run::new(folder.join(LOADER)).arg(program),
            None => Run::new(program),
        }
    }

    /// Has a run find this glibc's libraries, and those in `more`.
    pub fn select(&self, run: Run, more: &[PathBuf]) -> Run {
        let folders = env::join_paths(self.folder.iter().chain(more)).expect("no colons");
        let run = if folders.is_empty() { run } else { run.env("LD_LIBRARY_PATH", folders) };
        self.modules.iter().fold(run, |run, modules| run.env("GCONV_PATH", modules))
    }
}

//! The releases of glibc that are tested. Those that are not installed are unpacked under `target/`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use xtask::{Run, paths, tool};

/// The file name of glibc's loader.
pub const LOADER: &str = "ld-linux-x86-64.so.2";

const DOWNLOAD: Duration = Duration::from_secs(600);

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
        let root = tool::prepared(&format!("glibc-{version}"), |root| {
            let micromamba =
                Run::host(tool::require("micromamba", "micromamba (from conda-forge)"));
            let create = micromamba.args(["create", "-qy", "--no-deps", "-c", "conda-forge", "-p"]);
            let package = format!("sysroot_linux-64={version}");
            create.arg(root.join("env")).arg(package).timeout(DOWNLOAD).stdout();
        });
        let folder = root.join("env/x86_64-conda-linux-gnu/sysroot/lib64");
        Self { modules: Some(folder.join("gconv")), folder: Some(folder) }
    }

    /// The one of a release of Debian, from the mirror that this machine uses. apt is given lists
    /// and state of its own, so the machine's packages are not touched.
    pub fn from_debian(release: &str) -> Self {
        let root = tool::prepared(&format!("glibc-{release}"), |root| {
            let apt = Run::host(tool::require("apt-get", "apt")).timeout(DOWNLOAD);
            let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
            let mirrors = apt.clone().args(query).stdout();
            let mirror = mirrors.lines().next().expect("no Debian mirror: run apt-get update");
            let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
            tool::require_file(keys, "debian-archive-keyring");

            let state = paths::Scratch::new("apt");
            let sources = format!("deb [signed-by={keys} target=Packages] {mirror} {release} main");
            let sources = state.write("sources.list", sources);
            fs::create_dir_all(state.join("lists/partial"))
                .expect("the scratch folder is writable");
            let settings = [
                format!("Dir::Etc::SourceList={}", sources.display()),
                format!("Dir::State::Lists={}", state.join("lists").display()),
                format!("Dir::Cache={}", state.display()),
                "Dir::Etc::SourceParts=-".to_owned(),
                "Dir::State::Status=/dev/null".to_owned(),
            ];
            let apt = apt.args(settings.iter().flat_map(|setting| ["-o", setting])).dir(&*state);
            apt.clone().arg("update").stdout();
            apt.args(["download", "libc6"]).stdout();
            let files = fs::read_dir(&*state).expect("it exists").flatten().map(|file| file.path());
            let package = files.filter(|file| file.extension() == Some(OsStr::new("deb")));
            Run::host("dpkg-deb").arg("-x").args(package).arg(root).stdout();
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

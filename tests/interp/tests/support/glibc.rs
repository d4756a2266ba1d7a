//! The releases of glibc that are tested. Those that are not installed are unpacked under `target/`.

use std::env;
use std::path::{Path, PathBuf};

use xtask::{Fixture, Run, paths, tool};

use super::{contents, debian, naming};

/// The file name of glibc's loader.
pub const LOADER: &str = "ld-linux-x86-64.so.2";

/// One copy of glibc.
#[derive(Clone, Debug)]
pub struct Glibc {
    /// Where its libraries are, unless it is the installed one.
    pub folder: Option<PathBuf>,
    /// Where its iconv modules are, likewise.
    modules: Option<PathBuf>,
    /// Where a libstdc++ and a libgcc_s are, if it is too old for the installed ones.
    gcc_runtime: Option<PathBuf>,
}

impl Glibc {
    /// This machine's.
    pub fn installed() -> Self {
        Self { folder: None, modules: None, gcc_runtime: None }
    }

    /// conda-forge's build of a release, which is a Red Hat one.
    pub fn from_conda(version: &str) -> Self {
        let root = tool::glibc_sysroot(version);
        let (folder, modules) = (root.join("lib64"), root.join("usr/lib64/gconv"));
        let gcc_runtime = (version == "2.34").then(tool::newest_gcc_runtime);
        Self { modules: Some(modules), folder: Some(folder), gcc_runtime }
    }

    /// 2.34 as it was before its bug 29078 was fixed, when libc used its hook for `dl*` only while
    /// `_dl_init_all_dirs` was null. No such build can be had, so this puts that test back into Red
    /// Hat's `dlclose`. Its other functions act the same for as long as the hook is null.
    pub fn without_fix_for_hook() -> Self {
        const INIT_ALL_DIRS: [u8; 4] = 0x2e0_u32.to_le_bytes();
        let fixed = Self::from_conda("2.34");
        let folder = tool::prepared("glibc-2.34-unfixed", |folder| {
            let original = fixed.folder.as_ref().expect("it is not the installed one");
            Run::host("cp").arg("-a").arg(original.join(".")).arg(folder).stdout();
            let mut libc = paths::read(folder.join("libc.so.6"));
            // It puts `_rtld_global_ro` in rdx and loads the hook. With none, it goes on at byte 32.
            let code = &mut contents(&mut libc, "dlclose")[11..32];
            let (load_hook, call_hook) = (code[..7].to_vec(), [0xff, 0x60, 0x08]);
            assert!(load_hook.starts_with(&[0x48, 0x8b, 0x82]) && code[12..15] == call_hook);
            let skip_if_active = [&[0x48, 0x83, 0xba][..], &INIT_ALL_DIRS, &[0, 0x75, 11]].concat();
            code[..20].copy_from_slice(&[&skip_if_active[..], &load_hook, &call_hook].concat());
            paths::write(folder.join("libc.so.6"), libc);
        });
        Self { folder: Some(folder), ..fixed }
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
            gcc_runtime: None,
        }
    }

    /// The x of its version, 2.x.
    pub fn release(&self) -> u32 {
        let banner = Run::new(self.loader()).arg("--version").stdout();
        let (_, rest) = banner.split_once("version 2.").expect("it has a version");
        rest[..2].parse().expect("a number follows")
    }

    /// Tells the source of `program` what this release lacks.
    pub fn suit(&self, program: Fixture) -> Fixture {
        program.flags((self.release() < 35).then_some("-DBEFORE_2_35"))
    }

    /// The path of its loader.
    pub fn loader(&self) -> PathBuf {
        self.folder.as_deref().unwrap_or("/lib64".as_ref()).join(LOADER)
    }

    /// Gives `program` and its libraries a search path that leads to this glibc.
    pub fn searched_by(&self, program: Fixture) -> Fixture {
        self.folders().fold(program, |program, folder| {
            let flags = ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker"];
            program.link_args(flags).link_arg(folder)
        })
    }

    /// Builds `program` as if this glibc were the installed one. Only its iconv modules need naming.
    pub fn linked(&self, program: Fixture) -> PathBuf {
        match self.folder {
            Some(_) => naming(&self.loader(), self.searched_by(program)),
            None => program.build(),
        }
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.folder.iter().chain(&self.gcc_runtime)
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
        let folders = env::join_paths(self.folders().chain(more)).expect("no colons");
        let run = if folders.is_empty() { run } else { run.env("LD_LIBRARY_PATH", folders) };
        self.with_modules(run)
    }

    /// Has a run find this glibc's iconv modules.
    pub fn with_modules(&self, run: Run) -> Run {
        self.modules.iter().fold(run, |run, modules| run.env("GCONV_PATH", modules))
    }
}

//! Where this binary's unwinder and interpreter are.
//!
//! A build with `UNDERPIN_RUNTIME_DIR` set, as `cargo xtask dist` makes, finds them in that folder,
//! relative to the binary's own. Any other build carries them, and unpacks them into the user's
//! data folder on first use.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use crate::failure::{Failure, Result};

pub const UNWINDER: &str = "libgcc_s.so.1";
/// The libraries that Underpin replaces, wherever they are asked for.
pub const REPLACED: [&str; 2] = [UNWINDER, "libunwind.so.1"];
pub const COUNTING_UNWINDER: &str = "stat/libgcc_s.so.1";
pub const INTERPRETER: &str = "ld-underpin.so";

static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// The folder of run-time files.
pub struct Runtime {
    pub folder: PathBuf,
}

impl Runtime {
    pub fn locate() -> Result<Self> {
        let folder = match option_env!("UNDERPIN_RUNTIME_DIR") {
            Some(folder) => installed(folder)?,
            None => unpacked()?,
        };
        Ok(Self { folder })
    }

    /// The path of one of the files that are named above.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        if name == INTERPRETER && !cfg!(target_arch = "x86_64") {
            let advice = "the interpreter is for x86-64 only";
            return Err(Failure::new(name, advice));
        }
        fs::metadata(&path).map_err(|error| Failure::io(&path, &error))?;
        Ok(path)
    }
}

fn installed(folder: &str) -> Result<PathBuf> {
    let binary = env::current_exe().map_err(|error| Failure::io("/proc/self/exe", &error))?;
    let folder = binary.with_file_name("").join(folder);
    folder.canonicalize().map_err(|_| {
        Failure::new(&folder, "no such folder; this binary must stay in the tree it came with")
    })
}

/// The folder is named after the files' contents: programs that were linked against one release's
/// files keep them when another is installed.
fn unpacked() -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let advice = "set XDG_DATA_HOME to a folder that can be written";
    let data = absolute("XDG_DATA_HOME")
        .or_else(|| Some(absolute("HOME")?.join(".local/share")))
        .ok_or_else(|| {
        Failure::new("HOME", format!("not set to an absolute path; {advice}"))
    })?;

    let mut hasher = DefaultHasher::new();
    EMBEDDED.hash(&mut hasher);
    let release = format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    let folder = data.join("underpin").join(release);
    for (name, contents) in EMBEDDED {
        let path = folder.join(name);
        if !fs::read(&path).is_ok_and(|found| found == *contents) {
            let written =
                fs::create_dir_all(path.with_file_name("")).and_then(|()| replace(&path, contents));
            written.map_err(|error| Failure::new(&path, format!("{error}; {advice}")))?;
        }
    }
    Ok(folder)
}

/// Writes an executable file so that other processes see it whole or not at all.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension(process::id().to_string());
    let file =
        fs::File::options().write(true).create(true).truncate(true).mode(0o755).open(&partial);
    // The file is closed before it is renamed, since one that is open for writing cannot be run.
    let written = file.and_then(|mut file| file.write_all(contents));
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| {
        let _ = fs::remove_file(&partial);
    })
}

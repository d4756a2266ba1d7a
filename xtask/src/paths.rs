//! Where things are in the checkout and under `target/`.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, ops, process};

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the checkout")
}

/// A folder under `target/`, created if need be.
pub fn output(folder: impl AsRef<Path>) -> PathBuf {
    let path = root().join("target").join(folder);
    fs::create_dir_all(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    path
}

/// A file in the `fixtures/` folder of the package that uses this macro.
#[macro_export]
macro_rules! fixture_path {
    ($name:expr) => {
        ::std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join($name)
    };
}

/// A number by which to name the folder for what is made from `inputs`.
pub fn hash(inputs: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs)
}

/// Reads a file, naming it if that fails.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Vec<u8> {
    let path = path.as_ref();
    fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Writes a file and the folders above it, naming it if that fails.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    let path = path.as_ref();
    let folders = path.parent().map_or(Ok(()), fs::create_dir_all);
    let result = folders.and_then(|()| fs::write(path, contents));
    result.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
}

/// Copies a file, making the folders above it and replacing what was there.
pub(crate) fn copy(from: &Path, to: &Path, mode: u32) {
    // A child process writes it: were the file ever open here, a child that another test forks at
    // that moment would hold it open for writing, and running it would fail with ETXTBSY.
    crate::Run::host("install").args(["-D", "-m", &format!("{mode:o}")]).args([from, to]).stdout();
}

/// Keeps other threads and processes out of `folder` until the result is dropped.
pub fn lock(folder: &Path) -> File {
    let file = File::create(folder.join(".lock")).and_then(|file| file.lock().map(|()| file));
    file.unwrap_or_else(|error| panic!("cannot lock {}: {error}", folder.display()))
}

/// An empty folder for one test. Dropping it removes it, unless the test is failing.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// A new folder under `target/scratch/`.
    pub fn new(name: &str) -> Self {
        Self::inside(&output("scratch"), name)
    }

    /// A new folder in the system's temporary one, where Cargo does not see this workspace.
    pub fn outside_checkout(name: &str) -> Self {
        Self::inside(&env::temp_dir(), &format!("underpin-{name}"))
    }

    fn inside(parent: &Path, name: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = parent.join(format!("{name}-{}-{count}", process::id()));
            match fs::create_dir(&path) {
                Ok(()) => return Self(path),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => panic!("{}: {error}", path.display()),
            }
        }
    }

    /// Writes a file in the folder and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        write(&path, contents);
        path
    }

    /// Copies a file into the folder, with its permissions, and returns the copy's path.
    pub fn copy(&self, from: impl AsRef<Path>, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        let from = from.as_ref();
        let file = from.metadata().unwrap_or_else(|error| panic!("{}: {error}", from.display()));
        copy(from, &path, file.mode() & 0o777 | 0o200);
        path
    }
}

impl ops::Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}

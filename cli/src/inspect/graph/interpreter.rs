//! The loader that would start a file, and what it loads without a search.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use underpin_elf::Machine;

use super::{Module, identity};
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::runtime::{INTERPRETER, REPLACED};

/// Where glibc's loader is on x86-64, aarch64 and i386.
const SYSTEM: [&str; 3] =
    ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-linux.so.2"];

#[derive(Clone)]
pub struct Interpreter {
    pub rules: Rules,
    /// `None` for a library, or a static program.
    pub path: Option<PathBuf>,
}

/// Whose rules a search follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Glibc,
    /// glibc's, but with the unwinders that lie beside the interpreter.
    Underpin,
    Musl,
    /// Taken to be glibc's, though its built-in folders and its cache may not be the system's.
    Unknown,
}

impl Interpreter {
    pub fn of(root: &Module) -> Result<Self> {
        let elf = root.elf()?;
        let path = elf.interpreter().map_err(|error| Failure::new(&root.input.path, error))?;
        let Some(path) = path.map(|path| PathBuf::from(OsStr::from_bytes(path.to_bytes()))) else {
            let is_musl = |name: &[u8]| name == b"libc.so" || name.starts_with(b"libc.musl-");
            let needs_musl =
                root.read(|table| Ok(table.needed().flatten().any(|it| is_musl(it.to_bytes()))))?;
            let rules = if needs_musl { Rules::Musl } else { Rules::Glibc };
            return Ok(Self { rules, path: None });
        };
        let is_system = |system: &&str| {
            let system = Path::new(system);
            path == system || identity(system).is_some_and(|it| identity(&path) == Some(it))
        };
        let rules = if path.ends_with(INTERPRETER) {
            Rules::Underpin
        } else if path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-musl-")) {
            Rules::Musl
        } else if SYSTEM.iter().any(is_system) {
            Rules::Glibc
        } else {
            Rules::Unknown
        };
        Ok(Self { rules, path: Some(path) })
    }

    /// musl's loader, which a library does not name.
    pub fn musl(&self, machine: Machine) -> PathBuf {
        let usual = || format!("/lib/ld-musl-{}.so.1", super::musl::architecture(machine)).into();
        self.path.clone().unwrap_or_else(usual)
    }

    /// The file that it takes for the library `name` without a search, and why.
    pub fn choice(&self, name: &[u8], machine: Machine) -> Option<(PathBuf, &'static str)> {
        if self.rules == Rules::Musl && super::musl::is_part_of_libc(name) {
            return Some((self.musl(machine), "interpreter"));
        }
        let (path, name) = (self.path.as_ref()?, OsStr::from_bytes(name));
        if self.rules == Rules::Underpin && REPLACED.iter().any(|it| name == *it) {
            let real = path.canonicalize().ok()?;
            // It looks for the second only if it has found the first.
            let has_unwinder = real.with_file_name(REPLACED[0]).is_file();
            return has_unwinder.then(|| (real.with_file_name(name), "beside the interpreter"));
        }
        // It is loaded before any search, and answers to its own name.
        let has_soname = || {
            let file = Input::open(Some(path).filter(|path| path.is_file())?).ok()?;
            let soname = Module::new(name.as_bytes().into(), file, None).ok()?.soname?;
            Some(soname.as_bytes() == name.as_bytes())
        };
        (path.file_name() == Some(name) || has_soname() == Some(true))
            .then(|| (path.clone(), "interpreter"))
    }

    /// The libraries that it puts before a program's own, each with where it is listed.
    pub fn preloads(&self, is_privileged: bool) -> Vec<(Vec<u8>, &'static str)> {
        const FILE: &str = "/etc/ld.so.preload";
        let variable = env::var_os("LD_PRELOAD").filter(|_| !is_privileged).unwrap_or_default();
        let file = fs::read(FILE).ok().filter(|_| self.rules != Rules::Musl).unwrap_or_default();
        let lines = file.split(|&byte| byte == b'\n');
        let lines = lines.filter_map(|line| Some((line.split(|&byte| byte == b'#').next()?, FILE)));
        let mut preloads = Vec::new();
        for (list, source) in [(variable.as_bytes(), "LD_PRELOAD")].into_iter().chain(lines) {
            let names = list.split(|byte| b" :\t".contains(byte)).filter(|name| !name.is_empty());
            preloads.extend(names.map(|name| (name.to_vec(), source)));
        }
        preloads
    }
}

//! Executing a command so that it and its children run on Underpin.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io, ptr};

use underpin_handover::protocol::{self, FIRST_SETTINGS, LIBRARY, SETTINGS};

use super::program::{Kind, Program};
use super::{CANNOT_RUN, OWN_FAILURE};
use crate::failure::{Failure, Result, text};
use crate::runtime::{Runtime, UNWINDER};

/// How to run a command. The first three fields are the options of `underpin run`.
#[derive(Default)]
pub struct Launch {
    pub system_loader: bool,
    pub no_children: bool,
    pub trace: bool,
    /// The absolute path of a file to use in place of our `libgcc_s.so.1`.
    pub unwinder: Option<PathBuf>,
}

impl Launch {
    /// Becomes `command`, which is any number of `NAME=VALUE`, a program and its arguments. A
    /// failure has one of the statuses of `env`.
    ///
    /// # Safety
    ///
    /// The process has one thread, since this changes the environment.
    pub unsafe fn execute(&self, mut command: Vec<OsString>) -> Result<Infallible> {
        let locate = || Runtime::locate().and_then(|it| it.file(UNWINDER).map(|_| it.folder));
        let folder = locate().map_err(|why| why.with_status(OWN_FAILURE))?;
        // SAFETY: by the contract.
        let set = |name: &OsStr, value: Option<&OsStr>| unsafe {
            value.map_or_else(|| env::remove_var(name), |value| env::set_var(name, value))
        };
        for (name, value) in take_assignments(&mut command)? {
            set(&name, Some(&value));
        }
        let program = Program::for_command(command)?;
        let (variables, obstacle) = match (auditor(&folder), &program.kind) {
            (_, Kind::Foreign(_)) => (Vec::new(), None),
            (Err(why), _) => (Vec::new(), Some(why)),
            (Ok(auditor), Kind::Unserved(why)) => {
                (self.variables(&auditor, &program.kind), Some(why.clone()))
            }
            (Ok(auditor), kind) => (self.variables(&auditor, kind), None),
        };
        for (name, value) in variables {
            set(name.as_ref(), value.as_deref());
        }
        if let Some(why) = obstacle {
            let name = text(&program.arguments[0]);
            // The program matters more than this line.
            let _ = writeln!(io::stderr(), "underpin: {name} runs as it is: {why}");
        }
        let error = execute(&program.path, &program.arguments);
        let failure = match program.kind {
            Kind::Foreign(why) if error.raw_os_error() == Some(libc::ENOEXEC) => why,
            _ => Failure::io(&program.path, &error),
        };
        Err(failure.with_status(CANNOT_RUN))
    }

    /// The variables to set or to remove.
    fn variables(&self, auditor: &OsStr, kind: &Kind) -> Vec<(&'static str, Option<OsString>)> {
        let mut variables = Vec::new();
        let inherited = env::var_os("LD_AUDIT");
        // Only a program that is handed over can take our variables away again.
        let is_handed_over = matches!(kind, Kind::Served);
        if is_handed_over {
            variables.push((FIRST_SETTINGS, Some(self.settings())));
        }
        if !self.no_children {
            variables.push((SETTINGS, Some(self.settings()).filter(|it| !it.is_empty())));
        }
        // Inside another `underpin run`, the list already starts with us.
        let mut list = inherited.iter().flat_map(|list| list.as_bytes().split(|&it| it == b':'));
        let is_there = !self.no_children && list.next() == Some(auditor.as_bytes());
        if !is_there && (is_handed_over || !self.no_children) {
            let list: Vec<_> = [auditor].into_iter().chain(inherited.as_deref()).collect();
            variables.push(("LD_AUDIT", Some(list.join(OsStr::new(":")))));
        }
        if self.trace && matches!(kind, Kind::NamesUs) {
            variables.push(("UNDERPIN_TRACE", Some("1".into())));
        }
        variables
    }

    /// The value of [`SETTINGS`].
    fn settings(&self) -> OsString {
        let words = [
            self.system_loader.then_some(protocol::SYSTEM_LOADER),
            self.no_children.then_some(protocol::NO_CHILDREN),
            self.trace.then_some(protocol::TRACE),
        ];
        let mut settings = OsString::from(Vec::from_iter(words.into_iter().flatten()).join(","));
        // A run inside `underpin stat` keeps the unwinder that counts.
        let outer = env::var_os(SETTINGS).unwrap_or_default();
        let outer = outer.as_bytes().splitn(2, |&byte| byte == b':').nth(1).map(OsStr::from_bytes);
        if let Some(path) = self.unwinder.as_deref().map(Path::as_os_str).or(outer) {
            settings.extend([":".as_ref(), path]);
        }
        settings
    }
}

/// Our entry for `LD_AUDIT`, or why glibc would not understand it.
fn auditor(folder: &Path) -> std::result::Result<OsString, String> {
    /// glibc passes over a longer entry in silence.
    const LONGEST: usize = 254;
    let (entry, bytes) = (folder.join(LIBRARY).into_os_string(), folder.as_os_str().as_bytes());
    // Only a search path can hold a space, and a semicolon would end that.
    let is_split = bytes.contains(&b' ') && bytes.contains(&b';');
    if is_split || bytes.contains(&b':') || bytes.contains(&b'$') || entry.len() > LONGEST {
        let advice = "install Underpin under a shorter path with no :, ; or $ in it";
        return Err(format!("glibc cannot load from {}; {advice}", text(&folder)));
    }
    Ok(entry)
}

/// Takes each `NAME=VALUE` off the front of a command.
fn take_assignments(command: &mut Vec<OsString>) -> Result<Vec<(OsString, OsString)>> {
    let split = |word: &OsString| {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        Some((halves.next()?.to_owned(), halves.next()?.to_owned()))
    };
    let assignments: Vec<_> = command.iter().map_while(split).collect();
    let mistake = |word: &OsStr, cause| Err(Failure::new(word, cause).with_status(OWN_FAILURE));
    if let Some(index) = assignments.iter().position(|(name, _)| name.is_empty()) {
        return mistake(&command[index], "a variable needs a name");
    }
    if assignments.len() == command.len() {
        return mistake(command.last().map_or("".as_ref(), |it| it), "a program must follow");
    }
    command.drain(..assignments.len());
    Ok(assignments)
}

/// `execv`, which returns only if it fails. The standard library's would reset signals first.
fn execute(path: &Path, arguments: &[OsString]) -> io::Error {
    let words = [path.as_os_str()].into_iter().chain(arguments.iter().map(OsString::as_os_str));
    let words: Vec<_> = match words.map(|word| CString::new(word.as_bytes())).collect() {
        Ok(words) => words,
        Err(error) => return io::Error::from(error),
    };
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: `pointers` is a null-terminated array of the strings in `words`, which outlives it.
    unsafe { libc::execv(pointers[0], pointers[1..].as_ptr()) };
    io::Error::last_os_error()
}

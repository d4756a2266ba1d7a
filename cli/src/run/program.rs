//! From a command to the ELF program that runs it: what the kernel's `execve` would do, since a
//! loader that is started directly takes only ELF files.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr;

use underpin_elf::{Class, Elf, Error, FileKind, Machine};

use super::{CANNOT_RUN, search};
use crate::failure::{Failure, Result, text};
use crate::input::Input;

/// Linux follows this many `#!` lines, and reads this many bytes of each.
const MAX_SCRIPTS: usize = 5;
const MAX_LINE: usize = 255;

/// A dynamically linked program for this machine, with its arguments.
pub struct Program {
    pub path: PathBuf,
    /// Starts with `argv[0]`.
    pub arguments: Vec<OsString>,
    /// AddressSanitizer's library, if it needs that: it refuses to run unless it is loaded first.
    pub sanitiser: Option<OsString>,
    interpreter: PathBuf,
}

impl Program {
    pub fn for_command(mut arguments: Vec<OsString>) -> Result<Self> {
        let mut path = search::find(&arguments[0])?;
        for _ in 0..=MAX_SCRIPTS {
            let file = Input::open(&path).map_err(|why| why.with_status(CANNOT_RUN))?;
            let runner = match Elf::parse(file.bytes()) {
                Ok(elf) => {
                    let interpreter = interpreter_of(&path, &elf)?;
                    return Ok(Self {
                        path,
                        arguments,
                        sanitiser: sanitiser_of(&elf),
                        interpreter,
                    });
                }
                Err(Error::NotElf(_)) => runner_of(&path, file.bytes())?,
                Err(error) => return Err(refuse(&path, error)),
            };
            let script = std::mem::replace(&mut path, runner.path);
            arguments.splice(..1, runner.arguments.into_iter().chain([script.into()]));
        }
        Err(refuse(&path, "too many scripts that each name another as their interpreter"))
    }

    /// glibc's loader, as the program names it.
    pub fn system_loader(&self) -> Result<&Path> {
        if is_ours(&self.interpreter) {
            let cause = "it names Underpin's interpreter itself; leave out --system-loader";
            return Err(refuse(&self.path, cause));
        }
        search::executable(&self.interpreter).map_err(|why| {
            let cause = format!("bad interpreter {}", why.message);
            Failure::new(&self.path, cause).with_status(why.status)
        })?;
        Ok(&self.interpreter)
    }
}

fn refuse(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(path, cause).with_status(CANNOT_RUN)
}

fn is_ours(interpreter: &Path) -> bool {
    interpreter.ends_with(crate::runtime::INTERPRETER)
}

/// The program's own interpreter, if it is one whose place we can take.
fn interpreter_of(path: &Path, elf: &Elf<'_>) -> Result<PathBuf> {
    let header = elf.header().map_err(|error| refuse(path, error))?;
    if (header.machine, header.class) != (Machine::NATIVE, Class::NATIVE) {
        let bits = 8 * header.class.word_size();
        let (found, native) = (header.machine, Machine::NATIVE);
        return Err(refuse(path, format!("a {bits}-bit {found} program cannot run on {native}")));
    }
    let Some(interpreter) = elf.interpreter().map_err(|error| refuse(path, error))? else {
        let is_pie = matches!(elf.dynamic(), Ok(Some(table)) if table.flags().pie);
        return Err(match header.kind == FileKind::Executable || is_pie {
            true => refuse(
                path,
                "statically linked, so its loader and unwinder cannot be swapped; \
                 link it with libunderpin_unwind.a instead",
            ),
            false => refuse(path, "a library or an object file, not a program"),
        });
    };
    let interpreter = PathBuf::from(OsStr::from_bytes(interpreter.to_bytes()));
    let name = interpreter.file_name().unwrap_or_default().as_bytes();
    if !name.starts_with(b"ld-linux") && !is_ours(&interpreter) {
        let cause = format!("not a glibc program: its interpreter is {}", text(&interpreter));
        return Err(refuse(path, cause));
    }
    if gains_privilege(path) {
        let cause = "it is set-ID or has capabilities, which work only when the kernel starts it; \
                     name ld-underpin.so as its interpreter instead";
        return Err(refuse(path, cause));
    }
    Ok(interpreter)
}

fn gains_privilege(path: &Path) -> bool {
    // SAFETY: neither call has a precondition.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    let set_id = path.metadata().is_ok_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != user
            || file.mode() & libc::S_ISGID != 0 && file.gid() != group
    });
    let has_capabilities = |path: CString| {
        // SAFETY: both strings are terminated, and with a size of zero nothing is written.
        unsafe {
            libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0
        }
    };
    set_id || user != 0 && CString::new(path.as_os_str().as_bytes()).is_ok_and(has_capabilities)
}

fn sanitiser_of(elf: &Elf<'_>) -> Option<OsString> {
    let first = elf.dynamic().ok()??.needed().next()?.ok()?.to_bytes();
    let is_asan = first.starts_with(b"libasan.") || first.starts_with(b"libclang_rt.asan");
    is_asan.then(|| OsStr::from_bytes(first).into())
}

/// What runs a script, and the arguments that come before the script's path.
struct Runner {
    path: PathBuf,
    arguments: Vec<OsString>,
}

fn runner_of(script: &Path, bytes: &[u8]) -> Result<Runner> {
    let first_line = bytes.iter().take(MAX_LINE).take_while(|&&byte| byte != b'\n');
    let line = &bytes[..first_line.count()];
    let words = match line.strip_prefix(b"#!") {
        Some(rest) => split(rest.split(|&byte| byte == 0).next().unwrap_or(rest)),
        None if line.contains(&0) => {
            return Err(refuse(script, "neither an ELF file nor a script"));
        }
        None => Vec::new(),
    };
    let found = match words[..] {
        // With no `#!` line, `execvp` hands the file to the shell.
        [] => Ok(("/bin/sh".into(), vec![OsStr::new("/bin/sh")])),
        // `env` would start the real interpreter on the system's loader, so do its job here.
        [env, name] if Path::new(env).ends_with("bin/env") && is_plain_name(name) => {
            search::find(name).map(|path| (path, vec![name]))
        }
        [path, ..] => search::executable(path.as_ref()).map(|()| (path.into(), words)),
    };
    let (path, arguments) = found.map_err(|why| {
        let hint =
            if line.ends_with(b"\r") { " (the script has Windows line endings)" } else { "" };
        Failure::new(script, format!("bad interpreter {}{hint}", why.message))
            .with_status(why.status)
    })?;
    Ok(Runner { path, arguments: arguments.into_iter().map(OsString::from).collect() })
}

/// A `#!` line's interpreter and, as one word however many spaces it has, its argument.
fn split(line: &[u8]) -> Vec<&OsStr> {
    fn trim(mut bytes: &[u8]) -> &[u8] {
        while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = bytes {
            bytes = rest;
        }
        bytes
    }
    let words = trim(line).splitn(2, |byte| b" \t".contains(byte)).map(trim);
    words.filter(|word| !word.is_empty()).map(OsStr::from_bytes).collect()
}

/// Whether `env` would take this for a program, not for an option or a variable to set.
fn is_plain_name(word: &OsStr) -> bool {
    !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=')
}

//! From a command to the ELF program that runs it, as the kernel's `execve` will find it, and what
//! Underpin can do for that program.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr;

use underpin_elf::{Class, Elf, Error, FileKind, Header, Machine};

use super::{CANNOT_RUN, search};
use crate::failure::{Failure, Result, text};
use crate::input::Input;

/// Linux follows this many `#!` lines, and reads this many bytes of each.
const MAX_SCRIPTS: usize = 5;
const MAX_LINE: usize = 255;

/// A file to execute, with its arguments.
pub struct Program {
    pub path: PathBuf,
    /// Starts with `argv[0]`.
    pub arguments: Vec<OsString>,
    /// The ELF file that will run: `path`, unless that is a script.
    pub binary: PathBuf,
    pub kind: Kind,
}

/// What Underpin can do for a program.
pub enum Kind {
    /// glibc's loader starts it, and will hand it over.
    Served,
    /// It names `ld-underpin.so` as its interpreter.
    NamesUs,
    /// Nothing, for this reason. Its children may be served.
    Unserved(String),
    /// It runs only if the kernel has been given an emulator for it. If not, this is the cause.
    Foreign(Failure),
}

impl Program {
    pub fn for_command(mut arguments: Vec<OsString>) -> Result<Self> {
        let mut binary = search::find(&arguments[0])?;
        let mut executed = (binary.clone(), arguments.clone());
        for _ in 0..=MAX_SCRIPTS {
            let runner = match examine(&binary)? {
                Examined::Binary(kind) => {
                    let (path, arguments) = executed;
                    return Ok(Self { path, arguments, binary, kind });
                }
                Examined::Script(runner) => runner,
            };
            let script = std::mem::replace(&mut binary, runner.path);
            arguments.splice(..1, runner.arguments.into_iter().chain([script.into()]));
            if !runner.is_kernels_job {
                executed = (binary.clone(), arguments.clone());
            }
        }
        Err(refuse(&binary, "too many scripts that each name another as their interpreter"))
    }
}

/// The ELF file that a name stands for: a program on `PATH`, a script's interpreter, or just the file.
/// With it comes whether the name was a script's.
pub fn binary_behind(name: &Path) -> Result<(PathBuf, bool)> {
    let path = search::find(name.as_os_str()).unwrap_or_else(|_| name.into());
    // A pipe can be read only once.
    if !path.is_file() || !Input::open(&path)?.bytes().starts_with(b"#!") {
        return Ok((path, false));
    }
    let program = Program::for_command(vec![Path::new(".").join(path).into()]);
    program.map(|program| (program.binary, true)).map_err(|why| why.with_status(1))
}

enum Examined {
    Binary(Kind),
    Script(Runner),
}

fn examine(path: &Path) -> Result<Examined> {
    // A program may be executable without being readable.
    let Ok(file) = Input::open(path) else { return Ok(Examined::Binary(Kind::Served)) };
    let first_line = file.bytes().iter().take(MAX_LINE).take_while(|&&byte| byte != b'\n');
    let line = &file.bytes()[..first_line.count()];
    match Elf::parse(file.bytes()) {
        Ok(elf) => Kind::of(path, &elf).map(Examined::Binary),
        Err(Error::NotElf(_)) if line.starts_with(b"#!") || !line.contains(&0) => {
            runner_of(path, line).map(Examined::Script)
        }
        Err(Error::NotElf(_)) => {
            Ok(Examined::Binary(Kind::Foreign(refuse(path, "neither an ELF file nor a script"))))
        }
        // The kernel would start one of its own that is damaged, only to kill it.
        Err(error) if Header::parse(file.bytes()).is_ok_and(|it| it.machine == Machine::NATIVE) => {
            Err(refuse(path, error))
        }
        Err(error) => Ok(Examined::Binary(Kind::Foreign(refuse(path, error)))),
    }
}

fn refuse(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(path, cause).with_status(CANNOT_RUN)
}

impl Kind {
    pub fn of(path: &Path, elf: &Elf<'_>) -> Result<Self> {
        let header = elf.header().map_err(|error| refuse(path, error))?;
        let is_32_bit = header.class != Class::NATIVE;
        let is_sibling = (header.machine, Machine::NATIVE) == (Machine::I386, Machine::X86_64);
        if header.machine != Machine::NATIVE && !is_sibling {
            let bits = 8 * header.class.word_size();
            let (found, native) = (header.machine, Machine::NATIVE);
            let cause = format!("a {bits}-bit {found} program cannot run on {native}");
            return Ok(Self::Foreign(refuse(path, cause)));
        }
        let Some(interpreter) = elf.interpreter().map_err(|error| refuse(path, error))? else {
            let table = elf.dynamic().ok().flatten();
            let is_pie = table.is_some_and(|table| table.flags().pie);
            let soname = table.and_then(|table| table.soname().ok()?).unwrap_or_default();
            return match header.kind == FileKind::Executable || is_pie {
                true => Ok(Self::Unserved("it is statically linked".into())),
                false if soname.to_bytes().starts_with(b"ld-") => {
                    Ok(Self::Unserved("it is a loader, run as a command".into()))
                }
                false if header.entry.0 != 0 => Ok(Self::Unserved("it names no loader".into())),
                false => Err(refuse(path, "a library or an object file, not a program")),
            };
        };
        let interpreter = Path::new(OsStr::from_bytes(interpreter.to_bytes()));
        search::executable(interpreter).map_err(|why| {
            Failure::new(path, format!("bad interpreter {}", why.message)).with_status(why.status)
        })?;
        Ok(if interpreter.ends_with(crate::runtime::INTERPRETER) {
            Self::NamesUs
        } else if is_32_bit {
            Self::Unserved("it is a 32-bit program".into())
        } else if !is_glibcs(interpreter) {
            Self::Unserved(format!("its interpreter, {}, is not glibc's", text(&interpreter)))
        } else if gains_privilege(path) {
            Self::Unserved("it is set-ID or has capabilities".into())
        } else {
            Self::Served
        })
    }
}

/// Homebrew, for one, reaches glibc's loader through a link with another name.
fn is_glibcs(interpreter: &Path) -> bool {
    let is_named = |name: &[u8]| name.starts_with(b"ld-linux");
    let has_soname = || {
        let file = Input::open(interpreter).ok()?;
        let soname = Elf::parse(file.bytes()).ok()?.dynamic().ok()??.soname().ok()??;
        Some(is_named(soname.to_bytes()))
    };
    is_named(interpreter.file_name().unwrap_or_default().as_bytes()) || has_soname() == Some(true)
}

/// Whether a loader would distrust the environment of the program at `path`.
pub fn gains_privilege(path: &Path) -> bool {
    // SAFETY: neither call has a precondition.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // glibc also distrusts a process that had its privilege already.
    // SAFETY: the call has no precondition.
    let is_privileged = unsafe { (libc::getuid(), libc::getgid()) } != (user, group);
    let set_id = is_privileged
        || path.metadata().is_ok_and(|file| {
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

/// What runs a script, and the arguments that come before the script's path.
struct Runner {
    path: PathBuf,
    arguments: Vec<OsString>,
    /// Executing the script is enough to start this.
    is_kernels_job: bool,
}

fn runner_of(script: &Path, line: &[u8]) -> Result<Runner> {
    let rest = line.strip_prefix(b"#!").unwrap_or_default();
    let words = split(rest.split(|&byte| byte == 0).next().unwrap_or(rest));
    let found = match words[..] {
        // With no `#!` line, `execvp` hands the file to the shell.
        [] => Ok(("/bin/sh".into(), vec![OsStr::new("/bin/sh")], false)),
        // The user means the program that `env` starts, so do its job here.
        [env, name] if Path::new(env).ends_with("bin/env") && is_plain_name(name) => {
            search::find(name).map(|path| (path, vec![name], false))
        }
        [path, ..] => search::executable(path.as_ref()).map(|()| (path.into(), words, true)),
    };
    let (path, arguments, is_kernels_job) = found.map_err(|why| {
        let hint =
            if line.ends_with(b"\r") { " (the script has Windows line endings)" } else { "" };
        Failure::new(script, format!("bad interpreter {}{hint}", why.message))
            .with_status(why.status)
    })?;
    let arguments = arguments.into_iter().map(OsString::from).collect();
    Ok(Runner { path, arguments, is_kernels_job })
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

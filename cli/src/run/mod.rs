//! `underpin run`: replaces this process with a program on Underpin's runtime, as `env` would.

mod program;
mod search;

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{env, io, ptr};

use self::program::Program;
use crate::failure::{Failure, Result};
use crate::runtime::{INTERPRETER, Runtime, UNWINDER};

/// The exit statuses of `env`.
pub const OWN_FAILURE: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Options {
    /// Keep the system's loader and TLS, and swap only the unwinder
    #[arg(long)]
    system_loader: bool,
    /// Explain each library search and symbol binding on standard error
    #[arg(long, conflicts_with = "system_loader")]
    trace: bool,
    /// The program, found as the shell finds it, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<Infallible> {
    let program = Program::for_command(options.command)?;
    let system = options.system_loader.then(|| program.system_loader()).transpose()?;
    let words = match system {
        Some(loader) => system_loader(loader, &program),
        None => our_loader(options.trace),
    };
    let mut words = words.map_err(|why| why.with_status(OWN_FAILURE))?;
    let mut arguments = program.arguments.into_iter();
    words.push("--argv0".into());
    words.extend(arguments.next());
    // A loader would search for a bare name among libraries, and take a leading dash for an option.
    let is_plain = program.path.is_absolute() || program.path.starts_with(".");
    words.push(if is_plain { program.path } else { Path::new(".").join(program.path) }.into());
    words.extend(arguments);
    let error = execute(&words);
    Err(Failure::io(&words[0], &error).with_status(OWN_FAILURE))
}

/// Our interpreter and its options. Options, unlike `LD_PRELOAD`, leave the environment alone.
fn our_loader(trace: bool) -> Result<Vec<OsString>> {
    let runtime = Runtime::locate()?;
    let (interpreter, unwinder) = (runtime.file(INTERPRETER)?, runtime.file(UNWINDER)?);
    let mut words = vec![interpreter.into(), "--unwinder".into(), unwinder.into()];
    words.extend(trace.then(|| "--trace".into()));
    Ok(words)
}

/// glibc's `loader`, and the options that give `program` our unwinder.
fn system_loader(loader: &Path, program: &Program) -> Result<Vec<OsString>> {
    let runtime = Runtime::locate()?;
    let unwinder = runtime.file(UNWINDER)?.into_os_string();
    let mut words = vec![loader.into()];
    let has_any = |bytes: &[u8]| unwinder.as_bytes().iter().any(|byte| bytes.contains(byte));
    let preload = if has_any(b":$") || has_any(b" ") && has_any(b";") {
        let cause = "glibc's loader cannot take a path with : ; or $ in it";
        return Err(Failure::new(unwinder, cause));
    } else if has_any(b" ") {
        // glibc splits a preload list at spaces, but not a search path.
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let path: Vec<_> = [runtime.folder.into()].into_iter().chain(inherited).collect();
        words.extend(["--library-path".into(), path.join(":".as_ref())]);
        UNWINDER.into()
    } else {
        unwinder
    };
    let preloads: Vec<_> = program.sanitiser.iter().cloned().chain([preload]).collect();
    words.extend(["--preload".into(), preloads.join(":".as_ref())]);
    Ok(words)
}

/// `execv`, which returns only if it fails. The standard library's would reset signals first.
fn execute(words: &[OsString]) -> io::Error {
    let words = words.iter().map(|word| CString::new(word.clone().into_vec()));
    let words: Vec<_> = match words.collect() {
        Ok(words) => words,
        Err(error) => return io::Error::from(error),
    };
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: `pointers` is a null-terminated array of the strings in `words`, which outlives it.
    unsafe { libc::execv(pointers[0], pointers.as_ptr()) };
    io::Error::last_os_error()
}

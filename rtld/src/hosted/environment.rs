//! What glibc's loader was told as the process started, as far as it bears on ours.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use super::process::process;
use super::{ARGUMENTS, LOADER};
use crate::glibc::tokens;
use crate::linux;
use crate::search::{Settings, Token};
use crate::support::{ByteString, Once, OutOfMemory, try_filled};

pub(super) struct Environment {
    pub library_path: ByteString,
    pub untrusted: bool,
    pub binds_now: bool,
    pub is_tracing: bool,
}

/// It is read when the loader is first used.
pub(super) static ENVIRONMENT: Once<Environment> = Once::new();

impl Environment {
    pub fn read() -> Result<(), OutOfMemory> {
        // SAFETY: the argument is a valid request.
        let untrusted = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
        let variable = |name: &CStr| {
            // SAFETY: whoever changes the environment must keep other threads from reading it, and
            // the value is used at once.
            let value =
                unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
            value.filter(|_| !untrusted).unwrap_or_default().to_bytes()
        };
        let command = loaders_command()?;
        let library_path =
            library_path_in(&command).unwrap_or_else(|| variable(c"LD_LIBRARY_PATH"));
        let environment = Self {
            library_path: ByteString::new(library_path)?,
            untrusted,
            binds_now: !variable(c"LD_BIND_NOW").is_empty(),
            is_tracing: !variable(c"UNDERPIN_TRACE").is_empty(),
        };
        LOADER.once(&ENVIRONMENT, || Ok(environment)).map(drop)
    }
}

/// What `$LIB` or `$PLATFORM` stands for. Each is slow to find out, and few programs need either.
pub(super) fn token(token: Token) -> &'static [u8] {
    static VALUES: [Once<&[u8]>; 2] = [const { Once::new() }; _];
    let usual = Settings::native_linux();
    let find = || match token {
        Token::Lib => Ok(tokens::lib(process().or(Err(()))?.loader().ok_or(())?.dynamic().elf())),
        Token::Platform => {
            Ok::<_, ()>(tokens::platform(usual.hwcaps.map_or(&[], |levels| levels())))
        }
    };
    LOADER.once(&VALUES[token as usize], find).map_or(usual.lib, |value| value)
}

/// The start of the whole command line, if the kernel ran a loader and that was given the program.
/// glibc's then leaves `AT_BASE` at 0, and ours points `AT_EXECFN` at one of the arguments.
fn loaders_command() -> Result<Vec<u8>, OutOfMemory> {
    /// The most that Linux allows in one argument, and some room for the others.
    const ENOUGH: usize = 136 << 10;
    // SAFETY: both are valid requests, and there is always a first argument, or a null in its place.
    let ([base, path], first) = unsafe {
        ([libc::AT_BASE, libc::AT_EXECFN].map(|key| libc::getauxval(key)), *ARGUMENTS.load(Relaxed))
    };
    let is_given = base == 0 || path as usize == first.addr();
    let mut command = try_filled(0, if is_given { ENOUGH } else { 0 })?;
    let length = is_given.then(|| linux::read_start(c"/proc/self/cmdline", &mut command).len());
    command.truncate(length.unwrap_or(0));
    Ok(command)
}

/// The value of the loader's option `--library-path`, which takes the place of the variable.
fn library_path_in(command: &[u8]) -> Option<&[u8]> {
    let (mut words, mut value) = (command.split(|&byte| byte == 0).skip(1), None);
    while let Some(option) = words.next().filter(|word| word.starts_with(b"--") && word != b"--") {
        match option {
            b"--inhibit-cache" | b"--trace" => {}
            b"--library-path" => value = words.next(),
            _ => _ = words.next(),
        }
    }
    value
}

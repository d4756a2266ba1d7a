//! What a search knows about the system and the environment, and the `$ORIGIN` family of tokens.

use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::Machine;

use crate::support::{OutOfMemory, TryVec};

/// Everything about a search that does not depend on who asks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// The value of `LD_LIBRARY_PATH`.
    pub library_path: &'a [u8],
    /// The main program's directory, which `$ORIGIN` stands for in `library_path`.
    pub program_origin: &'a [u8],
    /// The process has more privilege than its user (`AT_SECURE`). `library_path` is then ignored,
    /// as is any path with `$ORIGIN`, which a hard link to the program would let that user choose.
    /// Only a library's `DT_RPATH` or `DT_RUNPATH` may still start with it.
    pub untrusted: bool,
    /// Where to look last.
    pub system_directories: &'a [&'a str],
    /// Where `ld.so.cache` is. Only settings that began as [`linux`](Self::linux) read one.
    pub cache_path: Option<&'a CStr>,
    /// The flags that mark this architecture's entries in the cache.
    pub(super) cache_flags: u32,
    /// Lists the `glibc-hwcaps` subdirectories that the processor can use, best first. It is a
    /// function because asking the processor is slow, and seldom needed.
    pub hwcaps: Option<fn() -> &'static [&'static str]>,
    /// What `$LIB` stands for.
    pub lib: &'a [u8],
    /// What `$PLATFORM` stands for.
    pub platform: &'a [u8],
    /// Gives those two in their place, where finding them out is slow.
    #[cfg(feature = "linux")]
    #[doc(hidden)]
    pub tokens: Option<fn(Token) -> &'static [u8]>,
    /// A pointer, so that an interpreter for another system need not carry the code.
    pub(super) cache_reader: Option<CacheReader>,
}

/// The names and values of `$ORIGIN`, `$LIB` and `$PLATFORM`.
#[cfg(feature = "linux")]
type Values<'a> = [(&'static [u8], &'a [u8]); 3];

/// `$LIB` or `$PLATFORM`.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    /// `$LIB`.
    Lib,
    /// `$PLATFORM`.
    Platform,
}

type CacheReader = for<'f> fn(&'f [u8], &[u8], &Settings<'_>) -> Option<&'f [u8]>;

impl Default for Settings<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Settings<'a> {
    /// For a plain system, with its libraries in `/lib` and `/usr/lib`.
    pub const fn new() -> Self {
        Self {
            library_path: b"",
            program_origin: b"",
            untrusted: false,
            system_directories: &["/lib", "/usr/lib"],
            cache_path: None,
            cache_flags: 0,
            hwcaps: None,
            lib: b"lib",
            platform: b"",
            #[cfg(feature = "linux")]
            tokens: None,
            cache_reader: None,
        }
    }

    /// For files of `machine` on a GNU/Linux system, with either Debian's or Fedora's directories.
    /// `$LIB` is Debian's.
    pub const fn linux(machine: Machine) -> Self {
        macro_rules! layout {
            ($triple:literal, $bits:literal, $cache_flags:literal, $platform:literal) => {
                Self {
                    system_directories: &[
                        concat!("/lib/", $triple),
                        concat!("/usr/lib/", $triple),
                        concat!("/lib", $bits),
                        concat!("/usr/lib", $bits),
                        "/lib",
                        "/usr/lib",
                    ],
                    cache_path: Some(c"/etc/ld.so.cache"),
                    cache_flags: $cache_flags,
                    cache_reader: Some(super::cache::look_up),
                    lib: concat!("lib/", $triple).as_bytes(),
                    platform: $platform,
                    ..Self::new()
                }
            };
        }
        match machine {
            Machine::X86_64 => layout!("x86_64-linux-gnu", "64", 0x0303, b"x86_64"),
            Machine::AARCH64 => layout!("aarch64-linux-gnu", "64", 0x0a03, b"aarch64"),
            Machine::I386 => layout!("i386-linux-gnu", "32", 0x0003, b"i686"),
            Machine::RISCV => layout!("riscv64-linux-gnu", "64", 0x1003, b""),
            _ => Self::new(),
        }
    }

    /// For the GNU/Linux system and the processor that this code runs on.
    pub const fn native_linux() -> Self {
        Self { hwcaps: crate::arch::HWCAPS, ..Self::linux(Machine::NATIVE) }
    }

    pub(crate) fn library_path_entries(&self) -> impl Iterator<Item = &'a [u8]> {
        let list = Some(self.library_path).filter(|list| !list.is_empty() && !self.untrusted);
        list.into_iter().flat_map(|list| list.split(|byte| b":;".contains(byte)))
    }

    /// Replaces the tokens in `path`. `None` if one has no value, which discards the whole path.
    pub(super) fn expand(
        &self,
        mut path: &[u8],
        origin: &[u8],
        of_library: bool,
    ) -> Result<Option<Vec<u8>>, OutOfMemory> {
        let is_leading = |rest: &[u8]| matches!(rest, [] | [b'/', ..]) && !rest.contains(&b'$');
        let is_harmless = || {
            of_library
                && path
                    .strip_prefix(b"$")
                    .and_then(|path| after_token(path, b"ORIGIN"))
                    .is_some_and(is_leading)
        };
        let origin = if self.untrusted && !is_harmless() { b"" } else { origin };
        let tokens = [(&b"ORIGIN"[..], origin), (b"LIB", self.lib), (b"PLATFORM", self.platform)];
        #[cfg(feature = "linux")]
        let tokens = self.with_late_values(tokens, path);
        let mut expanded = Vec::new();
        while let Some(dollar) = path.iter().position(|&byte| byte == b'$') {
            expanded.try_extend(&path[..dollar])?;
            path = &path[dollar + 1..];
            match tokens.iter().find_map(|&(token, value)| Some((after_token(path, token)?, value)))
            {
                Some((_, b"")) => return Ok(None),
                Some((rest, value)) => {
                    expanded.try_extend(value)?;
                    path = rest;
                }
                None => expanded.try_push(b'$')?,
            }
        }
        expanded.try_extend(path)?;
        Ok(Some(expanded))
    }

    /// Asks `self.tokens` for the values of the tokens that `path` uses.
    #[cfg(feature = "linux")]
    fn with_late_values<'v>(&self, mut tokens: Values<'v>, path: &[u8]) -> Values<'v> {
        let Some(ask) = self.tokens else { return tokens };
        for ((name, value), token) in tokens[1..].iter_mut().zip([Token::Lib, Token::Platform]) {
            let mut after_dollars = path.split(|&byte| byte == b'$').skip(1);
            if after_dollars.any(|rest| after_token(rest, name).is_some()) {
                *value = ask(token);
            }
        }
        tokens
    }
}

/// What follows `TOKEN` or `{TOKEN}`, if `text` starts with either.
fn after_token<'a>(text: &'a [u8], token: &[u8]) -> Option<&'a [u8]> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(token)?.strip_prefix(b"}");
    }
    let continues_the_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    text.strip_prefix(token).filter(|rest| !rest.first().is_some_and(continues_the_word))
}

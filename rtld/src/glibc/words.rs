//! The phrases by which programs recognise a failure in the text of glibc's `dlerror`, and its `errno`.

use core::ffi::c_int;
use core::fmt::{self, Write};

use underpin_elf::{Class, FileKind, Part, Text};
use underpin_tls::kernel::errno;

use crate::error::{Attempt, Error, ErrorKind};
use crate::linux;
use crate::platform::OsError;
use crate::support::ByteString;

const CANNOT_OPEN: &str = "cannot open shared object file: ";

/// Why a library is refused executable stacks: glibc's policy forbids them.
pub const STACKS_FORBIDDEN: &str = "cannot enable executable stack as shared object requires: \
    Invalid argument; set GLIBC_TUNABLES=glibc.rtld.execstack=2, or link it with -z noexecstack";
/// The kernel forbids them.
pub const STACKS_DENIED: &str =
    "cannot enable executable stack as shared object requires: Permission denied";

/// Writes `error` with glibc's words straight after the path, and our detail after those.
pub fn describe(error: &Error, text: &mut dyn Write) -> fmt::Result {
    let file = Text(error.file());
    match error.kind() {
        ErrorKind::UndefinedSymbol(symbol) if error.file().is_empty() => {
            write!(text, "the program: undefined symbol: {symbol}")
        }
        ErrorKind::UndefinedSymbol(symbol) => write!(text, "{file}: undefined symbol: {symbol}"),
        ErrorKind::MissingVersion { version, library } => {
            write!(text, "{library}: version `{version}' not found (required by {file})")
        }
        kind => match phrase(kind, error.file()) {
            Some([what, why]) => write!(text, "{file}: {what}{why}; {kind}"),
            None => return write!(text, "{error}"),
        },
    }?;
    error.needed_by().map_or(Ok(()), |path| write!(text, " (needed by {})", Text(path)))
}

fn phrase(kind: &ErrorKind, file: &[u8]) -> Option<[&'static str; 2]> {
    use underpin_elf::Error::{BigEndian, NotElf, Truncated};
    let whole = match kind {
        ErrorKind::NotFound(attempts) => {
            let telling = first_that_exists(attempts).and_then(|failure| phrase(failure, file));
            return telling.or(Some([CANNOT_OPEN, reason(OsError::NotFound)?]));
        }
        ErrorKind::Unreadable(OsError::IsDirectory) => "cannot read file data: Is a directory",
        ErrorKind::Unreadable(error) => return Some([CANNOT_OPEN, reason(*error)?]),
        ErrorKind::BadFile(NotElf(_) | Truncated(Part::Header)) if is_short(file) => {
            "file too short"
        }
        ErrorKind::BadFile(NotElf(_)) => "invalid ELF header",
        ErrorKind::BadFile(BigEndian) => "ELF file data encoding not little-endian",
        ErrorKind::BadFile(Truncated(_)) => "cannot read file data",
        ErrorKind::WrongArchitecture(_, Class::Elf32) => "wrong ELF class: ELFCLASS32",
        ErrorKind::WrongArchitecture(..) => return Some([CANNOT_OPEN, reason(OsError::NotFound)?]),
        ErrorKind::NotALibrary(FileKind::Executable) => "cannot dynamically load executable",
        ErrorKind::NotALibrary(FileKind::Shared) => {
            "cannot dynamically load position-independent executable"
        }
        ErrorKind::NotALibrary(_) => "only ET_DYN and ET_EXEC can be loaded",
        ErrorKind::ForbidsOpening => "shared object cannot be dlopen()ed",
        ErrorKind::Unmappable(_) => "failed to map segment from shared object",
        ErrorKind::Tls(underpin_tls::Error::ReserveFull { .. }) => {
            "cannot allocate memory in static TLS block"
        }
        _ => return None,
    };
    Some([whole, ""])
}

/// A file that exists says more than all those that do not.
fn first_that_exists(attempts: &[Attempt]) -> Option<&ErrorKind> {
    let mut failures = attempts.iter().map(|attempt| &attempt.failure);
    failures.find(|failure| !matches!(failure, ErrorKind::Unreadable(OsError::NotFound)))
}

/// What glibc's `dlerror` sets `errno` to after such a failure, if anything.
pub fn error_number(kind: &ErrorKind) -> Option<c_int> {
    let number = match kind {
        ErrorKind::NotFound(attempts) => {
            return first_that_exists(attempts).map_or(Some(errno::ENOENT as c_int), error_number);
        }
        ErrorKind::WrongArchitecture(_, Class::Elf32) => return None,
        ErrorKind::Unreadable(OsError::NotFound) | ErrorKind::WrongArchitecture(..) => {
            errno::ENOENT
        }
        ErrorKind::Unreadable(OsError::PermissionDenied) => errno::EACCES,
        ErrorKind::Unreadable(OsError::IsDirectory) => errno::EISDIR,
        ErrorKind::Unreadable(OsError::TooManyFiles) => errno::EMFILE,
        &ErrorKind::Unreadable(OsError::Other { code, .. }) => return Some(code),
        ErrorKind::OutOfMemory => errno::ENOMEM,
        ErrorKind::Refused(STACKS_FORBIDDEN) => errno::EINVAL,
        ErrorKind::Refused(STACKS_DENIED) => errno::EACCES,
        _ => return None,
    };
    Some(number as c_int)
}

/// What `strerror` says.
fn reason(error: OsError) -> Option<&'static str> {
    Some(match error {
        OsError::NotFound => "No such file or directory",
        OsError::PermissionDenied => "Permission denied",
        OsError::TooManyFiles => "Too many open files",
        _ => return None,
    })
}

/// Whether the file at `path` has no room for an ELF header.
fn is_short(path: &[u8]) -> bool {
    const HEADER_SIZE: u64 = 64;
    linux::status(None, ByteString::or_empty(path).as_c_str())
        .is_some_and(|it| it.size < HEADER_SIZE)
}

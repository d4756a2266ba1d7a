//! The phrases by which programs recognise a failure in the text of glibc's `dlerror`.

use core::fmt::{self, Write};

use underpin_elf::{Class, FileKind, Part, Text};

use crate::error::{Attempt, Error, ErrorKind};
use crate::linux;
use crate::platform::OsError;
use crate::support::ByteString;

const CANNOT_OPEN: &str = "cannot open shared object file: ";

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
            // A file that exists says more than all those that do not.
            let exists = |attempt: &&Attempt| {
                !matches!(attempt.failure, ErrorKind::Unreadable(OsError::NotFound))
            };
            let telling = attempts.iter().find(exists).and_then(|it| phrase(&it.failure, file));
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

//! Why a class could not be read.

use core::fmt;
use underpin_elf::Vaddr;

/// Why a class could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The file's own tables are damaged, or an address lies outside it.
    Elf(underpin_elf::Error),
    /// The vtable at this address is not laid out as the ABI says.
    Vtable(Vaddr),
    /// The `type_info` at this address is not that of a class.
    TypeInfo(Vaddr),
    /// The `type_info` at this address has bases over 64 deep or 65,536 in all, or is its own base.
    TooManyBases(Vaddr),
    /// The vtable or `type_info` at this address is of clang's relative layout, which is not read.
    Relative(Vaddr),
}

impl From<underpin_elf::Error> for Error {
    fn from(error: underpin_elf::Error) -> Self {
        Error::Elf(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elf(error) => error.fmt(f),
            Self::Vtable(at) => write!(f, "the vtable at {at} is malformed"),
            Self::TypeInfo(at) => write!(f, "the type_info at {at} does not describe a class"),
            Self::Relative(at) => write!(
                f,
                "it has relative vtables, as at {at}, which are not read: \
                 build it without -fexperimental-relative-c++-abi-vtables"
            ),
            Self::TooManyBases(at) => {
                write!(f, "the type_info at {at} has too many bases, or is its own base")
            }
        }
    }
}

impl core::error::Error for Error {}

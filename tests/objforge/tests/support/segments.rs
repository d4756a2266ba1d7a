//! What the tests of frozen segments share.
#![allow(unused_imports, unused_macros, reason = "each binary uses a part")]

use std::path::Path;

use underpin_objforge::frozen::Bytes;

/// Reads bytes that are written in hexadecimal, with comments after `#`.
pub fn from_hex(path: &Path) -> Bytes {
    let text = std::fs::read_to_string(path).unwrap();
    let words = text.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace());
    Bytes::from(&*words.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect::<Vec<_>>())
}

/// An argument of the format's hash.
pub enum Part {
    Name(&'static str),
    Number(u64),
}

impl From<&'static str> for Part {
    fn from(name: &'static str) -> Part {
        Part::Name(name)
    }
}

impl From<u64> for Part {
    fn from(number: u64) -> Part {
        Part::Number(number)
    }
}

pub fn hash(parts: &[Part]) -> u64 {
    let bytes = parts.iter().flat_map(|part| match part {
        Part::Name(name) => [name.as_bytes(), &[0]].concat(),
        Part::Number(number) => number.to_le_bytes().into(),
    });
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.fold(0xcbf2_9ce4_8422_2325, step)
}

/// `H(...)` of `docs/segment-format.md`, written from that page.
macro_rules! h {
    ($($part:expr)*) => { $crate::support::segments::hash(&[$($crate::support::segments::Part::from($part)),*]) };
}

/// Requires an error's variant and fields, since only its own crate can build one to compare.
macro_rules! assert_error {
    ($error:expr, $variant:ident { $($field:ident: $value:expr),* }) => {
        match $error {
            underpin_objforge::frozen::Error::$variant { $($field,)* .. } => {
                assert_eq!(($($field,)*), ($($value,)*))
            }
            other => panic!("{other:?}"),
        }
    };
}

pub(crate) use {assert_error, h};

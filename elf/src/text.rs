//! Printing names that come from a file.

use core::fmt::{self, Write};

/// Displays a symbol name or a path as plain text, whatever its bytes are: control characters,
/// direction overrides and invalid UTF-8 come out escaped, so a name cannot drive a terminal.
//
// The loader's errors print even a `&str` through this, and widen their numbers to 64 bits. `{}` of a
// `&str` brings a kilobyte of padding code into an `ld.so`, and each width of integer 250 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Text<'a>(pub &'a [u8]);

impl Text<'_> {
    /// Whether a character is printed as it is.
    pub fn is_plain(c: char) -> bool {
        let is_mark = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}');
        !(c.is_control()
            || is_mark
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    _ if Self::is_plain(c) => f.write_char(c)?,
                    '\0'..='\x7f' => write!(f, "\\x{:02x}", c as u64)?,
                    _ => write!(f, "\\u{{{:x}}}", c as u64)?,
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\x{:02x}", u64::from(*byte))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

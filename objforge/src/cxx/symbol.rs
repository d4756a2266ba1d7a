//! Just enough of the mangling grammar (Itanium C++ ABI, 5.1) to tell whether a symbol is a
//! declared function: its own name, and the first letter of each parameter.

use super::declaration::{Entry, Method};
use crate::rtti::{split_identifier, without_thunk};

/// Deeper nesting than any real name has.
const MAX_DEPTH: u32 = 64;

/// Whether `symbol` can be what a slot for `entry` holds.
pub(super) fn matches(symbol: &[u8], entry: Entry, is_second: bool) -> bool {
    if let Entry::Method(Method { symbol: Some(exact), .. }) = entry {
        return without_thunk(symbol).is_some_and(|s| Some(s) == without_thunk(exact.as_bytes()));
    }
    let Some(mut rest) = without_thunk(symbol).map(Cursor) else { return false };
    match (entry, rest.function_name()) {
        (_, None) => false,
        (Entry::Destructor, Some(Name::Destructor(kind))) => (kind == b'0') == is_second,
        (Entry::Method(method), Some(Name::Method(name))) => {
            name == method.name.as_bytes() && rest.parameters_match(method.parameters)
        }
        _ => false,
    }
}

enum Name<'a> {
    Method(&'a [u8]),
    /// With its digit: `0` deletes, and `1` and `2` do not.
    Destructor(u8),
    Operator,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn eat(&mut self, letter: u8) -> bool {
        self.peek() == Some(letter) && self.next().is_some()
    }

    fn skip_past(&mut self, end: u8) -> Option<()> {
        while self.next()? != end {}
        Some(())
    }

    /// The last part of `N ... E`.
    fn function_name(&mut self) -> Option<Name<'a>> {
        self.eat(b'N').then_some(())?;
        let mut last = None;
        while !self.eat(b'E') {
            match self.peek()? {
                b'0'..=b'9' => last = Some(Name::Method(split_identifier(&mut self.0)?)),
                b'D' => last = Some(Name::Destructor(self.0.split_off(..2)?[1])),
                b'a'..=b'z' => return Some(Name::Operator),
                // Qualifiers of `this`, and the mark of internal linkage.
                b'K' | b'V' | b'R' | b'O' | b'L' => drop(self.next()),
                _ => self.skip_one(0)?,
            }
        }
        last
    }

    /// Skips a name, a builtin type or a bracketed group, with any prefix such as `PK`.
    fn skip_one(&mut self, depth: u32) -> Option<()> {
        let deeper = Some(depth + 1).filter(|&deeper| deeper < MAX_DEPTH)?;
        if self.peek()?.is_ascii_digit() {
            return split_identifier(&mut self.0).map(drop);
        }
        match self.next()? {
            b'P' | b'R' | b'O' | b'K' | b'V' | b'r' | b'B' => self.skip_one(deeper),
            b'S' if self.eat(b't') => self.skip_one(deeper),
            b'S' | b'D' if self.peek()?.is_ascii_lowercase() => self.next().map(drop),
            b'S' | b'T' => self.skip_past(b'_'),
            b'A' => self.skip_past(b'_').and_then(|()| self.skip_one(deeper)),
            b'M' => self.skip_one(deeper).and_then(|()| self.skip_one(deeper)),
            b'L' => self.skip_one(deeper).and_then(|()| self.skip_past(b'E')),
            b'N' | b'I' | b'J' | b'F' => {
                while !self.eat(b'E') {
                    self.skip_one(deeper)?;
                }
                Some(())
            }
            b'a'..=b'z' => Some(()),
            _ => None,
        }
    }

    /// Compares builtin types and pointers. A class or an enum might be declared as anything.
    fn parameters_match(&mut self, declared: &[&str]) -> bool {
        if self.0 == b"v" {
            return declared.is_empty();
        }
        for letters in declared {
            let Some(first) = self.peek() else { return false };
            let named = first.is_ascii_digit() || b"NS".contains(&first);
            if !(named || letters.is_empty() || letters.as_bytes().contains(&first)) {
                return false;
            }
            let mut skipped = self.skip_one(0);
            while skipped.is_some() && matches!(self.peek(), Some(b'I' | b'B')) {
                skipped = self.skip_one(0);
            }
            // What cannot be read cannot be shown to differ.
            if skipped.is_none() {
                return true;
            }
        }
        self.0.is_empty()
    }
}

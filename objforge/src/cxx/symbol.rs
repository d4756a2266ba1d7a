//! Just enough of the mangling grammar (Itanium C++ ABI, 5.1) to tell whether a symbol is a
//! declared function: its own name, and the first letter of each parameter. Where the declaration
//! has a symbol, the other may also be an override of that.

use super::entry::{Entry, Method};
use crate::rtti::{split_identifier, without_thunk};

/// Deeper nesting than any real name has.
const MAX_DEPTH: u32 = 64;

/// Whether `symbol` can be what a slot for `entry` holds.
pub(super) fn matches(symbol: &[u8], entry: Entry, is_second: bool) -> bool {
    let Some(mut rest) = without_thunk(symbol).map(Cursor) else { return false };
    if let Entry::Method(method @ Method { symbol: Some(declared), .. }) = entry {
        let declared = without_thunk(declared.as_bytes()).map(Cursor);
        return is_exactly(symbol, method)
            || declared.and_then(|it| rest.overrides(it)) == Some(true);
    }
    match (entry, rest.function().map(|function| function.name)) {
        (_, None) => false,
        (Entry::Destructor, Some(Name::Destructor(kind))) => (kind == b'0') == is_second,
        (Entry::Method(method), Some(Name::Method(name))) => {
            name == method.name.as_bytes() && rest.parameters_match(method.parameters)
        }
        _ => false,
    }
}

/// Whether `symbol` is the very one that `method` names.
pub(super) fn is_exactly(symbol: &[u8], method: Method) -> bool {
    let declared = method.symbol.and_then(|declared| without_thunk(declared.as_bytes()));
    declared.is_some() && declared == without_thunk(symbol)
}

/// What comes before a member function's parameters.
struct Function<'a> {
    /// The qualifiers of `this`.
    qualifiers: &'a [u8],
    class: &'a [u8],
    name: Name<'a>,
}

#[derive(PartialEq)]
enum Name<'a> {
    Method(&'a [u8]),
    /// With its digit: `0` deletes, and `1` and `2` do not.
    Destructor(u8),
    /// With its two letters.
    Operator(&'a [u8]),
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

    fn take_while(&mut self, letters: &[u8]) -> &'a [u8] {
        let count = self.0.iter().take_while(|letter| letters.contains(letter)).count();
        self.0.split_off(..count).unwrap_or_default()
    }

    /// Reads `N ... E`.
    fn function(&mut self) -> Option<Function<'a>> {
        self.eat(b'N').then_some(())?;
        let (qualifiers, start, mut last) = (self.take_while(b"VKRO"), self.0, None);
        while !self.eat(b'E') {
            let class = &start[..start.len() - self.0.len()];
            let name = match self.peek()? {
                b'0'..=b'9' => Name::Method(split_identifier(&mut self.0)?),
                b'D' => Name::Destructor(self.0.split_off(..2)?[1]),
                b'a'..=b'z' => Name::Operator(self.0.split_off(..2)?),
                // The mark of internal linkage.
                b'L' if self.next().is_some() => continue,
                _ => {
                    self.skip_one(0)?;
                    continue;
                }
            };
            // A conversion is followed by its type.
            if name == Name::Operator(b"cv") {
                self.parameter()?;
            }
            last = Some(Function { qualifiers, class, name });
        }
        last
    }

    /// Whether this function of one class can override `declared`, of another.
    fn overrides(&mut self, mut declared: Cursor) -> Option<bool> {
        let (ours, theirs) = (self.function()?, declared.function()?);
        if ours.class == theirs.class
            || (ours.name, ours.qualifiers) != (theirs.name, theirs.qualifiers)
        {
            return Some(false);
        }
        while !self.0.is_empty() && !declared.0.is_empty() {
            // What cannot be read cannot be shown to differ.
            let (Some(ours), Some(theirs)) = (self.parameter(), declared.parameter()) else {
                return Some(true);
            };
            if !may_be_one_type(ours, theirs) {
                return Some(false);
            }
        }
        Some(self.0.is_empty() && declared.0.is_empty())
    }

    /// Reads one type, with its template arguments.
    fn parameter(&mut self) -> Option<Cursor<'a>> {
        let start = self.0;
        self.skip_one(0)?;
        while matches!(self.peek(), Some(b'I' | b'B')) {
            self.skip_one(0)?;
        }
        Some(Cursor(&start[..start.len() - self.0.len()]))
    }

    /// Whether this starts with a reference to something earlier in the symbol.
    fn is_substitution(&self) -> bool {
        matches!(self.0, [b'S' | b'T', b'_' | b'0'..=b'9' | b'A'..=b'Z', ..])
    }

    /// The name of a class or an enum, without its scope, or the letter of a builtin type.
    fn type_name(mut self) -> Option<&'a [u8]> {
        if self.peek()?.is_ascii_lowercase() {
            return Some(self.0);
        }
        let mut last = None;
        self.eat(b'N');
        self.0 = self.0.strip_prefix(b"St").unwrap_or(self.0);
        while self.peek().is_some_and(|letter| letter != b'E') {
            match self.peek()? {
                b'0'..=b'9' => last = split_identifier(&mut self.0),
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
            // What cannot be read cannot be shown to differ.
            if self.parameter().is_none() {
                return true;
            }
        }
        self.0.is_empty()
    }
}

/// Compares types from two symbols. Each abbreviates what it has said before, so the same type may be
/// spelt differently, and only what both spell out is compared.
fn may_be_one_type(mut left: Cursor, mut right: Cursor) -> bool {
    let prefixes = (left.take_while(b"PROKVr"), right.take_while(b"PROKVr"));
    let is_cut_short = |short: &[u8], rest: &Cursor, long: &[u8]| {
        rest.is_substitution() && long.starts_with(short)
    };
    if is_cut_short(prefixes.0, &left, prefixes.1) || is_cut_short(prefixes.1, &right, prefixes.0) {
        // A builtin type is never abbreviated.
        let is_builtin = |prefix: &[u8], rest: &Cursor| prefix.is_empty() && rest.0.len() == 1;
        return !is_builtin(prefixes.0, &left) && !is_builtin(prefixes.1, &right);
    }
    prefixes.0 == prefixes.1
        && left.type_name().zip(right.type_name()).is_none_or(|(left, right)| left == right)
}

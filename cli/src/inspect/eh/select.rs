//! Which functions a name on the command line means.

use underpin_elf::{SymbolKind, Text};

use crate::inspect::label::Label;
use crate::inspect::names::{Named, Names};

/// Every overload and piece of the function called `query`, in order of address.
pub fn functions<'a>(names: &Names<'a>, query: &[u8]) -> Vec<Named<'a>> {
    let matches = |named: &&Named<'_>| {
        let is_piece = named.name.strip_prefix(query).is_some_and(|rest| rest.starts_with(b"."));
        named.name == query
            || is_piece
            || match query.contains(&b'(') {
                true => without_clone(&Label::symbol(named.name)).answers_to(query),
                false => Label::bare_symbol(named.name).answers_to(query),
            }
    };
    // Demangling is slow, and a large library has tens of thousands of names. Mangling keeps
    // identifiers whole, except operators and some of `std`'s, so try those that mention it first.
    let word = last_identifier(query);
    let likely = code(names).filter(|named| contains(named.name, word));
    let mut found: Vec<_> = likely.filter(matches).copied().collect();
    if found.is_empty() && (contains(query, b"operator") || contains(query, b"std::")) {
        found = code(names).filter(matches).copied().collect();
    }
    found.dedup_by_key(|named| named.symbol.value());
    found
}

/// The message for a name that no function has.
pub fn no_match(names: &Names<'_>, query: &[u8]) -> String {
    let word = last_identifier(query);
    let similar = code(names).filter(|named| !word.is_empty() && contains(named.name, word));
    let similar: String =
        similar.take(5).map(|n| format!("\n  {}", Label::symbol(n.name))).collect();
    let advice = match similar.is_empty() {
        true => "if it was inlined or its name was stripped, give an address instead",
        false => "these are similar:",
    };
    format!("no function is called {}; {advice}{similar}", Text(query))
}

fn code<'n, 'a>(names: &'n Names<'a>) -> impl Iterator<Item = &'n Named<'a>> {
    names
        .all()
        .filter(|named| named.symbol.is_defined() && named.symbol.kind() != SymbolKind::Object)
}

fn contains(text: &[u8], word: &[u8]) -> bool {
    word.is_empty() || text.windows(word.len()).any(|window| window == word)
}

/// `f` of `a::f<int>(char)`.
fn last_identifier(query: &[u8]) -> &[u8] {
    let name = query.split(|byte| b"(<".contains(byte)).next().unwrap_or(query);
    name.rsplit(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').next().unwrap_or(name)
}

/// `f(int)` of `f(int) [clone .cold]`.
fn without_clone(name: &Label) -> Label {
    let name = name.as_bytes();
    name[..name.windows(7).position(|window| window == b" [clone").unwrap_or(name.len())].into()
}

//! Comparing a class's mangled name (Itanium C++ ABI, 5.1.2) with what a user typed.

/// Whether the type `mangled` is `name`: the same text, or a path such as `std::bad_alloc`.
pub(super) fn is_named(mangled: &[u8], name: &str) -> bool {
    mangled == name.as_bytes() || strip_path(mangled, name).is_some_and(<[u8]>::is_empty)
}

fn strip_path<'a>(mut mangled: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let in_std = path.strip_prefix("std::");
    let path = in_std.unwrap_or(path);
    if path.contains("::") {
        mangled = mangled.strip_prefix(b"N")?.strip_suffix(b"E")?;
    }
    if in_std.is_some() {
        mangled = mangled.strip_prefix(b"St")?;
    }
    for part in path.split("::") {
        (split_identifier(&mut mangled)? == part.as_bytes()).then_some(())?;
    }
    Some(mangled)
}

/// Takes a length, and that many bytes, off the front of `mangled`.
pub(crate) fn split_identifier<'a>(mangled: &mut &'a [u8]) -> Option<&'a [u8]> {
    let digits = mangled.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let length = str::from_utf8(mangled.split_off(..digits)?).ok()?.parse().ok()?;
    mangled.split_off(..length)
}

/// A symbol without the `@VERSION` of a linker or the `.suffix` of an optimiser.
pub(super) fn plain(symbol: &[u8]) -> &[u8] {
    symbol.split(|byte| b"@.".contains(byte)).next().unwrap_or(symbol)
}

//! Comparing a class's mangled name (Itanium C++ ABI, 5.1.2) with what a user typed, and with the
//! names of functions.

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

/// What follows `_Z` and any adjustments of `this` and of the result.
pub(crate) fn without_thunk(symbol: &[u8]) -> Option<&[u8]> {
    let mut rest = symbol.strip_prefix(b"_Z")?;
    let adjustments = match rest {
        [b'T', b'c', ..] => 2,
        [b'T', ..] => 1,
        _ => 0,
    };
    rest = &rest[adjustments..];
    for _ in 0..adjustments {
        let numbers = 1 + usize::from(*rest.first()? == b'v');
        rest = rest.splitn(numbers + 1, |&byte| byte == b'_').nth(numbers)?;
    }
    Some(rest)
}

/// Whether the function `symbol` could be a member of the type `class`.
pub(super) fn may_be_member(symbol: &[u8], class: &[u8]) -> bool {
    let Some(function) = without_thunk(symbol) else { return false };
    // A class inside a function has that function's name in front, which is not worth reading.
    if class.starts_with(b"Z") {
        return function.starts_with(b"Z");
    }
    let Some(nested) = function.strip_prefix(b"N") else { return false };
    let qualifiers = nested.iter().take_while(|byte| b"rVKRO".contains(byte)).count();
    let scope = class.strip_prefix(b"N").and_then(|it| it.strip_suffix(b"E")).unwrap_or(class);
    nested[qualifiers..].starts_with(scope)
}

/// A symbol without the `.suffix` of an optimiser.
pub(super) fn plain(symbol: &[u8]) -> &[u8] {
    symbol.split(|&byte| byte == b'.').next().unwrap_or(symbol)
}

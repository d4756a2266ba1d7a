//! Names from a file, as reports hold them: demangled, and safe to print.

use std::ffi::CStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cpp_demangle::DemangleOptions;
use serde::{Serialize, Serializer};
use underpin_elf::Text;

/// Demangling can expand a name exponentially. Past this many bytes, it stays mangled.
const MAX_DEMANGLED: usize = 1 << 16;

/// A symbol, a type or a path. As text it is escaped; in JSON it is a string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(Vec<u8>);

impl Label {
    /// A symbol's name as the source spelled it, if it is a C++ or Rust one.
    pub fn symbol(name: &[u8]) -> Self {
        Self(
            demangle(name, &DemangleOptions::new()).map_or_else(|| name.into(), String::into_bytes),
        )
    }

    /// The same without parameters or a return type: what a user types to ask for a function.
    pub fn bare_symbol(name: &[u8]) -> Self {
        // A compiler's pieces of a function, such as `.cold`, go by the function's name.
        let is_rust = str::from_utf8(name).is_ok_and(|name| as_rust(name).is_some());
        let whole = name.iter().position(|&byte| byte == b'.').filter(|&dot| dot > 0 && !is_rust);
        let name = &name[..whole.unwrap_or(name.len())];
        let options = DemangleOptions::new().no_params().no_return_type();
        Self(demangle(name, &options).map_or_else(|| name.into(), String::into_bytes))
    }

    /// A C++ type from its mangled name, as `std::type_info` holds it.
    pub fn cxx_type(name: &[u8]) -> Self {
        // GCC marks the names of types with internal linkage with a star.
        let name = name.strip_prefix(b"*").unwrap_or(name);
        let spelled = demangle(&[b"_ZTS", name].concat(), &DemangleOptions::new());
        let spelled = spelled.as_deref().and_then(|text| text.strip_prefix("typeinfo name for "));
        Self(spelled.map_or(name, str::as_bytes).into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether `query` is this name or its last parts, with or without template arguments: `f`
    /// and `b::f<int>` both mean `a::b::f<int>`.
    pub fn answers_to(&self, query: &[u8]) -> bool {
        let ends_in_query = |name: &[u8]| {
            name.strip_suffix(query).is_some_and(|scope| scope.is_empty() || scope.ends_with(b"::"))
        };
        ends_in_query(&self.0) || ends_in_query(&self.without_arguments())
    }

    /// `a::f` of `a<int>::f<char>` and of `a::f[abi:cxx11]`.
    fn without_arguments(&self) -> Vec<u8> {
        let mut depth = 0_usize;
        let is_outside = |byte: &u8| {
            let before = depth;
            match byte {
                b'<' | b'[' => depth += 1,
                b'>' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            before == 0 && depth == 0
        };
        self.0.iter().copied().filter(is_outside).collect()
    }
}

/// Rust's older scheme is valid C++ mangling, so it is told apart by the hash at its end.
fn as_rust(name: &str) -> Option<rustc_demangle::Demangle<'_>> {
    rustc_demangle::try_demangle(name)
        .ok()
        .filter(|_| name.starts_with("_R") || name.contains("17h"))
}

fn demangle(name: &[u8], options: &DemangleOptions) -> Option<String> {
    use fmt::Write;
    let mut text = Bounded(String::new());
    match as_rust(str::from_utf8(name).ok()?) {
        Some(rust) => write!(text, "{rust:#}").ok()?,
        // Without the prefix, a C name such as `f` would be read as a type.
        None if name.starts_with(b"_Z") => {
            let (kind, name) = without_thunk(name);
            text.0.push_str(kind);
            cpp_demangle::Symbol::new(&*name).ok()?.structured_demangle(&mut text, options).ok()?;
        }
        None => return None,
    }
    Some(text.0)
}

/// The kind of thunk that a symbol is, in `c++filt`'s words, and the function that it leads to.
fn without_thunk(name: &[u8]) -> (&'static str, Vec<u8>) {
    // Itanium C++ ABI, 5.1.4.2: one or two offsets, each ended by an underscore, come first.
    let (kind, offsets) = match name.get(..4) {
        Some(b"_ZTh") => ("non-virtual thunk to ", 1),
        Some(b"_ZTv") => ("virtual thunk to ", 2),
        _ => return ("", name.into()),
    };
    let function = name[4..].splitn(offsets + 1, |&byte| byte == b'_').last().unwrap_or_default();
    (kind, [b"_Z", function].concat())
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED { Err(fmt::Error) } else { Ok(()) }
    }
}

impl From<&[u8]> for Label {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<&CStr> for Label {
    fn from(name: &CStr) -> Self {
        name.to_bytes().into()
    }
}

impl From<&Path> for Label {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl From<String> for Label {
    fn from(text: String) -> Self {
        Self(text.into_bytes())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text(&self.0).fmt(f)
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_str(self),
        }
    }
}

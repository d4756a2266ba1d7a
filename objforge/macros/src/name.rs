//! A C++ class's name, and its mangling (Itanium C++ ABI, 5.1.2).

use syn::parse::{Parse, ParseStream};
use syn::{Error, LitStr, Result, Token};

syn::custom_keyword!(mangled);

pub const NO_VIRTUAL_BASES: &str = "virtual bases cannot be defined in Rust; \
    to call an existing class that has them, declare its slots and leave those bases out";

/// A type's mangled name, from `"geo::Shape"` or `mangled = "N3geo5ShapeE"`.
pub struct Name(pub String);

impl Parse for Name {
    fn parse(input: ParseStream) -> Result<Self> {
        let verbatim = input.parse::<Option<mangled>>()?.is_some();
        if verbatim {
            input.parse::<Token![=]>()?;
        }
        let literal: LitStr = input.parse()?;
        let text = literal.value();
        let name = if verbatim { is_word(&text).then_some(text) } else { mangle(&text) };
        let name = name.ok_or_else(|| {
            let message = "expected a name like \"geo::Shape\"; \
                for a template, write `mangled = \"...\"` as `typeid` prints it";
            Error::new_spanned(&literal, message)
        })?;
        if name.contains("_GLOBAL__N") {
            let message = "a class in an anonymous namespace cannot be derived from elsewhere";
            return Err(Error::new_spanned(literal, message));
        }
        Ok(Name(name))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn mangle(path: &str) -> Option<String> {
    let path = path.strip_prefix("::").unwrap_or(path);
    let (mut name, path) = match path.strip_prefix("std::") {
        Some(rest) => (String::from("St"), rest),
        None => (String::new(), path),
    };
    for part in path.split("::") {
        if !is_word(part) || part.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        name += &format!("{}{part}", part.len());
    }
    Some(if path.contains("::") { format!("N{name}E") } else { name })
}

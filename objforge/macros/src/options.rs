//! The `#[cxx(...)]` attributes of a function in an interface.

use proc_macro2::TokenStream;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::{Error, LitStr, Path, Result, Safety, Token, TraitItemFn};

const EXPECTED: &str = "expected `noexcept`, `name`, `symbol`, `inherit`, `optional`, \
    `opaque`, `overrides`, `nonvirtual` or `constructor`";

#[derive(Default)]
pub struct Options {
    pub noexcept: bool,
    pub name: Option<String>,
    pub symbol: Option<String>,
    /// The symbol of the C++ code that a class inherits, or of a constructor.
    pub code: Option<String>,
    /// It is pure here, but a derived interface has code for it.
    pub optional: bool,
    pub opaque: bool,
    pub overrides: Vec<Path>,
    pub nonvirtual: bool,
    pub constructor: bool,
}

impl Options {
    /// Reads them, and takes them off the function.
    pub fn take(function: &mut TraitItemFn) -> Result<Self> {
        let (mut options, mut has_code) = (Options::default(), false);
        for attribute in function.attrs.extract_if(.., |a| a.path().is_ident("cxx")) {
            attribute.parse_nested_meta(|option| {
                has_code |= options.read(&option)?;
                Ok(())
            })?;
        }
        if has_code {
            options.code = options.code.or(options.symbol.clone());
        }
        let message = if has_code && options.code.is_none() {
            "name the C++ function's symbol: `inherit = \"_ZN...\"`"
        } else if options.runs_cxx() && !matches!(function.sig.safety, Safety::Unsafe(_)) {
            "a function that runs C++ code must be declared `unsafe fn`"
        } else if options.runs_cxx() && function.default.is_some() {
            "a function that runs C++ code cannot also have a body"
        } else {
            return Ok(options);
        };
        Err(Error::new_spanned(&function.sig, message))
    }

    /// Reads one, and says whether it calls for code.
    fn read(&mut self, option: &ParseNestedMeta) -> Result<bool> {
        let text = || Ok::<_, Error>(option.value()?.parse::<LitStr>()?.value());
        let word = option.path.require_ident()?.to_string();
        let has_code = matches!(&*word, "inherit" | "nonvirtual" | "constructor");
        match &*word {
            "noexcept" => self.noexcept = true,
            "name" => self.name = Some(text()?),
            "symbol" => self.symbol = Some(text()?),
            "optional" => self.optional = true,
            "opaque" => self.opaque = true,
            "overrides" => option.parse_nested_meta(|function| {
                self.overrides.push(function.path);
                Ok(())
            })?,
            "inherit" => {}
            "nonvirtual" => self.nonvirtual = true,
            "constructor" => self.constructor = true,
            _ => return Err(option.error(EXPECTED)),
        }
        if has_code && option.input.peek(Token![=]) {
            self.code = Some(text()?);
        }
        Ok(has_code)
    }

    pub fn runs_cxx(&self) -> bool {
        self.code.is_some() || self.optional
    }

    /// The address of its code, if it has any. If that were declared as `"C"`, the optimiser would take
    /// it never to throw, whatever type it is then called through.
    pub fn address(&self) -> Option<TokenStream> {
        let symbol = self.code.as_ref()?;
        Some(quote! {{
            #[allow(clashing_extern_declarations)]
            unsafe extern "C-unwind" {
                #[link_name = #symbol]
                fn __code();
            }
            __code as *const ()
        }})
    }
}

/// An `Option` as an expression.
pub fn optional(value: Option<impl quote::ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

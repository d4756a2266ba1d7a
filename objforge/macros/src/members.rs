//! Sorts the functions of an interface by what they stand for: a virtual function, an override, the
//! destructor, a constructor, or a function that is not virtual. Only the first and the last stay in
//! the trait.

use crate::method::{self, Method};
use crate::options::{Options, optional};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, FnArg, ItemTrait, Path, Result, TraitItem, TraitItemFn};

/// A function that belongs in a vtable.
pub struct Entry {
    /// Its `Entry` in the declaration.
    pub declaration: TokenStream,
    /// The `Word` for its slot, where the interface is at `__P` in a `__T`.
    pub thunk: TokenStream,
    /// An `Option<Word>` of its C++ code.
    pub code: TokenStream,
}

#[derive(Default)]
pub struct Members {
    pub entries: Vec<Entry>,
    /// The virtual functions that no base has.
    pub methods: Vec<Method>,
    /// The constants by which a derived interface names those, and the opaque ones.
    pub indices: Vec<TokenStream>,
    /// The address of the C++ destructor.
    pub destructor: Option<TokenStream>,
    pub constructors: Vec<TokenStream>,
    /// Whether any of them runs C++ code.
    pub has_code: bool,
}

impl Members {
    /// Reads the trait, and removes what is not Rust.
    pub fn take(item: &mut ItemTrait) -> Result<Self> {
        let mut members = Members::default();
        for member in std::mem::take(&mut item.items) {
            let TraitItem::Fn(mut function) = member else {
                return Err(Error::new_spanned(member, "an interface holds only functions"));
            };
            let options = Options::take(&mut function)?;
            members.has_code |= options.runs_cxx();
            if options.constructor {
                members.constructors.push(constructor(&function, &options, item)?);
            } else if !options.overrides.is_empty() {
                members.entries.push(overriding(&options)?);
            } else if options.opaque {
                members.add_opaque(&function.sig.ident, &options)?;
            } else if method::is_destructor(&function)? {
                members.add_destructor(&options);
            } else {
                members.add_method(&mut function, options, &item.ident)?;
                item.items.push(TraitItem::Fn(function));
            }
        }
        Ok(members)
    }

    fn add_destructor(&mut self, options: &Options) {
        self.destructor = options.address();
        if !options.nonvirtual {
            self.entries.push(Entry {
                declaration: quote!(__cxx::Entry::Destructor),
                thunk: quote!(__cxx::Word::number(0)),
                code: quote!(::core::option::Option::None),
            });
        }
    }

    fn add_virtual(&mut self, name: &Ident, entry: Entry) {
        let (name, index) = (index_name(name), self.entries.len());
        self.indices.push(quote!(#[doc(hidden)] pub const #name: usize = #index;));
        self.entries.push(entry);
    }

    fn add_opaque(&mut self, ident: &Ident, options: &Options) -> Result<()> {
        let Some(symbol) = &options.symbol else {
            return Err(Error::new_spanned(ident, "an opaque function needs its `symbol`"));
        };
        let name = options.name.clone().unwrap_or(ident.unraw().to_string());
        let declaration = quote!(__cxx::Entry::opaque(#name, #symbol));
        let thunk = quote!(__cxx::Word::number(0));
        self.add_virtual(ident, Entry { declaration, thunk, code: code(options) });
        Ok(())
    }

    fn add_method(
        &mut self,
        function: &mut TraitItemFn,
        options: Options,
        of: &Ident,
    ) -> Result<()> {
        let (code, is_virtual) = (code(&options), !options.nonvirtual);
        let method = Method::new(function, options, of, self.entries.len())?;
        method.give_default(function);
        if is_virtual {
            let entry_point = method.entry_point();
            let thunk = quote!(__cxx::Word(#entry_point::<__T, __P> as *const ()));
            self.add_virtual(
                &function.sig.ident,
                Entry { declaration: method.entry(), thunk, code },
            );
            self.methods.push(method);
        }
        Ok(())
    }
}

fn code(options: &Options) -> TokenStream {
    optional(options.address().map(|address| quote!(__cxx::Word(#address))))
}

/// The constant of `dyn Trait` that holds a method's index among the entries.
fn index_name(method: &Ident) -> Ident {
    format_ident!("__INDEX_{}", method.unraw(), span = method.span())
}

/// `#[cxx(overrides(Base::name))] fn name();`
fn overriding(options: &Options) -> Result<Entry> {
    let (mut bases, mut indices) = (Vec::new(), Vec::new());
    for path in &options.overrides {
        let mut segments: Vec<_> = path.segments.iter().cloned().collect();
        let (Some(method), false) = (segments.pop(), segments.is_empty()) else {
            return Err(Error::new_spanned(path, "name the trait too: `overrides(Base::method)`"));
        };
        let base =
            Path { leading_colon: path.leading_colon, segments: segments.into_iter().collect() };
        let index = index_name(&method.ident);
        indices.push(quote!(<dyn #base>::#index));
        bases.push(base);
    }
    let (first, index) = (&bases[0], &indices[0]);
    Ok(Entry {
        declaration: quote! {
            __cxx::Entry::overriding(__BASES, &[#(
                __cxx::Function(<dyn #bases as __cxx::Interface>::DECLARATION, #indices)
            ),*])
        },
        // A thunk uses its place only to find the value, so the base's serves for this class's.
        thunk: quote!(<dyn #first as __cxx::Implement<__T, __P>>::THUNKS.methods[#index]),
        code: code(options),
    })
}

/// `#[cxx(constructor = "...")] unsafe fn new(size: usize);`
fn constructor(function: &TraitItemFn, options: &Options, of: &ItemTrait) -> Result<TokenStream> {
    let (attributes, name, visibility) = (&function.attrs, &function.sig.ident, &of.vis);
    let (mut names, mut types) = (Vec::new(), Vec::new());
    for input in &function.sig.inputs {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a constructor takes no `self`"));
        };
        names.push(&input.pat);
        types.push(&input.ty);
    }
    let (address, holes) = (options.address(), types.iter().map(|_| quote!(_)));
    Ok(quote! {
        #(#attributes)*
        #[allow(clippy::missing_transmute_annotations, clippy::new_ret_no_self)]
        #visibility unsafe fn #name(
            #(#names: #types),*
        ) -> __cxx::Constructor<Self, impl ::core::ops::FnOnce(*mut ::core::ffi::c_void)> {
            let _ = [#(<#types as __cxx::Pass>::MANGLINGS,)* ""];
            unsafe {
                let __function: __cxx::function!((*mut ::core::ffi::c_void, #(#holes),*)) =
                    ::core::mem::transmute(#address);
                __cxx::Constructor::new(move |__this| __function(__this, #(#names),*))
            }
        }
    })
}

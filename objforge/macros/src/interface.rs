//! `#[interface]`: a C++ class's declaration, how Rust calls it, and how C++ calls a Rust type.

use crate::class;
use crate::members::Members;
use crate::method::Method;
use crate::name::{NO_VIRTUAL_BASES, Name};
use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Error, ItemTrait, Path, Result, Token, TraitBound, Type};
use syn::{MetaNameValue, TypeParamBound, parenthesized, parse_quote};

mod keyword {
    syn::custom_keyword!(constructed);
    syn::custom_keyword!(data);
    syn::custom_keyword!(layout);
}

pub struct Arguments {
    name: Name,
    is_extern: bool,
    is_constructed: bool,
    members: Vec<(Ident, Type)>,
    layout: Option<TokenStream>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut arguments = Arguments {
            name: input.parse()?,
            is_extern: false,
            is_constructed: false,
            members: vec![],
            layout: None,
        };
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            if input.parse::<Option<Token![extern]>>()?.is_some() {
                arguments.is_extern = true;
            } else if input.parse::<Option<keyword::constructed>>()?.is_some() {
                arguments.is_constructed = true;
            } else if input.parse::<Option<keyword::layout>>()?.is_some() {
                let list;
                parenthesized!(list in input);
                arguments.layout = Some(layout(&list)?);
            } else if input.parse::<Option<keyword::data>>()?.is_some() {
                let list;
                parenthesized!(list in input);
                arguments.members.extend(list.parse_terminated(member, Token![,])?);
            } else if input.peek(Token![virtual]) {
                return Err(input.error(NO_VIRTUAL_BASES));
            } else {
                let message = "expected `extern`, `data(...)`, `layout(...)` or `constructed`";
                return Err(input.error(message));
            }
        }
        if arguments.layout.is_some() && !arguments.members.is_empty() {
            return Err(input.error("a class has either `data` or a `layout`"));
        }
        Ok(arguments)
    }
}

fn member(input: ParseStream) -> Result<(Ident, Type)> {
    let name = input.parse()?;
    input.parse::<Token![:]>()?;
    Ok((name, input.parse()?))
}

/// The C++ bases among the supertraits, whether `Sync` is one, and the checks that markers need.
fn supertraits(item: &ItemTrait) -> Result<(Vec<Path>, bool, TokenStream)> {
    let (mut bases, mut checks) = (Vec::new(), TokenStream::new());
    let (mut send, mut has_sync) = (None, false);
    for bound in &item.supertraits {
        let TypeParamBound::Trait(TraitBound { path, .. }) = bound else {
            let message = "only C++ bases, `Send` and `Sync` can be listed here";
            return Err(Error::new_spanned(bound, message));
        };
        let name = path.segments.last().map(|last| &last.ident);
        match name {
            Some(name) if name == "Send" => send = Some(path),
            Some(name) if name == "Sync" => has_sync = true,
            _ => {
                bases.push(path.clone());
                continue;
            }
        }
        // A base that only has the marker's name must not drop out of the layout unnoticed.
        checks.extend(quote! {
            const _: ::core::marker::PhantomData<dyn ::core::marker::#name> =
                ::core::marker::PhantomData::<dyn #path>;
        });
    }
    if let (Some(send), false) = (send, has_sync) {
        let message = "write `Send + Sync`: a `Ref` to the interface is shared, and must be `Send`";
        return Err(Error::new_spanned(send, message));
    }
    Ok((bases, has_sync, checks))
}

/// `size = 64, align = 8, bases = [0, 24]`, as the arguments of `Declaration::laid_out`.
fn layout(input: ParseStream) -> Result<TokenStream> {
    let (mut size, mut align, mut bases) = (None, None, None);
    for MetaNameValue { path, value, .. } in input.parse_terminated(Parse::parse, Token![,])? {
        match path.require_ident()?.to_string().as_str() {
            "size" => size = Some(value),
            "align" => align = Some(value),
            "bases" => bases = Some(value),
            _ => return Err(Error::new_spanned(path, "expected `size`, `align` or `bases`")),
        }
    }
    let (Some(size), Some(align)) = (size, align) else {
        return Err(input.error("a layout has a `size` and an `align`"));
    };
    let bases = bases.unwrap_or(parse_quote!([]));
    Ok(quote!(#size, #align, &#bases))
}

pub fn expand(arguments: Arguments, mut item: ItemTrait) -> Result<TokenStream> {
    let Arguments { name: Name(name), is_extern, is_constructed, members, layout } = arguments;
    if !item.generics.params.is_empty() || item.generics.where_clause.is_some() {
        let message = "an interface cannot be generic: declare each instance of a template";
        return Err(Error::new_spanned(&item.ident, message));
    }
    let (bases, is_sync, marker_checks) = supertraits(&item)?;
    let Members { entries, methods, indices, destructor, constructors, has_code } =
        Members::take(&mut item)?;
    let ItemTrait { ident, vis, unsafety, .. } = &item;

    let type_info = if is_extern {
        let symbol = format!("_ZTI{name}");
        quote! {
            unsafe extern "C" {
                #[link_name = #symbol]
                static __RECORD: __cxx::Word;
            }
            const __TYPE_INFO: __cxx::Word = __cxx::Word((&raw const __RECORD).cast());
        }
    } else {
        class::type_info(&bases)
    };
    let base_thunks = class::base_thunks(&bases, &quote!(__T), &quote!(__P));
    let (member_names, member_types): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let member_indices = 0..member_names.len();
    let callers = methods.iter().map(Method::caller);
    let inherited = methods.iter().map(Method::inherited);
    let shims = methods.iter().map(Method::shim);
    let entry_points = methods.iter().map(Method::entry_point);
    let declarations = entries.iter().map(|entry| &entry.declaration);
    let thunks = entries.iter().map(|entry| &entry.thunk);
    let code = class::code(&bases, entries.iter().map(|entry| &entry.code));
    let with_code = (has_code || is_constructed || layout.is_some())
        .then(|| quote!(.with_code(#is_constructed)));
    let layout = layout.map(|layout| quote!(.laid_out(#layout)));
    let destroy = match destructor {
        Some(address) => quote! {
            ::core::mem::transmute::<*const (), unsafe extern "C" fn(*mut u8)>(#address)(__this)
        },
        None => class::destroy_bases(&bases, &quote!((|_| true))),
    };

    Ok(quote! {
        #item

        const _: () = {
            use ::underpin_objforge::cxx::__private as __cxx;

            const __BASES: &[&__cxx::Declaration] =
                &[#(<dyn #bases as __cxx::Interface>::DECLARATION),*];
            const __DECLARATION: &__cxx::Declaration = &__cxx::Declaration::new::<dyn #ident>(
                #name,
                __BASES,
                &[#(#declarations),*],
                &[#(__cxx::member::<#member_types>()),*],
            ).of_interface(#is_sync) #with_code #layout;
            #type_info
            #marker_checks

            unsafe impl __cxx::Interface for dyn #ident {
                const DECLARATION: &'static __cxx::Declaration = __DECLARATION;
                const TYPE_INFO: __cxx::Word = __TYPE_INFO;
                const CODE: &'static __cxx::Code = #code;

                #[inline]
                unsafe fn destroy(__this: *mut u8) {
                    unsafe { #destroy }
                }
            }

            #[allow(dead_code, non_upper_case_globals)]
            impl dyn #ident {
                #(#indices)*
                #(#constructors)*
            }

            #[allow(dead_code)]
            impl dyn #ident {#(
                /// This data member of `object`.
                #vis fn #member_names(
                    object: __cxx::Ref<'_, Self>,
                ) -> &::core::cell::Cell<#member_types> {
                    let __offset = const { __DECLARATION.member_offset(#member_indices) };
                    unsafe { __cxx::member_at(object, __offset) }
                }
            )*}

            #unsafety impl<__I: __cxx::Interface + #ident + ?Sized> #ident for __cxx::Ref<'_, __I> {
                #(#callers)*
            }

            #unsafety impl<__T: __cxx::Class + #ident> #ident for __cxx::Inherited<'_, __T> {
                #(#inherited)*
            }

            #(#shims)*

            unsafe impl<__T, __P> __cxx::Implement<__T, __P> for dyn #ident
            where
                __T: __cxx::Class + #ident + 'static,
                __P: __cxx::Place,
            {
                const THUNKS: &'static __cxx::Thunks = &__cxx::Thunks {
                    methods: &[#(#thunks),*],
                    direct: &[#(__cxx::Word(#entry_points::<__T, __cxx::Top> as *const ())),*],
                    destructor: __cxx::destructor::<__T, __P>(),
                    deleter: __cxx::deleter::<__T, __P>(),
                    bases: #base_thunks,
                };
            }
        };
    })
}

//! `#[interface]`: a C++ class's declaration, how Rust calls it, and how C++ calls a Rust type.

use crate::class;
use crate::method::{self, Method};
use crate::name::{NO_VIRTUAL_BASES, Name};
use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Error, ItemTrait, Path, Result, Token, TraitBound, TraitItem, Type};
use syn::{TypeParamBound, parenthesized};

syn::custom_keyword!(data);

pub struct Arguments {
    name: Name,
    is_extern: bool,
    members: Vec<(Ident, Type)>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut arguments = Arguments { name: input.parse()?, is_extern: false, members: vec![] };
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            if input.parse::<Option<Token![extern]>>()?.is_some() {
                arguments.is_extern = true;
            } else if input.parse::<Option<data>>()?.is_some() {
                let list;
                parenthesized!(list in input);
                arguments.members.extend(list.parse_terminated(member, Token![,])?);
            } else if input.peek(Token![virtual]) {
                return Err(input.error(NO_VIRTUAL_BASES));
            } else {
                return Err(input.error("expected `extern` or `data(name: Type, ...)`"));
            }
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

/// Splits the trait into its methods and its vtable entries, and removes what is not Rust.
fn entries(item: &mut ItemTrait) -> Result<(Vec<Method>, Vec<TokenStream>)> {
    let (mut methods, mut entries) = (Vec::new(), Vec::new());
    for member in std::mem::take(&mut item.items) {
        let TraitItem::Fn(mut function) = member else {
            return Err(Error::new_spanned(member, "an interface holds only virtual functions"));
        };
        if method::is_destructor(&function)? {
            entries.push(quote!(__cxx::Entry::Destructor));
            continue;
        }
        let method = Method::new(&mut function, &item.ident, entries.len())?;
        entries.push(method.entry());
        methods.push(method);
        item.items.push(TraitItem::Fn(function));
    }
    Ok((methods, entries))
}

pub fn expand(arguments: Arguments, mut item: ItemTrait) -> Result<TokenStream> {
    let Arguments { name: Name(name), is_extern, members } = arguments;
    if !item.generics.params.is_empty() || item.generics.where_clause.is_some() {
        let message = "an interface cannot be generic: declare each instance of a template";
        return Err(Error::new_spanned(&item.ident, message));
    }
    let (bases, is_sync, marker_checks) = supertraits(&item)?;
    let (methods, entries) = entries(&mut item)?;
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
    let shims = methods.iter().map(Method::shim);
    let entry_points: Vec<_> = methods.iter().map(Method::entry_point).collect();

    Ok(quote! {
        #item

        const _: () = {
            use ::underpin_objforge::cxx::__private as __cxx;

            const __DECLARATION: &__cxx::Declaration = &__cxx::Declaration::new::<dyn #ident>(
                #name,
                &[#(<dyn #bases as __cxx::Interface>::DECLARATION),*],
                &[#(#entries),*],
                &[#(__cxx::member::<#member_types>()),*],
            ).of_interface(#is_sync);
            #type_info
            #marker_checks

            unsafe impl __cxx::Interface for dyn #ident {
                const DECLARATION: &'static __cxx::Declaration = __DECLARATION;
                const TYPE_INFO: __cxx::Word = __TYPE_INFO;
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

            #(#shims)*

            unsafe impl<__T, __P> __cxx::Implement<__T, __P> for dyn #ident
            where
                __T: __cxx::Class + #ident + 'static,
                __P: __cxx::Place,
            {
                const THUNKS: &'static __cxx::Thunks = &__cxx::Thunks {
                    methods: &[#(__cxx::Word(#entry_points::<__T, __P> as *const ())),*],
                    direct: &[#(__cxx::Word(#entry_points::<__T, __cxx::Top> as *const ())),*],
                    destructor: __cxx::destructor::<__T, __P>(),
                    deleter: __cxx::deleter::<__T, __P>(),
                    bases: #base_thunks,
                };
            }
        };
    })
}

//! `#[class]`: the constant vtables and RTTI of a C++ class that a Rust type implements.

use crate::name::{NO_VIRTUAL_BASES, Name};
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{DeriveInput, Error, GenericParam, Path, Result, Token};

pub struct Arguments {
    name: Name,
    bases: Vec<Path>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = input.parse()?;
        if input.parse::<Option<Token![:]>>()?.is_none() {
            return Err(input.error("list the bases after the name: `\"Circle\": Shape, Named`"));
        }
        let base = |input: ParseStream| match input.peek(Token![virtual]) {
            true => Err(input.error(NO_VIRTUAL_BASES)),
            false => Path::parse_mod_style(input),
        };
        let bases = input.parse_terminated(base, Token![,])?.into_iter().collect();
        Ok(Arguments { name, bases })
    }
}

/// Defines `__TYPE_INFO`, the `std::type_info` of the class that `__DECLARATION` describes.
pub fn type_info(bases: &[Path]) -> TokenStream {
    quote! {
        static __RECORD: __cxx::TypeInfo<
            { __DECLARATION.type_info_words() },
            { __DECLARATION.name.len() + 1 },
        > = __cxx::TypeInfo::new(
            &raw const __RECORD,
            __DECLARATION,
            &[#(<dyn #bases as __cxx::Interface>::TYPE_INFO),*],
        );
        const __TYPE_INFO: __cxx::Word = __cxx::Word((&raw const __RECORD).cast());
    }
}

/// The `Thunks` of each base of `__DECLARATION`, where that lies at `place` in a `class`.
pub fn base_thunks(bases: &[Path], class: &TokenStream, place: &TokenStream) -> TokenStream {
    let indices = 0..bases.len();
    quote! {
        &[#(<dyn #bases as __cxx::Implement<
            #class,
            __cxx::Plus<#place, { __DECLARATION.base_offset(#indices) }>,
        >>::THUNKS),*]
    }
}

/// The `Code` of `__DECLARATION`, given that of each of its entries.
pub fn code<'a>(bases: &[Path], functions: impl Iterator<Item = &'a TokenStream>) -> TokenStream {
    quote! {
        &__cxx::Code {
            functions: &[#(#functions),*],
            bases: &[#(<dyn #bases as __cxx::Interface>::CODE),*],
        }
    }
}

/// Destroys those bases of the `__DECLARATION` at `__this` whose indices are `chosen`.
pub fn destroy_bases(bases: &[Path], chosen: &TokenStream) -> TokenStream {
    let steps = bases.iter().enumerate().rev().map(|(index, base)| {
        quote! {
            if #chosen(#index) {
                let __offset = const { __DECLARATION.base_offset(#index) };
                <dyn #base as __cxx::Interface>::destroy(__this.add(__offset));
            }
        }
    });
    quote!(#(#steps)*)
}

pub fn expand(Arguments { name, bases }: &Arguments, item: &DeriveInput) -> Result<TokenStream> {
    let (Name(name), ident, parameters) = (name, &item.ident, &item.generics.params);
    if let Some(other) = parameters.iter().find(|p| !matches!(p, GenericParam::Lifetime(_))) {
        let message = "a C++ class can be generic over lifetimes only: it has one name and vtable";
        return Err(Error::new_spanned(other, message));
    }
    let (generics, arguments, bounds) = item.generics.split_for_impl();
    let borrows = !parameters.is_empty();
    // Lifetimes do not change machine code, so one vtable serves them all.
    let statics = parameters.iter().map(|_| quote!('static));
    let class = quote!(#ident<#(#statics),*>);
    let type_info = type_info(bases);
    let thunks = base_thunks(bases, &class, &quote!(__cxx::Top));
    let (code, destroy) = (code(bases, [].iter()), destroy_bases(bases, &quote!(__chosen)));

    Ok(quote! {
        #item

        const _: () = {
            use ::underpin_objforge::cxx::__private as __cxx;

            fn __implements_its_bases<__T: #(#bases)+*>() {}
            fn __for_every_lifetime #generics(_: &#ident #arguments) #bounds {
                __implements_its_bases::<#ident #arguments>();
            }

            const __DECLARATION: &__cxx::Declaration = &__cxx::Declaration::new::<#class>(
                #name,
                &[#(<dyn #bases as __cxx::Interface>::DECLARATION),*],
                &[],
                &[],
            );
            #type_info
            const __GROUP: __cxx::Group = __cxx::Group::new::<#class>(#thunks);
            static __VTABLES: [__cxx::Word; __GROUP.words()] = __GROUP.vtables();
            // A constant, so that it takes no room unless it is used.
            const __BOXED: &[__cxx::Word; __GROUP.words()] = &__GROUP.boxed().vtables();

            unsafe impl #generics __cxx::Class for #ident #arguments #bounds {
                type Bases = [::core::mem::MaybeUninit<u8>; __DECLARATION.size];
                type Members = __cxx::Members<{ __DECLARATION.has_members }>;
                type Start =
                    __cxx::Start<{ __DECLARATION.align }, { __DECLARATION.needs_constructor }>;
                const DECLARATION: &'static __cxx::Declaration = __DECLARATION;
                const TYPE_INFO: __cxx::Word = __TYPE_INFO;
                const BORROWS: bool = #borrows;
                const NEW_BASES: &'static [__cxx::Word] =
                    &__GROUP.new_bases::<{ __DECLARATION.words() }>((&raw const __VTABLES).cast());
                const BOXED_BASES: &'static [__cxx::Word] =
                    &__GROUP.new_bases::<{ __DECLARATION.words() }>(__BOXED.as_ptr());
                const CODE: &'static __cxx::Code = #code;

                #[inline]
                unsafe fn destroy_bases(__this: *mut u8, __chosen: impl ::core::ops::Fn(usize) -> bool) {
                    unsafe { #destroy }
                }
            }
        };
    })
}

//! `#[derive(Freeze)]`: a type's fingerprint, encoder and validator, from those of its fields.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Member, Meta, Result, Token};

/// The parts of an implementation that differ between structs and enums.
struct Parts {
    bounds: TokenStream,
    shape: TokenStream,
    align: TokenStream,
    encode: TokenStream,
    validate: TokenStream,
}

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let refuse = |message| Err(Error::new_spanned(name, message));
    if !input.generics.params.is_empty() {
        return refuse("a frozen type cannot be generic");
    }
    let reprs = reprs(input)?;
    let has = |wanted: &str| reprs.iter().find(|repr| *repr == wanted);
    let integer = ["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64"].into_iter().find_map(has);
    let Parts { bounds, shape, align, encode, validate } = match (&input.data, integer) {
        _ if has("packed").is_some() => return refuse("a frozen type cannot be packed"),
        (Data::Struct(data), _) if has("C").is_some() => structure(name, &data.fields),
        (Data::Struct(_), _) => return refuse("add `#[repr(C)]`: the layout must never change"),
        (Data::Enum(data), Some(integer)) if reprs.len() == 1 => enumeration(name, data, integer)?,
        (Data::Enum(_), _) => return refuse("a frozen enum needs `#[repr(u8)]` or such, alone"),
        (Data::Union(_), _) => return refuse("a union cannot be frozen"),
    };
    Ok(quote! {
        const _: () = {
            use ::underpin_objforge::frozen as __frozen;

            #[automatically_derived]
            unsafe impl<__S> __frozen::Freeze<__S> for #name where #bounds {
                const SHAPE: u64 = #shape.finish();
                const ALIGN: usize = #align;

                fn encode(&self, __encoder: &mut impl __frozen::__private::Encoder<__S>, __at: usize) {
                    #encode
                }

                #[inline(always)]
                fn validate(
                    __validator: &mut __frozen::__private::Validator<'_>,
                    __bytes: &[u8],
                    __at: usize,
                ) -> ::core::result::Result<(), __frozen::Error> {
                    #validate
                }
            }
        };
    })
}

/// The first word of everything in the type's `#[repr(...)]` attributes.
fn reprs(input: &DeriveInput) -> Result<Vec<Ident>> {
    let mut reprs = Vec::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        let list = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?;
        reprs.extend(list.iter().filter_map(|meta| meta.path().get_ident().cloned()));
    }
    Ok(reprs)
}

fn structure(name: &Ident, fields: &Fields) -> Parts {
    let label = name.unraw().to_string();
    let members: Vec<_> = fields.members().collect();
    let labels = members.iter().map(|member| match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    });
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let offsets: Vec<_> =
        (members.iter()).map(|member| quote!(::core::mem::offset_of!(Self, #member))).collect();
    Parts {
        bounds: quote!(#(#types: __frozen::Freeze<__S>,)*),
        shape: quote! {
            __frozen::__private::Fingerprint::of("struct")
                .name(#label)
                .number(::core::mem::size_of::<Self>() as u64)
                .number(::core::mem::align_of::<Self>() as u64)
                #(.name(#labels)
                .number(#offsets as u64)
                .number(<#types as __frozen::Freeze<__S>>::SHAPE))*
        },
        align: quote!(::core::mem::align_of::<Self>()),
        // The `let`s fail to compile if the fields are not what the tokens seem to say: another
        // macro may have changed the struct since.
        encode: quote! {
            let Self { #(#members: _),* } = self;
            #(let _: *const #types = &raw const self.#members;)*
            #(<#types as __frozen::Freeze<__S>>::encode(&self.#members, __encoder, __at + #offsets);)*
        },
        validate: quote! {
            #(<#types as __frozen::Freeze<__S>>::validate(
                __validator,
                &__bytes[#offsets..][..::core::mem::size_of::<#types>()],
                __at + #offsets,
            )?;)*
            ::core::result::Result::Ok(())
        },
    }
}

fn enumeration(name: &Ident, data: &DataEnum, integer: &Ident) -> Result<Parts> {
    if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
        let message = "a frozen enum cannot have fields: link to an interface instead";
        return Err(Error::new_spanned(variant, message));
    }
    let label = name.unraw().to_string();
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let labels = variants.iter().map(|variant| variant.unraw().to_string());
    let integer = quote!(::core::primitive::#integer);
    Ok(Parts {
        bounds: quote!(),
        shape: quote! {
            __frozen::__private::Fingerprint::of("enum")
                .name(#label)
                .number(<#integer as __frozen::Freeze<__S>>::SHAPE)
                #(.name(#labels).number(Self::#variants as #integer as u64))*
        },
        align: quote!(::core::mem::size_of::<#integer>()),
        // The `transmute` fails to compile if another macro has changed the enum's size since.
        encode: quote! {
            let _ = |__value: Self| unsafe { ::core::mem::transmute::<Self, #integer>(__value) };
            let __value = match self { #(Self::#variants => Self::#variants as #integer,)* };
            __encoder.bytes(__at, &__value.to_le_bytes());
        },
        validate: quote! {
            let __value = #integer::from_le_bytes(__bytes.as_chunks().0[0]);
            let __valid = #(__value == Self::#variants as #integer)||*;
            __frozen::__private::Validator::value(__valid, __at, #label)
        },
    })
}

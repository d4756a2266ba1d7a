//! Where the parts of a stored type lie, and its implementation of `Freeze`.

use super::in_own_frame;
use super::model::{Model, Variant};
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, Fields, Result, Type};

/// A `repr(C)` struct, or an enum with an integer `repr`.
pub struct Layout<'a> {
    pub model: &'a Model<'a>,
    /// The type of an enum's tag.
    integer: Option<TokenStream>,
}

/// What differs between a type that derives `Freeze` and one that the `Data` derive defines.
pub struct Implementation<'a> {
    /// The type's name in fingerprints and errors.
    pub label: String,
    /// The `impl` line, which makes the type `Freeze<#schema>`.
    pub head: TokenStream,
    pub schema: TokenStream,
    /// The type whose fingerprint stands for a field's.
    pub described_as: &'a dyn Fn(&Type) -> Type,
    /// Whether the type can hold itself, so that validation must count its depth.
    pub is_recursive: bool,
}

impl<'a> Layout<'a> {
    pub fn new(model: &'a Model<'a>) -> Result<Self> {
        let refuse = |message| Err(Error::new_spanned(&model.input.ident, message));
        let mut values =
            model.variants.iter().filter_map(|variant| variant.source?.discriminant.as_ref());
        // They may be copied into another enum, where `Self` would mean something else.
        let uses_self = values.any(|(_, value)| mentions_self(quote!(#value)));
        let has_fields =
            model.variants.iter().any(|variant| !matches!(variant.fields, Fields::Unit));
        match (model.is_enum(), model.integer()) {
            _ if uses_self && (has_fields || !model.input.generics.params.is_empty()) => {
                refuse("in a discriminant, write the enum's name in place of `Self`")
            }
            _ if model.has_repr("packed") => refuse("a frozen type cannot be packed"),
            (false, _) if model.has_repr("C") => Ok(Layout { model, integer: None }),
            (false, _) => refuse("add `#[repr(C)]`: the layout must never change"),
            (true, Some(integer)) if model.reprs.len() == 1 => {
                Ok(Layout { model, integer: Some(quote!(::core::primitive::#integer)) })
            }
            (true, _) => refuse("a frozen enum needs `#[repr(u8)]` or such, alone"),
        }
    }

    /// Whether `as` gives the discriminants. Otherwise they come from [`Self::tag_enum`].
    fn can_be_cast(&self) -> bool {
        self.model.input.generics.params.is_empty()
            && self.model.variants.iter().all(|variant| matches!(variant.fields, Fields::Unit))
    }

    /// An enum with the same discriminants and no fields, if one is needed.
    pub fn tag_enum(&self) -> Option<TokenStream> {
        let integer = self.model.integer().filter(|_| !self.can_be_cast())?;
        let variants = self.model.variants.iter().filter_map(|variant| variant.source);
        let variants = variants.map(|syn::Variant { ident, discriminant, .. }| {
            let value = discriminant.iter().map(|(_, value)| value);
            quote!(#ident #(= #value)*)
        });
        Some(quote! {
            #[repr(#integer)]
            #[allow(non_camel_case_types, clippy::all)]
            enum __Tag { #(#variants),* }
        })
    }

    /// The variant's discriminant. A struct has none.
    pub fn tag(&self, variant: &Variant<'_>) -> Option<TokenStream> {
        let (name, variant) = (&self.model.input.ident, &variant.source?.ident);
        let owner = if self.can_be_cast() { quote!(#name) } else { quote!(__Tag) };
        let integer = &self.integer;
        Some(quote!((#owner::#variant as #integer)))
    }

    /// The offset of each field. A variant is laid out as a `repr(C)` struct that starts with the
    /// tag: see "Primitive representation of enums with fields" in the Rust Reference.
    pub fn offsets(&self, variant: &Variant<'_>) -> Vec<TokenStream> {
        let name = self.model.full_name();
        let offset = |(index, member)| match &self.integer {
            None => quote!(::core::mem::offset_of!(#name, #member)),
            Some(integer) => {
                let parts = layouts(integer, variant.types().take(index + 1));
                quote!((const { __frozen::__private::offset_of_last(#parts) }))
            }
        };
        variant.fields.members().enumerate().map(offset).collect()
    }

    pub fn implement(&self, how: &Implementation<'_>) -> TokenStream {
        let Implementation { head, schema, .. } = how;
        let (shape, encode) = (self.shape(how), self.encode(how));
        let mut validate = self.validate(how);
        // Without optimisation, inlined calls do not share stack, and a frame grows very large.
        let mut inline = quote!(#[cfg_attr(not(debug_assertions), inline(always))]);
        if how.is_recursive {
            validate = quote!(__validator.nested(|__validator| { #validate }));
            inline = quote!(#[inline]);
        }
        let align = match &self.integer {
            Some(integer) if self.has_no_fields() => quote!(::core::mem::size_of::<#integer>()),
            _ => quote!(::core::mem::align_of::<Self>()),
        };
        quote! {
            #[automatically_derived]
            unsafe #head {
                const SHAPE: u64 = #shape.finish();
                const ALIGN: usize = #align;

                #[inline]
                fn encode(&self, __encoder: &mut impl __frozen::__private::Encoder<#schema>, __at: usize) {
                    #encode
                }

                #inline
                fn validate(
                    __validator: &mut __frozen::__private::Validator<'_>,
                    __bytes: &[u8],
                    __at: usize,
                ) -> ::core::result::Result<(), __frozen::Error> {
                    #validate
                }
            }
        }
    }

    fn has_no_fields(&self) -> bool {
        self.model.types().next().is_none()
    }

    fn shape(&self, how: &Implementation<'_>) -> TokenStream {
        let Implementation { label, schema, .. } = how;
        let constants: Vec<_> =
            self.model.input.generics.const_params().map(|it| &it.ident).collect();
        let start = |kind| quote!(__frozen::__private::Fingerprint::of(#kind).name(#label) #(.number(#constants as u64))*);
        let size = quote! {
            .number(::core::mem::size_of::<Self>() as u64)
            .number(::core::mem::align_of::<Self>() as u64)
        };
        let fields = |variant: &Variant<'_>| {
            let (labels, offsets) = (variant.labels(), self.offsets(variant));
            let types = variant.types().map(how.described_as);
            quote! {
                #(.name(#labels)
                .number(#offsets as u64)
                .number(<#types as __frozen::Freeze<#schema>>::SHAPE))*
            }
        };
        let variants = &self.model.variants;
        let Some(integer) = &self.integer else {
            let (start, fields) = (start("struct"), fields(&variants[0]));
            return quote!(#start #size #fields);
        };
        let integer = quote!(.number(<#integer as __frozen::Freeze<#schema>>::SHAPE));
        let names = variants.iter().map(|variant| {
            let label = variant.source.map(|source| source.ident.unraw().to_string());
            let tag = self.tag(variant);
            quote!(.name(#label).number(#tag as u64))
        });
        if self.has_no_fields() {
            let start = start("enum");
            return quote!(#start #integer #(#names)*);
        }
        let counts = variants.iter().map(|variant| variant.fields.len() as u64);
        let (start, fields) = (start("enum with fields"), variants.iter().map(fields));
        quote!(#start #integer #size #(#names.number(#counts) #fields)*)
    }

    /// The patterns and the `let`s fail to compile if the type is not what its tokens seem to say:
    /// another macro may have changed it since.
    fn encode(&self, Implementation { schema, .. }: &Implementation<'_>) -> TokenStream {
        let arms = self.model.variants.iter().map(|variant| {
            let (fields, offsets) = (variant.bindings("field"), self.offsets(variant));
            let pattern = variant.with(&self.model.input.ident, &fields);
            let (tag, types) = (self.tag(variant).into_iter(), variant.types());
            quote!(#pattern => {
                #(__encoder.bytes(__at, &#tag.to_le_bytes());)*
                #(let _: *const #types = &raw const *#fields;
                <#types as __frozen::Freeze<#schema>>::encode(#fields, __encoder, __at + #offsets);)*
            })
        });
        quote!(match self { #(#arms)* })
    }

    fn validate(&self, Implementation { label, schema, .. }: &Implementation<'_>) -> TokenStream {
        let fields = |variant: &Variant<'_>| {
            let (types, offsets) = (variant.types(), self.offsets(variant));
            quote! {
                #(<#types as __frozen::Freeze<#schema>>::validate(
                    __validator,
                    &__bytes[#offsets..][..::core::mem::size_of::<#types>()],
                    __at + #offsets,
                )?;)*
                ::core::result::Result::<(), __frozen::Error>::Ok(())
            }
        };
        let variants = &self.model.variants;
        let Some(integer) = &self.integer else { return fields(&variants[0]) };
        let parts = variants.iter().map(|variant| layouts(integer, variant.types()));
        let (bare, full): (Vec<_>, Vec<_>) =
            variants.iter().partition(|variant| variant.fields.is_empty());
        let [bare_tags, full_tags] =
            [&bare, &full].map(|variants| variants.iter().map(|variant| self.tag(variant)));
        let fields = full.iter().copied().map(fields).map(in_own_frame);
        quote! {
            const { __frozen::__private::assert_enum_layout::<Self>(&[#(#parts),*]) };
            let __tag = #integer::from_le_bytes(__bytes.as_chunks().0[0]);
            #(if __tag == #full_tags { return #fields; })*
            __frozen::__private::Validator::value(false #(|| __tag == #bare_tags)*, __at, #label)
        }
    }
}

/// A slice of the `core::alloc::Layout`s of an enum's tag and of the fields that follow it.
fn layouts<'a>(integer: &TokenStream, types: impl Iterator<Item = &'a Type>) -> TokenStream {
    let layout = quote!(::core::alloc::Layout);
    quote!(&[#layout::new::<#integer>(), #(#layout::new::<#types>()),*])
}

fn mentions_self(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Ident(name) => name == "Self",
        proc_macro2::TokenTree::Group(group) => mentions_self(group.stream()),
        _ => false,
    })
}

//! `#[derive(Data)]`: defines the frozen form of an owned type, and converts between the two.

use super::layout::{Implementation, Layout};
use super::model::Model;
use super::{in_own_frame, in_private_scope, key};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Data, DeriveInput, Fields, Result, Type, parse_quote, parse_quote_spanned};

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let label = input.ident.unraw().to_string();
    let name = Model::new(input)?.full_name();
    // In the frozen form, `Self` would mean another type.
    let mut input = input.clone();
    Replace { from: &quote!(Self), to: &parse_quote!(#name) }.visit_derive_input_mut(&mut input);
    let owned = &Model::new(&input)?;

    // A fingerprint cannot depend on itself, so where the type holds itself it has only its name.
    let stand_in = parse_quote! {
        __frozen::__private::Itself<
            { __frozen::__private::Fingerprint::of("itself").name(#label).finish() }
        >
    };
    let described_as = |ty: &Type| {
        let mut ty = ty.clone();
        Replace { from: &name, to: &stand_in }.visit_type_mut(&mut ty);
        ty
    };
    let is_recursive = owned.types().any(|ty| !same(ty, &described_as(ty)));

    let definition = frozen_form(owned, &described_as);
    let frozen = &Model::new(&definition)?;
    let layout = &Layout::new(frozen)?;
    let schema = quote!(__frozen::__private::Unlinked);
    let head = head(frozen, &quote!(__frozen::Freeze<#schema>), frozen);
    let how = Implementation { label, head, schema, described_as: &described_as, is_recursive };
    let mut items = vec![
        layout.implement(&how),
        data(owned, layout, is_recursive),
        debug_and_eq(owned, frozen),
    ];
    if owned.is_key {
        let pairs = [(frozen, frozen), (frozen, owned), (owned, owned)];
        items.extend(pairs.map(|(left, right)| key::implement(layout, left, right)));
    }
    let items = in_private_scope(layout, quote!(#(#items)*));
    Ok(quote!(#definition #items))
}

/// Replaces a type wherever it is written.
struct Replace<'a> {
    from: &'a TokenStream,
    to: &'a Type,
}

impl VisitMut for Replace<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match same(ty, self.from) {
            true => *ty = self.to.clone(),
            false => visit_mut::visit_type_mut(self, ty),
        }
    }
}

fn same(left: &impl ToTokens, right: &impl ToTokens) -> bool {
    let text = |tokens: &dyn ToTokens| -> String {
        tokens.to_token_stream().to_string().split_whitespace().collect()
    };
    text(left) == text(right)
}

/// The definition of `FrozenName`: the same fields and variants, with each type's frozen form.
fn frozen_form(owned: &Model<'_>, described_as: &dyn Fn(&Type) -> Type) -> DeriveInput {
    let data = quote!(::underpin_objforge::frozen::Data);
    let mut form = owned.input.clone();
    form.ident = format_ident!("Frozen{}", owned.input.ident);
    let bounds = &mut form.generics.make_where_clause().predicates;
    for ty in owned.types() {
        // A bound on a field that holds the type itself would be circular.
        let outline = described_as(ty);
        let parameters: Vec<_> = owned.parameters_in(&outline).collect();
        if !same(ty, &outline) {
            for parameter in parameters {
                bounds.push(parse_quote!(#parameter: #data));
            }
        } else if !parameters.is_empty() {
            bounds.push(parse_quote!(#ty: #data));
        }
    }
    for parameter in owned.input.generics.type_params().map(|parameter| &parameter.ident) {
        bounds.push(parse_quote!(#parameter: 'static));
    }

    let is_kept = |attribute: &Attribute| {
        attribute.path().is_ident("doc") || attribute.path().is_ident("non_exhaustive")
    };
    let convert = |fields: &mut Fields| {
        for field in fields {
            let ty = &field.ty;
            field.ty = parse_quote_spanned!(ty.span()=> <#ty as #data>::Frozen);
            field.attrs.retain(is_kept);
        }
    };
    let mut repr = quote!(C);
    match &mut form.data {
        Data::Struct(data) => convert(&mut data.fields),
        Data::Enum(data) => {
            let least = if data.variants.len() <= 256 { quote!(u8) } else { quote!(u32) };
            repr = owned.integer().map_or(least, ToTokens::to_token_stream);
            for variant in &mut data.variants {
                convert(&mut variant.fields);
                variant.attrs.retain(is_kept);
                variant.discriminant.take_if(|_| owned.integer().is_none());
            }
        }
        Data::Union(_) => unreachable!("the model refuses a union"),
    }
    let doc = format!("The frozen form of [`{}`], which is read in place.", owned.input.ident);
    form.attrs.retain(|attribute| attribute.path().is_ident("non_exhaustive"));
    form.attrs.extend([
        parse_quote!(#[doc = #doc]),
        parse_quote!(#[repr(#repr)]),
        // Any other warning about it would repeat one about the owned type.
        parse_quote!(#[allow(dead_code, missing_docs, nonstandard_style, private_bounds, clippy::all)]),
    ]);
    form
}

/// `impl Trait for Type`, with the bounds of the `frozen` form.
fn head(frozen: &Model<'_>, name: &TokenStream, implementer: &Model<'_>) -> TokenStream {
    let (parameters, _, bounds) = frozen.input.generics.split_for_impl();
    let implementer = implementer.full_name();
    quote!(impl #parameters #name for #implementer #bounds)
}

fn data(owned: &Model<'_>, layout: &Layout<'_>, is_recursive: bool) -> TokenStream {
    let frozen = layout.model;
    let (mut measure, mut freeze, mut thaw) = (Vec::new(), Vec::new(), Vec::new());
    for (variant, stored) in owned.variants.iter().zip(&frozen.variants) {
        let (fields, types) = (variant.bindings("field"), Vec::from_iter(variant.types()));
        let pattern = variant.with(&owned.input.ident, &fields);
        let (tag, offsets) = (layout.tag(stored).into_iter(), layout.offsets(stored));
        measure.push(quote!(#pattern => { #(__frozen::Data::measure(#fields, __room);)* }));
        let write = in_own_frame(quote! {
            #(__output.bytes(__at, &#tag.to_le_bytes());)*
            #(__frozen::Data::freeze(#fields, __output, __at + #offsets);)*
        });
        freeze.push(quote!(#pattern => #write,));
        let thawed = (types.iter().zip(&fields))
            .map(|(ty, field)| quote!(<#ty as __frozen::Data>::thaw(#field)));
        let pattern = variant.with(&frozen.input.ident, &fields);
        let value = in_own_frame(variant.with(&owned.input.ident, thawed));
        thaw.push(quote!(#pattern => #value,));
    }
    let mut measure = quote!(match self { #(#measure)* });
    if is_recursive {
        measure = quote!(__room.nested(|__room| #measure));
    }
    let (head, frozen) = (head(frozen, &quote!(__frozen::Data), owned), frozen.full_name());
    quote! {
        #[automatically_derived]
        #head {
            type Frozen = #frozen;

            #[inline]
            fn thaw(__value: &#frozen) -> Self {
                match __value { #(#thaw)* }
            }

            #[inline]
            fn measure(&self, __room: &mut __frozen::__private::Room) {
                #measure
            }

            #[inline]
            fn freeze(&self, __output: &mut __frozen::__private::Output, __at: usize) {
                match self { #(#freeze)* }
            }
        }
    }
}

/// The standard derives would put their bounds on the owned type's parameters.
fn debug_and_eq(owned: &Model<'_>, frozen: &Model<'_>) -> TokenStream {
    let (mut debug, mut equal) = (Vec::new(), Vec::new());
    for variant in &frozen.variants {
        let (ours, theirs) = (variant.bindings("left"), variant.bindings("right"));
        let [left, right] = [&ours, &theirs].map(|side| variant.with(&frozen.input.ident, side));
        let name = variant.source.map_or(&owned.input.ident, |source| &source.ident);
        let (name, labels) = (name.unraw().to_string(), variant.labels());
        let fields = match variant.fields {
            Fields::Named(_) => quote!(debug_struct(#name) #(.field(#labels, #ours))*),
            _ => quote!(debug_tuple(#name) #(.field(#ours))*),
        };
        debug.push(quote!(#left => __formatter.#fields.finish(),));
        equal.push(quote!((#left, #right) => true #(&& *#ours == *#theirs)*,));
    }
    let unequal = (frozen.variants.len() > 1).then(|| quote!(_ => false,));
    let [debug_head, equal_head] = [quote!(::core::fmt::Debug), quote!(::core::cmp::PartialEq)]
        .map(|name| head(frozen, &name, frozen));
    quote! {
        #[automatically_derived]
        #debug_head {
            fn fmt(&self, __formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self { #(#debug)* }
            }
        }

        #[automatically_derived]
        #equal_head {
            fn eq(&self, __other: &Self) -> bool {
                match (self, __other) { #(#equal)* #unequal }
            }
        }
    }
}

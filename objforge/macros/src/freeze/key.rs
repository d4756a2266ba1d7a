//! `#[frozen(key)]`: the order of a map's keys, which is by discriminant and then field by field.

use super::layout::Layout;
use super::model::Model;
use proc_macro2::TokenStream;
use quote::quote;

/// Makes `left` a `Key<right>`. Each is the stored type of `layout`, or the owned one.
pub fn implement(layout: &Layout<'_>, left: &Model<'_>, right: &Model<'_>) -> TokenStream {
    let stored = layout.model;
    let (parameters, bounds) = (stored.input.generics.split_for_impl().0, stored.bounds());
    let generic_fields = (left.types().zip(right.types()))
        .filter(|(ty, _)| left.parameters_in(ty).next().is_some())
        .map(|(left, right)| quote!(#left: __frozen::Key<#right>));
    let same_variant = stored.variants.iter().map(|variant| {
        let (ours, theirs) = (variant.bindings("left"), variant.bindings("right"));
        let patterns =
            [variant.with(&left.input.ident, &ours), variant.with(&right.input.ident, &theirs)];
        quote! {
            (#(#patterns),*) => ::core::cmp::Ordering::Equal
                #(.then_with(|| __frozen::Key::order(#ours, #theirs, __source)))*,
        }
    });
    let other_variant = (stored.variants.len() > 1).then(|| {
        let [left, right] = [left, right].map(|side| {
            let arms = stored.variants.iter().map(|variant| {
                let ignored = variant.fields.iter().map(|_| quote!(_));
                let (pattern, tag) =
                    (variant.with(&side.input.ident, ignored), layout.tag(variant));
                quote!(#pattern => #tag,)
            });
            quote!(#(#arms)*)
        });
        quote!(_ => ::core::cmp::Ord::cmp(&match self { #left }, &match __other { #right }),)
    });
    let (left, right) = (left.full_name(), right.full_name());
    quote! {
        #[automatically_derived]
        unsafe impl #parameters __frozen::Key<#right> for #left
        where #bounds #(#generic_fields,)*
        {
            #[inline]
            fn order(
                &self,
                __other: &#right,
                __source: &impl __frozen::__private::Source,
            ) -> ::core::cmp::Ordering {
                match (self, __other) { #(#same_variant)* #other_variant }
            }
        }
    }
}

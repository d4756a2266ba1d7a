//! `#[derive(Freeze)]`, for a type that is stored as it is, and `#[derive(Data)]`, for an owned
//! type that is stored as another.

pub mod data;
mod key;
mod layout;
mod model;

use layout::{Implementation, Layout};
use model::Model;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{DeriveInput, Result, Type, parse_quote};

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let model = &Model::new(input)?;
    let layout = &Layout::new(model)?;
    let mut generics = input.generics.clone();
    generics.params.push(parse_quote!(__S));
    let (parameters, name) = (generics.split_for_impl().0, model.full_name());
    let (bounds, types) = (model.bounds(), model.types());
    let freeze = layout.implement(&Implementation {
        label: input.ident.unraw().to_string(),
        head: quote! {
            impl #parameters __frozen::Freeze<__S> for #name
            where #bounds #(#types: __frozen::Freeze<__S>,)*
        },
        schema: quote!(__S),
        described_as: &Type::clone,
        is_recursive: false,
    });
    let key = model.is_key.then(|| key::implement(layout, model, model));
    Ok(in_private_scope(layout, quote!(#freeze #key)))
}

/// Puts `items` where the names that generated code uses are defined, and are hidden from users.
fn in_private_scope(layout: &Layout<'_>, items: TokenStream) -> TokenStream {
    let tag_enum = layout.tag_enum();
    quote! {
        const _: () = {
            #tag_enum
            const _: () = {
                use ::underpin_objforge::frozen as __frozen;
                #items
            };
        };
    }
}

/// Runs the `code` for one variant in a closure. Without optimisation, every arm of a `match` has
/// stack of its own, and a large enum that holds itself would need all of it at every level.
fn in_own_frame(code: TokenStream) -> TokenStream {
    quote!((|| { #code })())
}

//! A struct or an enum as the derives see it: a list of variants, of which a struct has one.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Error, Fields, Member, Meta, Result, Token, Type};

pub struct Model<'a> {
    pub input: &'a DeriveInput,
    pub variants: Vec<Variant<'a>>,
    /// The first word of everything in the type's `#[repr(...)]` attributes.
    pub reprs: Vec<Ident>,
    /// Whether the type has `#[frozen(key)]`.
    pub is_key: bool,
}

pub struct Variant<'a> {
    /// `None` for a struct.
    pub source: Option<&'a syn::Variant>,
    pub fields: &'a Fields,
}

impl<'a> Model<'a> {
    pub fn new(input: &'a DeriveInput) -> Result<Self> {
        let refuse = |message| Err(Error::new_spanned(&input.ident, message));
        if input.generics.lifetimes().next().is_some() {
            return refuse("a frozen type cannot borrow");
        }
        let variants = match &input.data {
            Data::Struct(data) => vec![Variant { source: None, fields: &data.fields }],
            Data::Enum(data) if data.variants.is_empty() => {
                return refuse("a frozen enum needs a variant");
            }
            Data::Enum(data) => (data.variants.iter())
                .map(|variant| Variant { source: Some(variant), fields: &variant.fields })
                .collect(),
            Data::Union(_) => return refuse("a union cannot be frozen"),
        };
        let mut model = Model { input, variants, reprs: Vec::new(), is_key: false };
        model.read_attributes()?;
        Ok(model)
    }

    fn read_attributes(&mut self) -> Result<()> {
        for attribute in &self.input.attrs {
            if attribute.path().is_ident("repr") {
                let list =
                    attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?;
                self.reprs.extend(list.iter().filter_map(|meta| meta.path().get_ident().cloned()));
            } else if attribute.path().is_ident("frozen") {
                if !attribute.parse_args::<Ident>().is_ok_and(|word| word == "key") {
                    return Err(Error::new_spanned(attribute, "expected `#[frozen(key)]`"));
                }
                self.is_key = true;
            }
        }
        let on_variants = self.variants.iter().filter_map(|variant| variant.source);
        let on_fields = self.variants.iter().flat_map(|variant| variant.fields);
        let mut inner = (on_variants.flat_map(|variant| &variant.attrs))
            .chain(on_fields.flat_map(|field| &field.attrs));
        match inner.find(|attribute| attribute.path().is_ident("frozen")) {
            Some(stray) => Err(Error::new_spanned(stray, "`#[frozen]` is only for a whole type")),
            None => Ok(()),
        }
    }

    pub fn is_enum(&self) -> bool {
        matches!(self.input.data, Data::Enum(_))
    }

    pub fn has_repr(&self, wanted: &str) -> bool {
        self.reprs.iter().any(|repr| repr == wanted)
    }

    /// The fixed-size integer in the type's `repr`.
    pub fn integer(&self) -> Option<&Ident> {
        let integers = ["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64"];
        self.reprs.iter().find(|repr| integers.iter().any(|integer| repr == integer))
    }

    /// The type with its parameters, as an `impl` names it.
    pub fn full_name(&self) -> TokenStream {
        let (name, (_, parameters, _)) = (&self.input.ident, self.input.generics.split_for_impl());
        quote!(#name #parameters)
    }

    /// The types of all fields.
    pub fn types(&self) -> impl Iterator<Item = &'a Type> {
        self.variants.iter().flat_map(Variant::types)
    }

    /// The type parameters that `ty` mentions.
    pub fn parameters_in(&self, ty: &Type) -> impl Iterator<Item = &Ident> {
        let parameters = self.input.generics.type_params().map(|parameter| &parameter.ident);
        parameters.filter(move |parameter| mentions(ty.to_token_stream(), parameter))
    }

    /// The bounds that the type declares, and that it borrows nothing. Each ends with a comma.
    pub fn bounds(&self) -> TokenStream {
        let declared = self.input.generics.where_clause.iter().flat_map(|all| &all.predicates);
        let parameters = self.input.generics.type_params().map(|parameter| &parameter.ident);
        quote!(#(#declared,)* #(#parameters: 'static,)*)
    }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

impl<'a> Variant<'a> {
    pub fn types(&self) -> impl Iterator<Item = &'a Type> + use<'a> {
        self.fields.iter().map(|field| &field.ty)
    }

    /// The fields' names as the fingerprint has them.
    pub fn labels(&self) -> impl Iterator<Item = String> {
        self.fields.members().map(|member| match member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        })
    }

    /// A variable for each field.
    pub fn bindings(&self, prefix: &str) -> Vec<Ident> {
        (0..self.fields.len()).map(|index| format_ident!("__{prefix}{index}")).collect()
    }

    /// This variant of `owner` with these `fields`, as an expression or a pattern.
    pub fn with(
        &self,
        owner: &Ident,
        fields: impl IntoIterator<Item = impl ToTokens>,
    ) -> TokenStream {
        let name = self.source.map(|variant| &variant.ident).into_iter();
        let (members, fields) = (self.fields.members(), fields.into_iter());
        quote!(#owner #(::#name)* { #(#members: #fields),* })
    }
}

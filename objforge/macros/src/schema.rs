//! `schema!`: numbers the classes of a frozen segment, and says what each link accepts.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Path, Result, Token, Visibility, braced};

pub struct Schema {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    lines: Punctuated<Line, Token![;]>,
}

/// `dyn Interface: Class, Class`, or only classes.
struct Line {
    interface: Option<Path>,
    classes: Punctuated<Path, Token![,]>,
}

impl Parse for Schema {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let (visibility, name) = (input.parse()?, input.parse()?);
        let body;
        braced!(body in input);
        Ok(Schema { attributes, visibility, name, lines: Punctuated::parse_terminated(&body)? })
    }
}

impl Parse for Line {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut interface = None;
        if input.parse::<Option<Token![dyn]>>()?.is_some() {
            interface = Some(input.call(Path::parse_mod_style)?);
            input.parse::<Token![:]>()?;
        }
        let classes = Punctuated::parse_separated_nonempty_with(input, Path::parse_mod_style)?;
        Ok(Line { interface, classes })
    }
}

/// A class or an interface as the fingerprint names it: without its module.
fn label(path: &Path) -> String {
    let last = path.segments.last();
    last.map(|last| last.ident.unraw().to_string()).unwrap_or_default()
}

/// Each class once, in the order of first mention. A class's number is its position plus one.
struct Classes<'a>(Vec<&'a Path>);

impl<'a> Classes<'a> {
    fn number(&mut self, class: &'a Path) -> Result<u32> {
        let text = |path: &Path| path.to_token_stream().to_string();
        let known = self.0.iter().position(|known| label(known) == label(class));
        let position = known.unwrap_or_else(|| {
            self.0.push(class);
            self.0.len() - 1
        });
        if text(self.0[position]) != text(class) {
            return Err(Error::new_spanned(class, "two classes of a schema cannot share a name"));
        }
        Ok(position as u32 + 1)
    }
}

pub fn expand(schema: &Schema) -> Result<TokenStream> {
    let Schema { attributes, visibility, name, lines } = schema;
    let mut classes = Classes(Vec::new());
    let mut targets = Vec::new();
    let mut interface_shapes = Vec::new();
    for line in lines {
        let mut members = Vec::new();
        for class in &line.classes {
            members.push((classes.number(class)?, class));
        }
        members.sort_by_key(|(number, _)| *number);
        if let Some(interface) = &line.interface {
            let (label, count) = (label(interface), members.len() as u64);
            let numbers = members.iter().map(|(number, _)| u64::from(*number));
            interface_shapes.push(quote!(.name(#label).number(#count) #(.number(#numbers))*));
            targets.push(target(name, &quote!(dyn #interface), &label, &members));
        }
    }
    let Classes(classes) = classes;
    let numbers: Vec<_> = (1..=classes.len() as u32).collect();
    let labels: Vec<_> = classes.iter().map(|class| label(class)).collect();
    for ((&number, &class), label) in numbers.iter().zip(&classes).zip(&labels) {
        targets.push(target(name, &quote!(#class), label, &[(number, class)]));
    }
    let count = classes.len() as u64;

    Ok(quote! {
        #(#attributes)*
        #visibility enum #name {}

        const _: () = {
            use ::underpin_objforge::frozen as __frozen;

            unsafe impl __frozen::Schema for #name {
                const FINGERPRINT: u64 = __frozen::__private::Fingerprint::of("schema")
                    .number(#count)
                    #(.number(<#classes as __frozen::Freeze<#name>>::SHAPE))*
                    #(#interface_shapes)*
                    .finish();
                const CLASSES: &'static [__frozen::__private::ClassInfo] =
                    &[#(__frozen::__private::ClassInfo::of::<#classes>()),*];

                fn validate(
                    __validator: &mut __frozen::__private::Validator<'_>,
                ) -> ::core::result::Result<(), __frozen::Error> {
                    #(__validator.objects::<#classes>()?;)*
                    ::core::result::Result::Ok(())
                }
            }

            #(unsafe impl __frozen::Class for #classes {
                const NUMBER: u32 = #numbers;
            })*

            #(#targets)*
        };
    })
}

/// Makes `target` something that a link can lead to, accepting the classes in `members`.
fn target(
    schema: &Ident,
    target: &TokenStream,
    label: &str,
    members: &[(u32, &Path)],
) -> TokenStream {
    let (numbers, classes): (Vec<_>, Vec<_>) = members.iter().copied().unzip();
    let dispatch = dispatch(members);
    quote! {
        unsafe impl __frozen::Target for #target {
            type Schema = #schema;
            const NAME: &'static str = #label;

            #[inline(always)]
            fn accepts(__class: u32) -> bool {
                ::core::matches!(__class, #(#numbers)|*)
            }

            #[inline(always)]
            unsafe fn dispatch<'a, __R>(
                __class: u32,
                __fields: *const u8,
                __visit: impl ::core::ops::FnOnce(&'a Self) -> __R,
            ) -> __R {
                #dispatch
            }
        }

        #(unsafe impl __frozen::Is<#target> for #classes {})*
    }
}

/// Calls `__visit` with `__fields` as whichever of `members` has the number `__class`.
///
/// For a few classes, comparisons cost less than a jump table, whose target is harder to predict.
fn dispatch(members: &[(u32, &Path)]) -> TokenStream {
    match members {
        [(_, class)] => quote!(__visit(unsafe { &*__fields.cast::<#class>() })),
        _ if (2..=8).contains(&members.len()) => {
            let (low, high) = members.split_at(members.len() / 2);
            let (pivot, low, high) = (high[0].0, dispatch(low), dispatch(high));
            quote!(if __class < #pivot { #low } else { #high })
        }
        _ => {
            let numbers = members.iter().map(|(number, _)| number);
            let calls = members.chunks(1).map(dispatch);
            quote! {
                match __class {
                    #(#numbers => #calls,)*
                    _ => unsafe { ::core::hint::unreachable_unchecked() },
                }
            }
        }
    }
}

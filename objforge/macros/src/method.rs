//! One virtual function, in both directions: the Rust method that calls through a vtable, and the
//! shim that a vtable calls.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, GenericArgument, GenericParam, Lifetime, LitStr, PathArguments, Result};
use syn::{ReturnType, Signature, TraitItemFn, Type, TypeReference, parse_quote};

pub struct Method {
    interface: Ident,
    /// Its position among the interface's entries.
    index: usize,
    name: String,
    symbol: Option<String>,
    noexcept: bool,
    /// As declared, with the parameters renamed.
    signature: Signature,
    /// The `T` of a first parameter `Out<T>`: C++ returns it through a hidden pointer.
    out: Option<Type>,
    /// The other parameters. These types, and the result's, name no lifetime of the method.
    arguments: Vec<Ident>,
    types: Vec<Type>,
    result: Type,
}

fn receiver(signature: &Signature) -> String {
    let first = signature.inputs.first();
    first.to_token_stream().to_string().replace(' ', "")
}

/// Whether this is `fn drop(&mut self);`, which stands for the virtual destructor.
pub fn is_destructor(function: &TraitItemFn) -> Result<bool> {
    let signature = &function.sig;
    let exact = receiver(signature) == "&mutself"
        && signature.inputs.len() == 1
        && function.default.is_none();
    if signature.ident == "drop" && !exact {
        let message = "declare the destructor as `fn drop(&mut self);`, and implement `Drop`";
        return Err(Error::new_spanned(signature, message));
    }
    Ok(signature.ident == "drop")
}

fn refuse_unsupported(function: &TraitItemFn) -> Result<()> {
    let signature = &function.sig;
    let generics = &signature.generics;
    let receiver = receiver(signature);
    let message = if receiver != "&self" {
        "a virtual function takes `&self`: C++ may alias and re-enter, so keep state in a `Cell`"
    } else if generics.params.iter().any(|p| !matches!(p, GenericParam::Lifetime(_)))
        || generics.where_clause.is_some()
    {
        "a virtual function can be generic over lifetimes only"
    } else if signature.asyncness.is_some() || signature.variadic.is_some() {
        "a virtual function cannot be async or variadic"
    } else if function.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) {
        "a virtual function cannot be conditional: put `#[cfg]` on the whole interface"
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(signature, message))
}

/// The `T` of `Out<'_, T>`.
fn out_type(ty: &Type) -> Option<Type> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "Out")?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    match list.args.last()? {
        GenericArgument::Type(ty) => Some(ty.clone()),
        _ => None,
    }
}

/// Makes a method's own lifetimes `'static`, which changes nothing in machine code.
struct MakeStatic {
    declared: Vec<Lifetime>,
    elided_too: bool,
}

impl VisitMut for MakeStatic {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.declared.contains(lifetime) || (self.elided_too && lifetime.ident == "_") {
            *lifetime = parse_quote!('static);
        }
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        if self.elided_too {
            reference.lifetime.get_or_insert(parse_quote!('static));
        }
        visit_mut::visit_type_reference_mut(self, reference);
    }
}

impl Method {
    /// Reads a method, and takes its `#[cxx]` attributes off.
    pub fn new(function: &mut TraitItemFn, interface: &Ident, index: usize) -> Result<Self> {
        refuse_unsupported(function)?;
        let mut signature = function.sig.clone();
        let declared = signature.generics.lifetimes().map(|p| p.lifetime.clone()).collect();
        let mut make_static = MakeStatic { declared, elided_too: false };
        let (mut out, mut arguments, mut types) = (None, Vec::new(), Vec::new());
        for (position, input) in signature.inputs.iter_mut().enumerate() {
            let FnArg::Typed(input) = input else {
                // The user's own `self` is out of our reach if a `macro_rules!` passed it in.
                *input = parse_quote!(&self);
                continue;
            };
            let mut ty = Type::clone(&input.ty);
            make_static.visit_type_mut(&mut ty);
            if let (1, Some(returned)) = (position, out_type(&ty)) {
                input.pat = parse_quote!(__out);
                out = Some(returned);
            } else {
                let argument = format_ident!("__argument{position}");
                input.pat = parse_quote!(#argument);
                arguments.push(argument);
                types.push(ty);
            }
        }
        let mut result = match (&signature.output, &out) {
            (ReturnType::Type(_, ty), None) => Type::clone(ty),
            _ => parse_quote!(()),
        };
        make_static.elided_too = true;
        make_static.visit_type_mut(&mut result);

        let mut method = Method {
            interface: interface.clone(),
            index,
            name: signature.ident.unraw().to_string(),
            symbol: None,
            noexcept: false,
            signature,
            out,
            arguments,
            types,
            result,
        };
        method.take_options(function)?;
        Ok(method)
    }

    fn take_options(&mut self, function: &mut TraitItemFn) -> Result<()> {
        for attribute in function.attrs.extract_if(.., |a| a.path().is_ident("cxx")) {
            attribute.parse_nested_meta(|option| {
                let text = || Ok::<_, Error>(option.value()?.parse::<LitStr>()?.value());
                match option.path.require_ident()?.to_string().as_str() {
                    "noexcept" => self.noexcept = true,
                    "name" => self.name = text()?,
                    "symbol" => self.symbol = Some(text()?),
                    _ => return Err(option.error("expected `noexcept`, `name` or `symbol`")),
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Its entry in the interface's declaration, which also demands that its types can be passed.
    pub fn entry(&self) -> TokenStream {
        let Method { name, types, result, .. } = self;
        let symbol = match &self.symbol {
            Some(symbol) => quote!(::core::option::Option::Some(#symbol)),
            None => quote!(::core::option::Option::None),
        };
        quote! {
            __cxx::Entry::method::<#result>(
                #name,
                #symbol,
                &[#(<#types as __cxx::Pass>::MANGLINGS),*],
            )
        }
    }

    /// The method as `Ref` implements it.
    pub fn caller(&self) -> TokenStream {
        let Method { interface, index, signature, arguments, .. } = self;
        let holes = arguments.iter().map(|_| quote!(_));
        let call = match self.out {
            None => quote! {
                let __function: __cxx::function!((*mut u8, #(#holes),*) -> _) =
                    ::core::mem::transmute(__function);
                __function(__this, #(#arguments),*)
            },
            Some(_) => quote! {
                __out.call(__function, |__hidden, __function| {
                    let __function: __cxx::function!((*mut u8, *mut u8, #(#holes),*) -> ()) =
                        ::core::mem::transmute(__function);
                    __function(__hidden, __this, #(#arguments),*)
                })
            },
        };
        quote! {
            #[inline]
            #[allow(clippy::missing_transmute_annotations, clippy::not_unsafe_ptr_arg_deref)]
            #signature {
                let __base = __cxx::Ref::upcast::<dyn #interface>(*self);
                unsafe {
                    let (__this, __function) =
                        __cxx::slot(__base, const { __DECLARATION.slot_of(#index) });
                    #call
                }
            }
        }
    }

    /// The function whose address goes in a vtable, generic over the class and the base's place.
    pub fn entry_point(&self) -> Ident {
        format_ident!("__entry_{}", self.signature.ident)
    }

    /// Defines [`entry_point`](Self::entry_point).
    pub fn shim(&self) -> TokenStream {
        let Method { interface, arguments, types, result, .. } = self;
        let (method, entry) = (&self.signature.ident, self.entry_point());
        let abi = if self.noexcept { "C" } else { "C-unwind" };
        let generics = quote!(__T: __cxx::Class + #interface + 'static, __P: __cxx::Place);
        let value = quote!(__cxx::value::<__T, __P>(__this));
        // Each shim first names the method's type, so that its own types are the trait's exactly. A
        // direct call would let a coercion hide a difference.
        let Some(out) = &self.out else {
            return quote! {
                #[allow(non_snake_case)]
                unsafe extern #abi fn #entry<#generics>(
                    __this: *mut u8,
                    #(#arguments: #types),*
                ) -> #result {
                    let __method: unsafe fn(&'static __T, #(#types),*) -> #result =
                        <__T as #interface>::#method;
                    unsafe { __method(#value, #(#arguments),*) }
                }
            };
        };
        let shim = format_ident!("__shim_{method}");
        quote! {
            #[allow(non_snake_case, improper_ctypes_definitions)]
            unsafe extern #abi fn #shim<#generics>(
                __place: *mut #out,
                __this: *mut u8,
                #(#arguments: #types),*
            ) -> *mut #out {
                let __method: for<'__r> unsafe fn(
                    &'static __T,
                    __cxx::Out<'__r, #out>,
                    #(#types),*
                ) -> __cxx::Returned<'__r, #out> = <__T as #interface>::#method;
                unsafe { __cxx::fill(__place, |__out| __method(#value, __out, #(#arguments),*)) };
                __place
            }

            __cxx::hidden_pointer_entry!(#entry, #shim, [#generics], [__T, __P], [#(#types),*]);
        }
    }
}

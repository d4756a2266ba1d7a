//! One member function, in both directions: the Rust methods that call C++, and the shim that a
//! vtable calls.

use crate::options::{Options, optional};
use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, GenericArgument, GenericParam, Lifetime, Pat, PathArguments, Result};
use syn::{ReturnType, Signature, TraitItemFn, Type, TypeReference, parse_quote};

pub struct Method {
    interface: Ident,
    /// Its position among the interface's entries.
    index: usize,
    options: Options,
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
    pub fn new(
        function: &TraitItemFn,
        options: Options,
        interface: &Ident,
        index: usize,
    ) -> Result<Self> {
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

        let interface = interface.clone();
        Ok(Method { interface, index, options, signature, out, arguments, types, result })
    }

    /// Its entry in the interface's declaration, which also demands that its types can be passed.
    pub fn entry(&self) -> TokenStream {
        let Method { options, types, result, .. } = self;
        let name = options.name.clone().unwrap_or(self.signature.ident.unraw().to_string());
        let symbol = optional(options.symbol.as_ref());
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
        let Method { interface, index, .. } = self;
        self.implementation(quote! {
            __cxx::slot(
                __cxx::Ref::upcast::<dyn #interface>(*self),
                const { __DECLARATION.slot_of(#index) },
            )
        })
    }

    /// The method as `Inherited` implements it.
    pub fn inherited(&self) -> TokenStream {
        self.implementation(self.cxx_target())
    }

    /// Gives the trait's method a body that calls the C++ code, if it has any.
    pub fn give_default(&self, function: &mut TraitItemFn) {
        if !self.options.runs_cxx() {
            return;
        }
        let mut names = Vec::new();
        for (position, input) in function.sig.inputs.iter_mut().enumerate() {
            match input {
                FnArg::Typed(input) => match &*input.pat {
                    Pat::Ident(name) => names.push(name.ident.clone()),
                    _ => {
                        let name = format_ident!("__argument{position}");
                        input.pat = parse_quote!(#name);
                        names.push(name);
                    }
                },
                receiver => *receiver = parse_quote!(&self),
            }
        }
        let (out, arguments) = (self.out.iter().map(|_| quote!(__out)), &self.arguments);
        let (call, checks) = (self.call(self.cxx_target()), self.checks());
        let bound = parse_quote!(Self: ::underpin_objforge::cxx::Receiver);
        function.sig.generics.make_where_clause().predicates.push(bound);
        function.attrs.push(parse_quote!(#[inline]));
        function.attrs.push(parse_quote!(#[allow(clippy::missing_transmute_annotations)]));
        function.semi_token = None;
        function.default = Some(parse_quote! {{
            use ::underpin_objforge::cxx::__private as __cxx;
            #checks
            let (#(#out,)* #(#arguments,)*) = (#(#names,)*);
            #call
        }});
    }

    /// The `this` and the function of the C++ code that `self` inherits.
    fn cxx_target(&self) -> TokenStream {
        let Method { interface, index, .. } = self;
        if self.options.nonvirtual {
            let address = self.options.address();
            return quote!((__cxx::base::<Self, dyn #interface>(self), #address));
        }
        let refusal = format!(
            "there is no one C++ function to inherit for `{interface}::{}`: implement it",
            self.signature.ident,
        );
        quote! {{
            let __overrider = const {
                let __class = <dyn #interface as __cxx::Interface>::DECLARATION;
                __cxx::Overrider::of::<Self>(__cxx::Function(__class, #index), #refusal)
            };
            __overrider.on(self)
        }}
    }

    /// Stops the build if its types cannot be passed.
    fn checks(&self) -> TokenStream {
        let Method { types, result, .. } = self;
        let beside_out = self.out.iter().map(
            |_| quote!(__cxx::fits_hidden_pointer(&[#(::core::alloc::Layout::new::<#types>()),*]);),
        );
        quote! {
            const _: () = {
                let _ = [#(<#types as __cxx::Pass>::MANGLINGS,)* <#result as __cxx::Pass>::MANGLINGS];
                #(#beside_out)*
            };
        }
    }

    fn implementation(&self, target: TokenStream) -> TokenStream {
        let (signature, call) = (&self.signature, self.call(target));
        quote! {
            #[inline]
            #[allow(clippy::missing_transmute_annotations, clippy::not_unsafe_ptr_arg_deref)]
            #signature {
                #call
            }
        }
    }

    /// Passes the arguments to `target`, which gives a `this` and a function.
    fn call(&self, target: TokenStream) -> TokenStream {
        let arguments = &self.arguments;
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
            unsafe {
                let (__this, __function) = #target;
                #call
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
        let abi = if self.options.noexcept { "C" } else { "C-unwind" };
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
        let (shim, checks) = (format_ident!("__shim_{}", method), self.checks());
        quote! {
            #checks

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

            __cxx::hidden_pointer_entry!(#entry, #shim, [#generics], [__T, __P]);
        }
    }
}

#![doc = include_str!("../README.md")]

mod class;
mod freeze;
mod interface;
mod members;
mod method;
mod name;
mod options;
mod schema;

use proc_macro::TokenStream;
use syn::parse_macro_input;

fn expand(result: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    result.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a type be stored as it is in a frozen segment: a `#[repr(C)]` struct, or an enum with a
/// `#[repr]` of a fixed-size integer, whose fields can be. It may be generic.
///
/// With `#[frozen(key)]` it can also be the key of a map.
#[proc_macro_derive(Freeze, attributes(frozen))]
pub fn derive_freeze(input: TokenStream) -> TokenStream {
    expand(freeze::derive(&parse_macro_input!(input)))
}

/// Lets an owned struct or enum be frozen and thawed. It may be generic, and may hold itself.
///
/// For a type `Name` it defines `FrozenName`, which is read in place. That has the same fields and
/// variants, each with its type's frozen form, and implements `Debug` and `PartialEq`.
///
/// With `#[frozen(key)]` the type can also be the key of a map or a set.
#[proc_macro_derive(Data, attributes(frozen))]
pub fn derive_data(input: TokenStream) -> TokenStream {
    expand(freeze::data::derive(&parse_macro_input!(input)))
}

/// Declares the classes that a frozen segment may hold, and the interfaces that they implement.
///
/// ```text
/// schema!(pub Atlas {
///     dyn Place: City, Junction;
///     dyn Named: City, Road;
///     Index;
/// });
/// ```
///
/// This defines the type `Atlas`, and allows `Link<dyn Place>`, `Link<City>`, `Link<Index>` and so
/// on. Classes are numbered in the order of their first mention. A class or an interface belongs to
/// one schema, in its own crate. List a generic class by a type alias.
#[proc_macro]
pub fn schema(input: TokenStream) -> TokenStream {
    expand(schema::expand(&parse_macro_input!(input)))
}

/// Declares a C++ class with virtual functions as a trait: `#[interface("geo::Shape")]`.
///
/// The trait lists what the class *adds* to its vtable, in order, and its supertraits are the
/// class's public bases, in order. `fn drop(&mut self);` stands where the virtual destructor does.
///
/// If C++ uses it from other threads, add `Send + Sync` to the supertraits. Every class that
/// implements it must then have them.
///
/// | After the name | Meaning |
/// |---|---|
/// | `extern` | Use the `type_info` that a C++ library defines, instead of emitting an equal one |
/// | `data(id: i32, ...)` | The class's data members. `<dyn Trait>::id(object)` reaches one |
/// | `layout(size = 60, align = 8, bases = [0, 24])` | In place of `data`: its size without tail padding, its alignment, and the offset of each supertrait |
/// | `constructed` | It is not valid until a C++ constructor has run, and cannot move afterwards |
///
/// | On a method, `#[cxx(...)]` | Meaning |
/// |---|---|
/// | `noexcept` | An exception or panic that reaches the method ends the program |
/// | `name = "doThis"` | Its C++ name, for checking against a library |
/// | `symbol = "_ZN..."` | Its symbol, for checking an overload or an operator |
///
/// The rest let a class inherit C++ code, and `underpin bind` writes them. A function that has code
/// is declared `unsafe fn`, which also vouches for its symbol. Where `= "_ZN..."` is left out, the
/// code is that of `symbol`.
///
/// | `#[cxx(...)]` | On | Meaning |
/// |---|---|---|
/// | `inherit = "_ZN..."` | A method | A class that does not implement it inherits this code |
/// | `inherit = "_ZN..."` | `drop` | The C++ destructor, which runs after the class's `Drop` |
/// | `optional` | A method | It is pure here, but a derived interface has code for it |
/// | `overrides(Base::method)` | `fn method();` | The class overrides that, with the code of `inherit` or else as pure. It is no new method of the trait |
/// | `opaque` | `fn name();` | It has a slot and a `symbol`, but no signature in Rust. It is always inherited |
/// | `nonvirtual = "_ZN..."` | A method, or `drop` | It has no slot |
/// | `constructor = "_ZN..."` | `unsafe fn new(...);` | `<dyn Trait>::new(...)` gives a `Constructor` |
///
/// For a template, write `mangled = "3BoxIiE"` in place of the name, as `typeid` prints it.
#[proc_macro_attribute]
pub fn interface(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(interface::expand(parse_macro_input!(arguments), parse_macro_input!(item)))
}

/// Makes a type a C++ class: `#[class("geo::Circle": Shape, Named)]`.
///
/// The type must implement each base's trait. It may have lifetime parameters, but no others.
#[proc_macro_attribute]
pub fn class(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(class::expand(&parse_macro_input!(arguments), &parse_macro_input!(item)))
}

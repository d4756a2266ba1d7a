//! The virtual functions that a class declares.

use super::declaration::{Declaration, same};
use super::{Pass, each};

/// A virtual function that a class declares.
#[derive(Clone, Copy)]
pub enum Entry {
    /// It takes two slots: the second is the one that `delete` calls.
    Destructor,
    /// One that no base has.
    Method(Method),
    /// One that a base has. In Rust it is that base's method.
    Override(Override),
}

/// What is known of a method's symbol.
#[derive(Clone, Copy)]
pub struct Method {
    pub(super) name: &'static str,
    pub(super) symbol: Option<&'static str>,
    /// The [`Pass::MANGLINGS`] of each parameter.
    pub(super) parameters: &'static [&'static str],
    /// Rust does not know its signature, so its slot holds the inherited function itself.
    pub(super) is_opaque: bool,
}

/// A class's own version of functions of its bases.
#[derive(Clone, Copy)]
pub struct Override {
    pub(super) functions: &'static [Function],
    /// It gets a slot of its own, unless the first base has one for it.
    pub(super) has_slot: bool,
}

/// A method: the class that first declares it, and its index among that class's entries.
#[derive(Clone, Copy)]
pub struct Function(pub &'static Declaration, pub usize);

impl Entry {
    /// A method that returns an `R`.
    pub const fn method<R: Pass>(
        name: &'static str,
        symbol: Option<&'static str>,
        parameters: &'static [&'static str],
    ) -> Self {
        Entry::Method(Method { name, symbol, parameters, is_opaque: false })
    }

    /// A function that Rust can neither call nor override.
    pub const fn opaque(name: &'static str, symbol: &'static str) -> Self {
        Entry::Method(Method { name, symbol: Some(symbol), parameters: &[], is_opaque: true })
    }

    /// The function, if this is an opaque one or overrides one. It is the entry `index` of `class`.
    pub(super) const fn as_opaque(
        &self,
        class: &'static Declaration,
        index: usize,
    ) -> Option<Function> {
        let function = match self {
            Entry::Override(it) => it.functions[0],
            _ => Function(class, index),
        };
        match function.0.entries[function.1] {
            Entry::Method(Method { is_opaque: true, .. }) => Some(function),
            _ => None,
        }
    }

    /// An override of `functions`, in a class that has these `bases`.
    pub const fn overriding(bases: &[&Declaration], functions: &'static [Function]) -> Self {
        let mut has_slot = true;
        each!(index, function in functions => {
            let mut is_of_a_base = false;
            each!(position, base in bases => {
                is_of_a_base |= base.find(function.0.name).is_some();
            });
            assert!(is_of_a_base, "a class can override only the functions of its bases");
            has_slot &= !function.has_slot_in(bases[0]);
        });
        Entry::Override(Override { functions, has_slot })
    }

    /// The entry that first declares this function.
    pub(super) fn original(self) -> Self {
        match self {
            Entry::Override(Override { functions: [Function(class, entry), ..], .. }) => {
                class.entries[*entry]
            }
            other => other,
        }
    }
}

impl Function {
    /// Which of `class`'s entries declares or overrides it.
    pub(super) const fn entry_in(&self, class: &Declaration) -> Option<usize> {
        if same(class.name, self.0.name) {
            return Some(self.1);
        }
        each!(index, entry in class.entries => {
            if let Entry::Override(Override { functions, .. }) = entry {
                each!(position, other in functions => {
                    if other.1 == self.1 && same(other.0.name, self.0.name) {
                        return Some(index);
                    }
                });
            }
        });
        None
    }

    /// Whether the primary vtable of `class` has a slot for it.
    const fn has_slot_in(&self, class: &Declaration) -> bool {
        self.entry_in(class).is_some()
            || matches!(class.bases, [primary, ..] if self.has_slot_in(primary))
    }
}

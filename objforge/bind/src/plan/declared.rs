//! A member function as clang describes it, and the ways in which it is named.

use crate::metadata::Node;
use crate::names::{self, Scope};
use crate::probe::{CLASS, Member};
use crate::types::cxx::{self, Signature, Type};

pub struct Declared<'p> {
    pub node: Node<'p>,
    pub name: &'p str,
    /// `None` if it has a calling convention of its own.
    pub signature: Option<Signature<'p>>,
}

impl Declared<'_> {
    pub fn is_virtual(&self) -> bool {
        self.node.has_flag("DISPFlagVirtual") || self.node.has_flag("DISPFlagPureVirtual")
    }

    pub fn is_deleted(&self) -> bool {
        self.node.has_flag("DISPFlagDeleted")
    }

    pub fn is_constructor(&self, record: Node) -> bool {
        record.name().map(cxx::stem) == Some(self.name)
    }

    /// Whether it has a slot, or a derived class can call it. Copying is left to C++.
    pub fn is_wanted(&self, record: Node) -> bool {
        let parameters = self.signature.as_ref().map_or(&[][..], |it| &it.parameters);
        let takes_own = matches!(parameters, [only] if only.sign().is_some_and(|sign| sign != "*")
            && only.target().node.is_some_and(|node| node.id == record.id));
        let is_copy = takes_own && (self.is_constructor(record) || self.name == "operator=");
        let is_hidden = self.is_deleted() || cxx::is_private(self.node, record);
        self.is_virtual() || !(is_copy || is_hidden || self.name.starts_with('~'))
    }

    /// Without its result.
    pub fn shown(&self) -> String {
        let Some(signature) = &self.signature else { return self.name.into() };
        let list = signature.list(|parameter| Some(parameter.shown())).unwrap_or_default();
        format!("{}({list}){}", self.name, signature.qualifiers)
    }

    /// What it shares with the functions that it overrides.
    pub fn key(&self) -> String {
        let exact = |it: &Signature| {
            let name = if self.is_conversion() { it.result.identity()? } else { self.name.into() };
            Some(format!("{name}({}){}", it.list(Type::identity)?, it.qualifiers))
        };
        self.signature.as_ref().and_then(exact).unwrap_or_else(|| self.shown())
    }

    fn is_conversion(&self) -> bool {
        self.name.starts_with("operator ") && self.name != "operator co_await"
    }

    /// The metadata names a conversion by its type without any scope.
    fn spelt_name(&self) -> Option<String> {
        match self.is_conversion() {
            true => Some(format!("operator {}", self.signature.as_ref()?.result.spelt()?)),
            false => Some(self.name.into()),
        }
    }

    pub fn member(&self) -> Option<Member> {
        let (name, it) = (self.spelt_name()?, self.signature.as_ref()?);
        let (result, list, qualifiers) =
            (it.result.spelt()?, it.list(Type::spelt)?, &it.qualifiers);
        let make = |ty: &str| format!("underpin_bind::make<{ty}>()");
        let arguments = it.list(|parameter| Some(make(&parameter.spelt()?)))?;
        let this = make(&format!(
            "{CLASS}{qualifiers}{}",
            if qualifiers.ends_with('&') { "" } else { " &" }
        ));
        let call = format!("{this}.{name}({arguments})");
        Some(Member { name, pointer: format!("{result} ({CLASS}::*)({list}){qualifiers}"), call })
    }

    /// Its name, and for an overload the types of its parameters too.
    pub fn rust_name(&self, name: &str, all: &[Declared], scope: &mut Scope) -> String {
        let mut words = vec![names::in_words(name)];
        let mut namesakes = all.iter().filter(|other| other.name == self.name);
        let Some(signature) = self.signature.as_ref().filter(|_| namesakes.clone().count() > 1)
        else {
            return scope.take(&[&words[0]]);
        };
        words.extend(signature.parameters.iter().map(|parameter| parameter.word().into()));
        let is_twin = |other: &Signature| {
            other.qualifiers != signature.qualifiers
                && other.list(Type::identity) == signature.list(Type::identity)
        };
        if namesakes.any(|other| other.signature.as_ref().is_some_and(is_twin)) {
            words.push(signature.qualifiers.replace("&&", "rvalue"));
        }
        scope.take(&[&words.join(" ")])
    }
}

/// The functions that take a `this`, in the header's order.
pub fn declared(record: Node<'_>) -> impl Iterator<Item = Declared<'_>> {
    let is_ordinary =
        |it: &Node| !it.has_flag("DIFlagStaticMember") && it.text("templateParams").is_none();
    record.elements("DISubprogram").filter(is_ordinary).map(|node| Declared {
        node,
        name: node.name().unwrap_or_default(),
        signature: Type::of(node, "type").signature(),
    })
}

//! Defines the Rust types for the classes and enums that signatures mention.

use std::fmt::Write;

use super::cxx::{self, Type};
use super::{Refusable, Rust, Types, spelt};
use crate::metadata::Node;
use crate::names::Scope;

/// On aarch64, a struct of four `double`s.
const LARGEST_IN_REGISTERS: u64 = 32;

/// One Rust type. With neither `plain` nor `resource`, it is opaque: it is only ever pointed to.
pub struct Definition {
    pub name: String,
    /// Its name in C++.
    pub shown: String,
    /// The source of a type that is copied as bytes, or why it cannot be one, once that was tried.
    pub plain: Option<Refusable<(Rust, String)>>,
    pub resource: Option<Resource>,
}

/// A class that only C++ can copy or destroy, and that is passed or returned by value.
pub struct Resource {
    pub spelt: String,
    pub size: u64,
    pub align: u64,
    pub has_default: bool,
    pub has_destructor: bool,
}

impl Types<'_> {
    /// Gives a class or an enum its name.
    pub(super) fn declare(&mut self, ty: Type) -> &mut Definition {
        let id = ty.node.expect("it is a class or an enum").id;
        let index = *self.defined.entry(id).or_insert_with(|| {
            let own = ty.node.and_then(Node::name).unwrap_or("Unnamed");
            let shown = ty.node.and_then(|it| cxx::path(it, false)).unwrap_or(own.into());
            // Users know an instance of a template, or a library's private name, by its typedef.
            let short = if own.contains('<') || own.starts_with('_') { ty.word() } else { own };
            let outer = Type::new(ty.node.and_then(|it| it.child("scope"))).record();
            let outer = outer.and_then(Node::name).filter(|_| short == own).map_or("", cxx::stem);
            let name = self.scope.take(&[&format!("{outer} {short}"), cxx::stem(&shown)]);
            self.definitions.push(Definition { name, shown, plain: None, resource: None });
            self.definitions.len() - 1
        });
        &mut self.definitions[index]
    }

    pub(super) fn resource(&mut self, ty: Type) -> Refusable<String> {
        if let Some(string) = self.string(ty) {
            return Ok(string);
        }
        let (probe, spelt) = (self.probe, spelt(ty)?);
        let definition = self.declare(ty);
        definition.resource = Some(Resource {
            size: probe.number(&format!("sizeof({spelt})")).unwrap_or(0),
            align: probe.number(&format!("alignof({spelt})")).unwrap_or(1),
            has_default: probe.holds(&format!("__is_constructible({spelt})")),
            has_destructor: !probe.holds(&format!("__is_trivially_destructible({spelt})")),
            spelt,
        });
        Ok(definition.name.clone())
    }

    pub(super) fn plain(&mut self, ty: Type) -> Refusable<Rust> {
        self.define(ty, Self::write_record)
    }

    pub(super) fn enumeration(&mut self, ty: Type) -> Refusable<Rust> {
        self.define(ty, Self::write_enum)
    }

    fn define(
        &mut self,
        ty: Type,
        write: fn(&mut Self, Type, String) -> Refusable<(Rust, String)>,
    ) -> Refusable<Rust> {
        let definition = self.declare(ty);
        if definition.plain.is_none() {
            // A field can lead back here, as a pointer to a function that takes the struct does.
            definition.plain = Some(Err("it refers to itself".into()));
            let name = definition.name.clone();
            self.declare(ty).plain = Some(write(self, ty, name));
        }
        let Definition { shown, plain, .. } = self.declare(ty);
        match plain.as_ref().expect("it was just tried") {
            Ok((rust, _)) => Ok(rust.clone()),
            Err(reason) => Err(format!("{shown} cannot be passed by value: {reason}")),
        }
    }

    /// C++ lets an enum hold values that it does not list, so this is a number with constants.
    fn write_enum(&mut self, ty: Type, name: String) -> Refusable<(Rust, String)> {
        let node = ty.node.expect("it is an enum");
        let is_signed = match ty.target().node {
            Some(base) => base.text("encoding").is_some_and(|it| it.starts_with("DW_ATE_signed")),
            None => self.probe.holds(&format!("__is_signed(__underlying_type({}))", spelt(ty)?)),
        };
        let size = node.bytes("size");
        if size > 8 {
            return Err("it has over 64 bits".into());
        }
        let number = format!("{}{}", if is_signed { 'i' } else { 'u' }, 8 * size);
        let mut text = format!(
            "#[derive(Clone, Copy, Debug, PartialEq, Eq)]\n#[repr(transparent)]\n\
             pub struct {name}(pub {number});\n\nimpl {name} {{\n"
        );
        let mut scope = Scope::default();
        for constant in node.elements("DIEnumerator") {
            let name = scope.take(&[constant.name().unwrap_or_default()]);
            let value = constant.text("value").unwrap_or_default();
            let _ = writeln!(text, "    pub const {name}: Self = Self({value});");
        }
        Ok((Rust::scalar(name, size), text + "}\n"))
    }

    /// The fields must be exact, because their types decide which registers the struct travels in.
    fn write_record(&mut self, ty: Type, name: String) -> Refusable<(Rust, String)> {
        let record = ty.record().expect("it is a class");
        let align = self.plain_alignment(ty, record)?;
        let is_union = record.tag() == "union_type";
        let bases = cxx::bases(record).filter(|(_, base)| base.record().is_some_and(cxx::has_data));
        let parts = bases.map(|(base, _)| (base, "base"));
        let parts = parts.chain(cxx::fields(record).map(|it| (it, it.name().unwrap_or("unnamed"))));

        let (mut scope, mut fields, mut end, mut natural) = (Scope::default(), String::new(), 0, 1);
        for (part, label) in parts {
            if part.has_flag("DIFlagBitField") {
                return Err(format!("{label} is a bit-field"));
            }
            let ty = Type::of(part, "baseType");
            // `std::optional` has such an alternative, which decides nothing about registers.
            if is_union && ty.record().is_some_and(|it| !cxx::has_data(it)) {
                continue;
            }
            let field = self.value(ty, false)?;
            let offset = if is_union { 0 } else { u64::next_multiple_of(end, field.align) };
            if offset != part.bytes("offset") {
                return Err(format!("{label} is not where C would put it"));
            }
            (end, natural) = (end.max(offset + field.size), natural.max(field.align));
            let _ = writeln!(fields, "    pub {}: {},", scope.take(&[label]), field.text);
        }
        let (size, align) = (record.bytes("size"), align.unwrap_or(natural));
        if end == 0 {
            return Err("it is empty".into());
        }
        if align < natural || size != end.next_multiple_of(align) {
            return Err("it is packed, or padded otherwise than in C".into());
        }
        // aarch64 chooses a struct's registers by the alignment of its members, not by its own.
        let is_raised = |it: Node| it.bytes("align") >= 16;
        let is_by_member = cxx::fields(record).any(is_raised) || !is_raised(record);
        let is_arm = self.probe.triple().starts_with("aarch64");
        if is_arm && is_by_member && natural < 16 && align >= 16 && size <= LARGEST_IN_REGISTERS {
            return Err("on aarch64, Rust cannot give a member that alignment".into());
        }
        let repr = if align > natural { format!("C, align({align})") } else { "C".into() };
        let keyword = if is_union { "union" } else { "struct" };
        let text = format!(
            "#[derive(Clone, Copy)]\n#[repr({repr})]\npub {keyword} {name} {{\n{fields}}}\n"
        );
        Ok((Rust { text: name, size, align }, text))
    }

    /// Refuses a class whose bytes cannot simply be copied. The alignment of one with no name is unknown.
    fn plain_alignment(&self, ty: Type, record: Node) -> Refusable<Option<u64>> {
        let untrivial = || Err("its copying or its destruction runs code".into());
        if record.has_flag("DIFlagFwdDecl") {
            return Err("it is only declared".into());
        }
        if !record.has_flag("DIFlagTypePassByValue") || cxx::is_dynamic(record) {
            return untrivial();
        }
        let Ok(spelt) = spelt(ty) else { return Ok(None) };
        // With clang's `trivial_abi`, even such a class travels in registers.
        let is_trivial = format!(
            "__is_trivially_destructible({spelt}) && (__is_trivially_constructible({spelt}, {spelt} &&) \
             || __is_trivially_constructible({spelt}, {spelt} const &))"
        );
        let align = self.probe.number(&format!("alignof({spelt})"));
        if self.probe.number(&is_trivial) == Some(0) { untrivial() } else { Ok(align) }
    }
}

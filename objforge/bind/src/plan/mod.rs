//! Decides what the traits hold, from clang's description of the classes.

mod declared;
mod functions;

use std::collections::{HashMap, HashSet};

use self::functions::Virtuals;
pub use self::functions::{Function, Role};
use crate::Bind;
use crate::metadata::Node;
use crate::names::Scope;
use crate::probe::Probe;
use crate::types::cxx::{self, Type};
use crate::types::{Definition, Types};

/// Everything that will be printed, apart from the compiled code.
#[derive(Default)]
pub struct Plan {
    /// Each comes after its bases.
    pub classes: Vec<Class>,
    pub definitions: Vec<Definition>,
    /// The names of all the types and traits.
    pub scope: Scope,
    /// As in Rust's `target_arch`.
    pub architecture: &'static str,
    pub has_rtti: bool,
    /// What cannot be expressed. If there is anything here, the rest is incomplete.
    pub refusals: Vec<String>,
}

#[derive(Default)]
pub struct Class {
    /// The name of its trait.
    pub name: String,
    pub shown: String,
    pub spelt: String,
    pub mangled: String,
    /// Its bases that have a vtable: an index among the classes, and an offset.
    pub bases: Vec<(usize, u64)>,
    /// Without tail padding.
    pub size: u64,
    pub align: u64,
    pub has_data: bool,
    pub has_destructor: bool,
    pub functions: Vec<Function>,
    pub fields: Vec<Field>,
    /// The functions that are not virtual and cannot be expressed, each with the reason.
    pub left_out: Vec<String>,
}

/// A data member that a derived class can use.
pub struct Field {
    pub name: String,
    pub shown: String,
    pub ty: String,
    pub offset: u64,
}

struct Planner<'p> {
    probe: &'p Probe,
    bind: &'p Bind,
    types: Types<'p>,
    plan: Plan,
    /// The index of each class, by its node.
    indices: HashMap<u32, usize>,
    /// For each class that has been planned.
    virtuals: Vec<Virtuals<'p>>,
    /// The names to skip that some function has.
    skipped: HashSet<&'p String>,
}

pub fn read(probe: &Probe, bind: &Bind) -> Plan {
    let (plan, indices, virtuals, skipped) = Default::default();
    let types = Types::new(probe);
    let mut planner = Planner { probe, bind, types, plan, indices, virtuals, skipped };
    planner.read_all();
    let Types { definitions, scope, .. } = planner.types;
    Plan { definitions, scope, ..planner.plan }
}

impl<'p> Planner<'p> {
    fn read_all(&mut self) {
        self.read_target();
        if self.bind.classes.is_empty() {
            self.plan.refusals.push("no class was named".into());
        }
        // Every trait is named first, since a function of one class may take another.
        let mut classes = Vec::new();
        for name in &self.bind.classes {
            match self
                .probe
                .describe(name)
                .ok_or("clang did not describe it".into())
                .and_then(bindable)
            {
                Ok(class) => self.gather(class, name, &mut classes),
                Err(reason) => self.refuse(name, reason),
            }
        }
        if !self.plan.refusals.is_empty() {
            return;
        }
        for class in classes {
            self.read_class(class);
        }
        for name in self.bind.skipped.iter().filter(|name| !self.skipped.contains(name)) {
            self.plan.refusals.push(format!("{name}: there is no such function to skip"));
        }
    }

    fn read_target(&mut self) {
        let triple = self.probe.triple();
        let architecture =
            ["x86_64", "aarch64"].into_iter().find(|it| triple.split('-').next() == Some(it));
        let is_elf = !["apple", "windows"].iter().any(|other| triple.contains(other));
        let has_long_pointers = self.probe.number("sizeof(void *)") == Some(8);
        match architecture.filter(|_| is_elf && has_long_pointers) {
            Some(architecture) => self.plan.architecture = architecture,
            None => self.refuse(triple, "only ELF targets for x86-64 and aarch64 are supported"),
        }
        if self.probe.holds("underpin_bind::has_relative_vtables") {
            self.refuse(triple, "relative vtables are not supported");
        }
        self.plan.has_rtti = self.probe.holds("underpin_bind::has_rtti");
    }

    fn refuse(&mut self, subject: &str, reason: impl std::fmt::Display) {
        self.plan.refusals.push(format!("{subject}: {reason}"));
    }

    /// Lists `class` after its bases, and names the trait of each. An instance of a template is
    /// better known by any typedef that it was `called`, as `streambuf` is.
    fn gather(&mut self, class: Type<'p>, called: &str, classes: &mut Vec<Type<'p>>) {
        let Some(record) = class.record().filter(|it| cxx::is_dynamic(*it)) else { return };
        if self.indices.contains_key(&record.id) {
            return;
        }
        for (_, base) in cxx::bases(record) {
            self.gather(base, &base.shown(), classes);
        }
        let own = class.node.and_then(Node::name).unwrap_or_default();
        let typedef =
            called.rsplit("::").next().filter(|_| own.contains('<') && !called.contains('<'));
        let name = self.types.scope.take(&[typedef.unwrap_or(own), &shown(class)]);
        self.types.traits.insert(record.id, name);
        self.indices.insert(record.id, classes.len());
        classes.push(class);
    }

    fn read_class(&mut self, ty: Type<'p>) {
        let (probe, record) = (self.probe, ty.record().expect("only classes are gathered"));
        let spelt = ty.unqualified().spelt().expect("`bindable` has seen its name");
        let index_of = |base: Type| self.indices.get(&base.record()?.id).copied();
        let bases =
            cxx::bases(record).filter_map(|(how, it)| Some((index_of(it)?, how.bytes("offset"))));
        let next = probe.describe(&format!("underpin_bind::Next<{spelt}>")).and_then(Type::record);
        let byte = next.and_then(|next| cxx::fields(next).next());
        let mut class = Class {
            name: self.types.traits[&record.id].clone(),
            shown: shown(ty),
            mangled: probe.mangled(&spelt).unwrap_or_default().into(),
            bases: bases.collect(),
            size: byte.map_or(0, |byte| byte.bytes("offset")),
            align: probe.number(&format!("alignof({spelt})")).unwrap_or(0),
            has_data: cxx::has_data(record),
            has_destructor: !probe.holds(&format!("__is_trivially_destructible({spelt})")),
            spelt,
            ..Class::default()
        };
        if byte.is_none() {
            self.refuse(&class.shown, "it is final, so C++ would not call what overrides it");
        } else if class.align < 8 {
            self.refuse(&class.shown, "it is packed");
        }
        let mut scope = Scope::reserving("drop");
        self.read_functions(&mut class, record, next.filter(|_| byte.is_some()), &mut scope);
        self.read_fields(&mut class, record, &mut scope);
        self.plan.classes.push(class);
    }

    fn read_fields(&mut self, class: &mut Class, record: Node, scope: &mut Scope) {
        let is_usable = |it: &Node| !cxx::is_private(*it, record) && !it.has_flag("DIFlagBitField");
        for field in cxx::fields(record).filter(is_usable) {
            let (Some(name), ty) = (field.name(), Type::of(field, "baseType")) else { continue };
            class.fields.push(Field {
                name: scope.take(&[name]),
                shown: format!("{} {name}", ty.shown()),
                ty: self.types.pointee(ty),
                offset: field.bytes("offset"),
            });
        }
    }
}

/// The way round a virtual function that is refused.
pub fn skipping(function: &str) -> String {
    format!("With `--skip {function}`, it is always inherited")
}

fn shown(class: Type) -> String {
    class.node.and_then(|named| cxx::path(named, false)).unwrap_or_default()
}

/// Refuses what the user named, unless it is a class that a trait can stand for.
fn bindable(class: Type<'_>) -> Result<Type<'_>, String> {
    let record = class.record().ok_or("it is not a class")?;
    if record.has_flag("DIFlagFwdDecl") {
        return Err("the header declares it, but does not define it".into());
    }
    check_hierarchy(class)?;
    cxx::is_dynamic(record).then_some(class).ok_or("it has no virtual function".into())
}

fn check_hierarchy(class: Type) -> Result<(), String> {
    let Some(record) = class.record() else { return Ok(()) };
    if cxx::is_dynamic(record) && class.spelt().is_none() {
        return Err(format!("{} has no name outside its own file", shown(class)));
    }
    cxx::bases(record).try_for_each(|(how, base)| match how.has_flag("DIFlagVirtual") {
        true => Err(format!("{} is a virtual base of {}", shown(base), shown(class))),
        false => check_hierarchy(base),
    })
}

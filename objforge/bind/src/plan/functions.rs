//! Plans a class's functions. It counts slots as objforge will, and compares each with clang's.

use std::collections::HashMap;

use super::declared::{Declared, declared};
use super::{Class, Planner};
use crate::metadata::Node;
use crate::names::Scope;
use crate::probe::Member;
use crate::types::cxx::{self, Type};
use crate::types::{Output, Refusable};

/// On aarch64, objforge needs a free register to pass the address of a hidden result.
const WORDS_BESIDE_OUT: u64 = 6;

pub enum Role {
    /// A virtual function that no base has.
    Virtual,
    /// It overrides these, each given by the index of its class and its index there.
    Override(Vec<(usize, usize)>),
    /// Where the virtual destructor is.
    Destructor,
    /// With the types of its parameters in C++.
    Constructor(Vec<String>),
    NonVirtual(Member),
}

pub struct Function {
    pub role: Role,
    /// Its name in Rust, and in C++.
    pub name: String,
    pub cxx_name: String,
    /// Its declaration, for people.
    pub shown: String,
    pub symbol: String,
    pub parameters: Vec<Parameter>,
    pub result: Output,
    pub is_pure: bool,
    pub is_skipped: bool,
    pub is_noexcept: bool,
    /// Whether a class that derives from its class has code for it.
    pub is_implemented_later: bool,
}

pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub ty: String,
}

/// The virtual functions of a class and its bases, by name, parameters and qualifiers.
#[derive(Clone, Default)]
pub struct Virtuals<'p> {
    /// The slots of its primary vtable, and how many there are.
    slots: HashMap<String, u64>,
    length: u64,
    /// The first declarations of each function: a class, an index there, and the result.
    origins: HashMap<String, Vec<(usize, usize, Type<'p>)>>,
}

/// The destructor's key there.
const DESTRUCTOR: &str = "~";

impl Function {
    fn new(role: Role, name: &str) -> Self {
        Function {
            role,
            name: name.into(),
            cxx_name: name.into(),
            shown: format!("{name}()"),
            symbol: String::new(),
            parameters: Vec::new(),
            result: Output::Nothing,
            is_pure: false,
            is_skipped: false,
            is_noexcept: false,
            is_implemented_later: false,
        }
    }
}

impl<'p> Planner<'p> {
    /// `next` is a class that derives from this one.
    pub(super) fn read_functions(
        &mut self,
        class: &mut Class,
        record: Node<'p>,
        next: Option<Node>,
        scope: &mut Scope,
    ) {
        let all: Vec<_> = declared(record).filter(|it| it.is_wanted(record)).collect();
        let mut virtuals = self.inherited_virtuals(class);
        // Virtual functions have the first choice of names.
        for it in all.iter().filter(|it| it.is_virtual()) {
            if it.name.starts_with('~') {
                virtuals.add_destructor(class);
            } else if let Err(reason) =
                self.add_virtual(class, it, &mut virtuals, |name| it.rust_name(name, &all, scope))
            {
                self.refuse(&format!("{}::{}", class.shown, it.shown()), reason);
            }
        }
        if self.probe.holds(&format!("__has_virtual_destructor({})", class.spelt)) {
            virtuals.add_destructor(class);
        }
        let of_next = |name: &str| next.and_then(|next| declared(next).find(|it| it.name == name));
        let length = of_next("underpin_slot").and_then(|it| it.node.number("virtualIndex"));
        if self.plan.refusals.is_empty() && length.is_some_and(|length| length != virtuals.length) {
            self.refuse(&class.shown, "it has a virtual function that clang does not describe");
        }
        self.virtuals.push(virtuals);

        for it in all.iter().filter(|it| !it.is_virtual()) {
            if self.is_skipped(it) {
                continue;
            }
            match self.other_function(class, it, record) {
                Ok(function) => {
                    let name = it.rust_name(&function.name, &all, scope);
                    class.functions.push(Function { name, ..function });
                }
                Err(reason) => class.left_out.push(format!("{}: {reason}", it.shown())),
            }
        }
        let has_default = of_next("Next").is_some_and(|it| !it.is_deleted());
        if has_default && !declared(record).any(|it| it.is_constructor(record)) {
            let function = Function::new(Role::Constructor(Vec::new()), &class.shown);
            class.functions.push(Function { name: scope.take(&["new"]), ..function });
        }
    }

    fn inherited_virtuals(&self, class: &Class) -> Virtuals<'p> {
        let mut bases = class.bases.iter().map(|(index, _)| &self.virtuals[*index]);
        let mut virtuals = bases.next().cloned().unwrap_or_default();
        for (key, origins) in bases.flat_map(|base| &base.origins) {
            let known = virtuals.origins.entry(key.clone()).or_default();
            known.extend(origins);
            known.sort_by_key(|origin| origin.0);
            known.dedup_by_key(|origin| origin.0);
        }
        virtuals
    }

    fn is_skipped(&mut self, it: &Declared) -> bool {
        let names =
            self.bind.skipped.iter().filter(|name| *name == it.name || **name == it.shown());
        let names: Vec<_> = names.collect();
        self.skipped.extend(&names);
        !names.is_empty()
    }

    fn add_virtual(
        &mut self,
        class: &mut Class,
        it: &Declared<'p>,
        virtuals: &mut Virtuals<'p>,
        rust_name: impl FnOnce(&str) -> String,
    ) -> Refusable<()> {
        let (key, is_skipped) = (it.key(), self.is_skipped(it));
        let result = it.signature.as_ref().map_or(Type::new(None), |it| it.result);
        let slot = virtuals.slot(&key, 1);
        let origins = virtuals.origins.entry(key).or_default();
        let mut function = Function { is_skipped, ..described(it, Role::Virtual) };
        function.name = rust_name(it.name);

        let advice = |reason| format!("{reason}. {}", super::skipping(it.name));
        let mut outcome = Ok(());
        if origins.is_empty() {
            origins.push((self.plan.classes.len(), class.functions.len(), result));
            if !is_skipped {
                outcome = self.translate(&mut function, it).map_err(advice);
            }
        } else {
            let is_unseen =
                |it: &(usize, usize, Type)| self.plan.classes[it.0].functions[it.1].is_skipped;
            function.is_skipped = origins.iter().all(is_unseen);
            function.role = Role::Override(origins.iter().map(|it| (it.0, it.1)).collect());
            if (is_skipped || origins.iter().any(is_unseen)) && !function.is_skipped {
                outcome = Err("it can be skipped only with all that it overrides".into());
            } else if origins.iter().any(|origin| is_moved(result.target(), origin.2.target())) {
                outcome = Err("its covariant result moves the pointer".into());
            }
        }
        if outcome.is_ok() && !function.is_skipped && !it.is_deleted() {
            let member = self.member(class, it).map_err(advice);
            outcome = member.map(|(_, is_noexcept)| function.is_noexcept = is_noexcept);
        }
        // After a refusal the count may be off, and would only repeat that.
        if self.plan.refusals.is_empty() && it.node.number("virtualIndex") != Some(slot) {
            outcome = outcome.and(Err("clang gives it a slot that a trait cannot".into()));
        }
        if let Role::Override(origins) = &function.role {
            for &(class, index) in origins {
                let origin = &mut self.plan.classes[class].functions[index];
                origin.is_implemented_later |= !function.is_pure;
                // One Rust method serves both, and C++ trusts the override not to throw.
                origin.is_noexcept |= function.is_noexcept;
            }
        }
        class.functions.push(function);
        outcome
    }

    /// A constructor, or a function that is not virtual.
    fn other_function(
        &mut self,
        class: &Class,
        it: &Declared<'p>,
        record: Node,
    ) -> Refusable<Function> {
        let mut function = described(it, Role::Virtual);
        self.translate(&mut function, it)?;
        if it.is_constructor(record) {
            let parameters = it.signature.iter().flat_map(|it| &it.parameters);
            let types: Option<_> = parameters.map(|parameter| parameter.spelt()).collect();
            function.role = Role::Constructor(types.ok_or(UNNAMED)?);
            (function.name, function.shown) = ("new".into(), it.shown());
        } else {
            function.role = Role::NonVirtual(self.member(class, it)?.0);
        }
        Ok(function)
    }

    /// Has clang confirm the signature, and say whether it is `noexcept`.
    fn member(&self, class: &Class, it: &Declared) -> Refusable<(Member, bool)> {
        let member = it.member().ok_or(UNNAMED)?;
        let is_noexcept = self.probe.is_noexcept(&class.spelt, &member).map_err(|()| UNNAMED)?;
        Ok((member, is_noexcept))
    }

    /// Gives `function` its Rust types.
    fn translate(&mut self, function: &mut Function, it: &Declared) -> Refusable<()> {
        let signature = it.signature.as_ref().ok_or("it has a calling convention of its own")?;
        if signature.is_variadic {
            return Err("it is variadic".into());
        }
        // All are tried before any refusal, so that clang is asked about them at once.
        let parameters =
            signature.parameters.iter().map(|parameter| self.types.parameter(*parameter));
        let parameters: Vec<_> = parameters.collect();
        function.result = self.types.result(signature.result)?;
        let parameters = parameters.into_iter().collect::<Refusable<Vec<_>>>()?;

        let words: u64 = parameters.iter().map(|parameter| parameter.size.div_ceil(8)).sum();
        let fits = words <= WORDS_BESIDE_OUT && parameters.iter().all(|it| it.align <= 8);
        if self.plan.architecture == "aarch64" && matches!(function.result, Output::Out(_)) && !fits
        {
            return Err(
                "on aarch64, a function that returns such a class takes six words at most".into()
            );
        }
        let parameters =
            parameters.into_iter().map(|rust| Parameter { name: String::new(), ty: rust.text });
        function.parameters = parameters.collect();
        Ok(())
    }
}

const UNNAMED: &str = "it uses a type that has no name, or a pointer to a noexcept function";

impl Virtuals<'_> {
    /// The slot of a function, which is given `count` new ones unless it has some.
    fn slot(&mut self, key: &str, count: u64) -> u64 {
        *self.slots.entry(key.into()).or_insert_with(|| {
            self.length += count;
            self.length - count
        })
    }

    fn add_destructor(&mut self, class: &mut Class) {
        self.slot(DESTRUCTOR, 2);
        if !class.functions.iter().any(|it| matches!(it.role, Role::Destructor)) {
            class.functions.push(Function::new(Role::Destructor, "drop"));
        }
    }
}

fn described(it: &Declared, role: Role) -> Function {
    let result = it.signature.as_ref().map(|signature| signature.result.shown());
    Function {
        shown: format!("{} {}", result.unwrap_or_default(), it.shown()),
        symbol: it.node.text("linkageName").unwrap_or_default().into(),
        is_pure: it.node.has_flag("DISPFlagPureVirtual") || it.is_deleted(),
        ..Function::new(role, it.name)
    }
}

/// Whether a pointer to `derived` changes when it becomes one to `base`.
fn is_moved(derived: Type, base: Type) -> bool {
    let (Some(derived), Some(wanted)) = (derived.record(), base.record()) else { return false };
    let is_first = |how: Node| how.bytes("offset") == 0 && !how.has_flag("DIFlagVirtual");
    derived.id != wanted.id
        && cxx::bases(derived).all(|(how, it)| !is_first(how) || is_moved(it, base))
}

//! Has clang compile the code that the traits need and a library may not have: constructors,
//! destructors, and whatever the header defines inline.
//!
//! For each class it compiles one that derives from it. That one's vtable makes clang emit every
//! inline virtual function and the `type_info`, exactly as it would for a C++ program.

use std::collections::HashSet;
use std::fmt::Write;

use crate::Error;
use crate::assembly::{self, Assembly};
use crate::clang::Clang;
use crate::plan::{Class, Plan, Role};
use crate::probe::PRELUDE;
use crate::types::Resource;

/// Each function and variable gets a section of its own, so that the linker drops what is not used.
const CODE: &[&str] = &[
    "-S",
    "-O2",
    "-g0",
    "-fPIC",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-addrsig",
    "-fno-ident",
    "-fno-verbose-asm",
];

pub struct Glue {
    pub assembly: Assembly,
    /// The classes whose default constructors do nothing but set vtable pointers.
    pub inert: HashSet<usize>,
}

pub fn constructor(class: usize, function: usize) -> String {
    format!("underpin_bind_construct_{class}_{function}")
}

/// The destructor that a derived class calls, `D2`. The other two refuse to run for an abstract class.
pub fn destructor(class: usize) -> String {
    let name = format!("Derived{class}");
    format!("_ZN13underpin_bind{}{name}D2Ev", name.len())
}

/// What makes and what ends a resource, given the index of its definition.
pub fn resource_functions(index: usize) -> [String; 2] {
    ["new", "drop"].map(|job| format!("underpin_bind_{job}_{index}"))
}

pub fn compile(plan: &Plan, clang: &Clang) -> Result<Glue, Error> {
    let mut source = format!("{PRELUDE}namespace underpin_bind {{\n");
    for (index, class) in plan.classes.iter().enumerate() {
        derive(&mut source, index, class);
    }
    for (index, definition) in plan.definitions.iter().enumerate() {
        definition.resource.iter().for_each(|resource| manage(&mut source, index, resource));
    }
    let ir = clang.compile(&[CODE, &["-emit-llvm"]].concat(), &(source + "}\n"))?;
    let inert = plan.classes.iter().enumerate().filter_map(|(index, class)| {
        let is_default = |role: &Role| matches!(role, Role::Constructor(types) if types.is_empty());
        let function = class.functions.iter().position(|function| is_default(&function.role))?;
        only_sets_vtables(&ir, &constructor(index, function)).then_some(index)
    });
    Ok(Glue { inert: inert.collect(), assembly: Assembly::new(&clang.compile_ir(CODE, &ir)?) })
}

/// The derived class is abstract, so that it need override nothing and each constructor has one form.
fn derive(source: &mut String, index: usize, class: &Class) {
    let (base, name) = (format!("Base{index}"), format!("Derived{index}"));
    let (mut inside, mut after) = (String::new(), String::new());
    if class.has_destructor {
        inside += &format!("~{name}() noexcept;\n");
        after += &format!("{name}::~{name}() noexcept {{}}\n");
    }
    for (position, function) in class.functions.iter().enumerate() {
        match &function.role {
            Role::Constructor(types) => {
                let list = |write: fn(&str, usize) -> String| {
                    Vec::from_iter(types.iter().zip(0..).map(|(ty, at)| write(ty, at))).join(", ")
                };
                let parameters = list(|ty, at| format!("{ty} underpin{at}"));
                let arguments = list(|ty, at| format!("static_cast<{ty} &&>(underpin{at})"));
                let symbol = constructor(index, position);
                inside += &format!("{name}({parameters}) __asm__(\"{symbol}\");\n");
                after += &format!("{name}::{name}({parameters}) : {base}({arguments}) {{}}\n");
            }
            // Taking its address makes clang emit it, if it is inline.
            Role::NonVirtual(member) => {
                let (unused, function) = (assembly::UNUSED, &member.name);
                let _ = writeln!(
                    after,
                    "namespace {unused}{index}_{position} {{ using Class = {base}; \
                     Is<{}> address = &Class::{function}; }}",
                    member.pointer,
                );
            }
            _ => {}
        }
    }
    let _ = write!(
        source,
        "using {base} = {};\n\
         struct {name} : {base} {{\n\
         virtual void underpin_key();\nvirtual void underpin_abstract() = 0;\n{inside}}};\n\
         void {name}::underpin_key() {{}}\n{after}",
        class.spelt,
    );
}

fn manage(source: &mut String, index: usize, resource: &Resource) {
    let ([new, drop], name) = (resource_functions(index), format!("Resource{index}"));
    let _ = writeln!(source, "using {name} = {};", resource.spelt);
    if resource.has_default {
        let _ = writeln!(
            source,
            "extern \"C\" void {new}(void *at) {{ ::new (Place{{at}}) {name}(); }}"
        );
    }
    if resource.has_destructor {
        let _ =
            writeln!(source, "extern \"C\" void {drop}({name} *at) noexcept {{ at->~{name}(); }}");
    }
}

/// Whether all that the optimised `function` does is to store the addresses of vtables in its object.
fn only_sets_vtables(ir: &str, function: &str) -> bool {
    let name = format!("@{function}(");
    let mut lines =
        ir.lines().skip_while(|line| !(line.starts_with("define ") && line.contains(&name)));
    lines.next().is_some()
        && lines.map(str::trim).take_while(|line| *line != "}").all(|line| {
            let is_store =
                line.starts_with("store ") && line.contains("@_ZTV") && line.contains(", ptr %");
            is_store
                || line.contains(" = getelementptr ")
                || line == "ret void"
                || line.ends_with(':')
        })
}

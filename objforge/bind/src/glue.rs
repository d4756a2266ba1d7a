//! Has clang compile the code that the traits need and a library may not have: constructors,
//! destructors, and whatever the header defines inline.
//!
//! For each class it compiles one that derives from it. That one's vtable makes clang emit every
//! inline virtual function and the `type_info`, exactly as it would for a C++ program.
//!
//! clang spells a template's arguments with no leading `::`. So a type is written only where all the
//! names in scope are global or start with `underpin`, and nothing hides one of the header's.

use std::collections::HashSet;
use std::fmt::Write;

use crate::Error;
use crate::assembly::{self, Assembly};
use crate::clang::Clang;
use crate::metadata::unquote;
use crate::plan::{Class, Plan, Role};
use crate::probe::{CLASS, PRELUDE};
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
    let name = derived(class);
    format!("_ZN{}{name}D2Ev", name.len())
}

fn derived(class: usize) -> String {
    format!("underpin_bind_derived{class}")
}

/// What makes and what ends a resource, given the index of its definition.
pub fn resource_functions(index: usize) -> [String; 2] {
    ["new", "drop"].map(|job| format!("underpin_bind_{job}_{index}"))
}

pub fn compile(plan: &Plan, clang: &Clang) -> Result<Glue, Error> {
    let mut source = String::from(PRELUDE);
    for (index, class) in plan.classes.iter().enumerate() {
        derive(&mut source, index, class);
    }
    for (index, definition) in plan.definitions.iter().enumerate() {
        definition.resource.iter().for_each(|resource| manage(&mut source, index, resource));
    }
    let ir = clang.compile(&[CODE, &["-emit-llvm"]].concat(), &source)?;
    let refusals = undescribed(plan, &ir);
    if !refusals.is_empty() {
        return Err(Error::list(clang.header(), &refusals));
    }
    let inert = plan.classes.iter().enumerate().filter_map(|(index, class)| {
        let is_default = |role: &Role| matches!(role, Role::Constructor(types) if types.is_empty());
        let function = class.functions.iter().position(|function| is_default(&function.role))?;
        only_sets_vtables(&ir, &constructor(index, function)).then_some(index)
    });
    Ok(Glue { inert: inert.collect(), assembly: Assembly::new(&clang.compile_ir(CODE, &ir)?) })
}

/// The derived class is abstract, so that it need override nothing and each constructor has one form.
fn derive(source: &mut String, index: usize, class: &Class) {
    let (base, name) = (format!("underpin_bind_base{index}"), derived(index));
    let (mut inside, mut after) = (String::new(), String::new());
    let _ = writeln!(source, "using {base} = {};", class.spelt);
    if class.has_destructor {
        inside += &format!("~{name}() noexcept;\n");
        after += &format!("{name}::~{name}() noexcept {{}}\n");
    }
    for (position, function) in class.functions.iter().enumerate() {
        match &function.role {
            Role::Constructor(types) => {
                let symbol = constructor(index, position);
                let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
                for (at, ty) in types.iter().enumerate() {
                    let _ = writeln!(source, "using {symbol}_{at} = {ty};");
                    parameters.push(format!("{symbol}_{at} underpin{at}"));
                    arguments.push(format!("static_cast<{symbol}_{at} &&>(underpin{at})"));
                }
                let (parameters, arguments) = (parameters.join(", "), arguments.join(", "));
                inside += &format!("{name}({parameters}) __asm__(\"{symbol}\");\n");
                after += &format!("{name}::{name}({parameters}) : {base}({arguments}) {{}}\n");
            }
            // Taking its address makes clang emit it, if it is inline.
            Role::NonVirtual(member) => {
                let (unused, function) = (assembly::UNUSED, &member.name);
                let _ = writeln!(
                    after,
                    "namespace {unused}{index}_{position} {{ using {CLASS} = {base}; \
                     underpin_bind::Is<{}> underpin_address = &{CLASS}::{function}; }}",
                    member.pointer,
                );
            }
            _ => {}
        }
    }
    let _ = write!(
        source,
        "struct {name} : {base} {{\n\
         virtual void underpin_key();\nvirtual void underpin_abstract() = 0;\n{inside}}};\n\
         void {name}::underpin_key() {{}}\n{after}",
    );
}

fn manage(source: &mut String, index: usize, resource: &Resource) {
    let ([new, drop], name) = (resource_functions(index), format!("underpin_bind_resource{index}"));
    let _ = writeln!(source, "using {name} = {};", resource.spelt);
    if resource.has_default {
        let _ = writeln!(
            source,
            "extern \"C\" void {new}(void *at) {{ ::new (underpin_bind::Place{{at}}) {name}(); }}"
        );
    }
    if resource.has_destructor {
        let _ =
            writeln!(source, "extern \"C\" void {drop}({name} *at) noexcept {{ at->~{name}(); }}");
    }
}

/// A refusal for each function in a vtable that the debug metadata left out. If that is an override, it
/// adds no slot, and a Rust class would inherit the function that it replaces.
fn undescribed(plan: &Plan, ir: &str) -> Vec<String> {
    let functions = plan.classes.iter().flat_map(|class| &class.functions);
    let mut known: HashSet<_> = functions.map(|function| function.symbol.clone()).collect();
    // What a thunk leads to is in the primary vtable of its own class.
    let is_generated = |symbol: &str| {
        ["_ZT", "__cxa_"].iter().any(|start| symbol.starts_with(start))
            || symbol.contains("underpin_bind")
            || symbol.ends_with("D2Ev")
    };
    let mut refusals = Vec::new();
    for (index, class) in plan.classes.iter().enumerate() {
        let start = format!("@_ZTV{}{} = ", derived(index).len(), derived(index));
        let vtable = ir.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
        for word in vtable.split(" @").skip(1) {
            let symbol = unquote(word.split([',', ']', ' ']).next().unwrap_or_default());
            if !is_generated(&symbol) && known.insert(symbol.clone()) {
                let reason = "is implicit or `nodebug`, so clang does not describe it";
                refusals.push(format!("{}: its override {symbol} {reason}", class.shown));
            }
        }
    }
    refusals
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

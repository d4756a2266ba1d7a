//! Seeded random hierarchies with code, data, overrides and plain bases. A Rust class derives from
//! each and overrides some functions, and g++ must see it behave as its C++ twin does.

use xtask::paths::Scratch;

use crate::program::{Program, Standard, bind, generate};
use crate::support::hierarchies::Random;

const HIERARCHIES: usize = 12;

#[derive(Default)]
struct Class {
    name: String,
    /// Itself and all its bases.
    lineage: Vec<usize>,
    /// The functions that it is the first to declare.
    functions: Vec<String>,
}

#[derive(Default)]
struct Sources {
    header: String,
    driver: String,
    rust: String,
    main: String,
}

/// Adds classes that each derive from some of those before, none of them twice.
fn declare(random: &mut Random, seed: usize, header: &mut String) -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    for index in 0..6 {
        let name = format!("H{seed}C{index}");
        let (mut lineage, mut bases, mut body) = (vec![index], Vec::new(), Vec::new());
        for base in (0..index).rev().filter(|_| index > 1 && random.below(3) > 0) {
            if !classes[base].lineage.iter().any(|inner| lineage.contains(inner)) {
                lineage.extend(&classes[base].lineage);
                bases.push(classes[base].name.clone());
            }
        }
        if random.below(3) == 0 {
            let data = ["", "char plain = 1;", "long plain[2] = {};"][random.below(3)];
            *header += &format!("struct {name}Plain {{ {data} }};\n");
            bases.insert(random.below(bases.len() + 1), format!("{name}Plain"));
        }
        let functions = Vec::from_iter((0..1 + random.below(2)).map(|at| format!("f{index}_{at}")));
        let inherited = lineage[1..].iter().flat_map(|&base| &classes[base].functions);
        let mut members = Vec::from_iter(inherited.filter(|_| random.below(3) == 0).cloned());
        members.extend(functions.clone());
        for function in members {
            let member = format!("virtual int {function}() {{ return id{index}; }}");
            body.insert(random.below(body.len() + 1), member);
        }
        let virtual_ = ["", "virtual"][random.below(2)];
        let destructor = format!("{virtual_} ~{name}() {{ printf(\" ~%d\", id{index}); }}");
        body.insert(
            random.below(body.len() + 1),
            if random.below(3) > 0 { destructor } else { "".into() },
        );
        let ty = ["char", "short", "long", "alignas(16) int"][random.below(4)];
        let colon = if bases.is_empty() { "" } else { ":" };
        let (bases, body) = (bases.join(", "), body.join("\n"));
        *header +=
            &format!("struct {name} {colon} {bases} {{\n{body}\n{ty} id{index} = {index};\n}};\n");
        classes.push(Class { name, lineage, functions });
    }
    classes
}

/// Derives from the last class in both languages, and calls each function through each class.
fn derive(random: &mut Random, classes: &[Class], sources: &mut Sources) {
    let Class { name, lineage, .. } = classes.last().unwrap();
    let (mut overrides, mut calls) = (String::new(), String::new());
    sources.rust += &format!("#[cxx::class(\"Rust{name}\": {name})] struct Rust{name}(u8);\n");
    for class in lineage.iter().map(|&index| &classes[index]) {
        sources.rust += &format!("impl {} for Rust{name} {{\n", class.name);
        for function in class.functions.iter().filter(|_| random.below(3) == 0) {
            overrides += &format!("int {function}() {{ return byte + {name}::{function}(); }}\n");
            sources.rust += &format!(
                "unsafe fn {function}(&self) -> i32 {{
                    self.0 as i32 + unsafe {{ cxx::inherited(self).{function}() }}
                }}\n"
            );
        }
        sources.rust += "}\n";
        for function in class.lineage.iter().flat_map(|&index| &classes[index].functions) {
            calls += &format!("printf(\" %d\", static_cast<{} &>(it).{function}());\n", class.name);
        }
    }
    sources.driver += &format!(
        "struct Twin{name} : {name} {{ {overrides} char byte = 70; }};
        extern \"C\" void call{name}({name} &it) {{ {calls} }}
        extern \"C\" void twin{name}() {{ {{ Twin{name} twin; call{name}(twin); }} puts(\"\"); }}\n"
    );
    sources.rust += &format!(
        "unsafe extern \"C\" {{ fn call{name}(it: cxx::Ref<dyn {name}>); fn twin{name}(); }}\n"
    );
    sources.main += &format!(
        "twin{name}();
        call{name}(cxx::Object::construct(pin!(Slot::new()), <dyn {name}>::new(), || Rust{name}(70)).base());
        puts(c\"\".as_ptr());\n"
    );
}

#[test]
fn classes_derived_from_random_hierarchies_behave_as_their_twins() {
    let (random, mut sources, mut last) = (&mut Random(18), Sources::default(), Vec::new());
    for seed in 0..HIERARCHIES {
        let classes = declare(random, seed, &mut sources.header);
        derive(random, &classes, &mut sources);
        last.push(classes.last().unwrap().name.clone());
    }
    let Sources { header, driver, rust, main } = sources;
    let header =
        format!("extern \"C\" int printf(const char *, ...), puts(const char *);\n{header}");
    let rust = format!(
        "#![allow(dead_code)] use std::pin::pin; use underpin_objforge::{{Slot, cxx}}; include!(env!(\"BINDINGS\"));
        unsafe extern \"C\" {{ fn puts(line: *const std::ffi::c_char) -> i32; }}
        {rust} fn main() {{ unsafe {{ {main} }} }}"
    );
    let scratch = Scratch::new("hierarchies");
    let classes: Vec<_> = last.iter().map(String::as_str).collect();
    let bindings = generate(&bind(scratch.write("random.h", &header), &classes));
    let driver = Standard::Gnu.driver().generated("random.cc", &(header + &driver)).build();
    let program =
        Program::build(&scratch.write("main.rs", rust), &bindings, &driver, &["-lstdc++"]);

    let output = program.run().stdout();
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines.len(), 2 * HIERARCHIES);
    for (pair, class) in lines.chunks(2).zip(&last) {
        assert_eq!(pair[1], pair[0], "{class}");
    }
    // The seeds reach overrides in both languages, later bases, and destructors of both kinds.
    assert!(output.matches(" 7").count() > 20 && output.matches(" ~").count() > 20);
    for feature in ["overrides(", "bases = [0, ", "nonvirtual = ", "align = 16"] {
        assert!(bindings.matches(feature).count() >= 5, "{feature}");
    }
}

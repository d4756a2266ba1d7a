//! Seeded random class hierarchies, written out both as C++ and as Rust, and compared.

use std::path::PathBuf;

use xtask::{Compiler, Fixture, Run, fixture_path, paths};

use super::rust::{self, Panic};

/// The types of data members, in C++ and in Rust.
const TYPES: [(&str, &str); 4] =
    [("char", "u8"), ("short", "i16"), ("int", "i32"), ("long", "i64")];

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

#[derive(Default)]
struct Class {
    name: String,
    bases: Vec<usize>,
    /// A method's name, or `None` for the destructor.
    entries: Vec<Option<String>>,
    members: Vec<(&'static str, &'static str)>,
}

/// Interfaces, each deriving only from earlier ones, and last the class that implements them.
struct Hierarchy {
    seed: u64,
    classes: Vec<Class>,
}

impl Hierarchy {
    fn random(seed: u64) -> Self {
        let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut hierarchy = Hierarchy { seed, classes: Vec::new() };
        for index in 0..3 + random.below(4) {
            let tries = random.below(2 + index / 2).min(index);
            let bases = hierarchy.bases(random, tries);
            let methods = 0..random.below(3).max(bases.is_empty().into());
            let mut entries: Vec<_> = methods.map(|m| Some(format!("i{index}_m{m}"))).collect();
            if random.below(3) == 0 {
                entries.insert(random.below(entries.len() + 1), None);
            }
            let members = (0..random.below(3)).map(|_| TYPES[random.below(4)]).collect();
            hierarchy.classes.push(Class { name: format!("I{index}"), bases, entries, members });
        }
        let tries = 3 + random.below(5);
        let (bases, members) = (hierarchy.bases(random, tries), vec![TYPES[random.below(4)]]);
        hierarchy.classes.push(Class { name: "Whole".into(), bases, members, entries: vec![] });
        hierarchy
    }

    /// No direct base is also an indirect one, since C++ could not then name it.
    fn bases(&self, random: &mut Random, tries: usize) -> Vec<usize> {
        let (mut bases, count) = (Vec::new(), self.classes.len());
        for _ in 0..tries {
            let new = random.below(count).max(random.below(count));
            if !bases.iter().any(|&old| self.derives(old, new) || self.derives(new, old)) {
                bases.push(new);
            }
        }
        bases
    }

    fn derives(&self, class: usize, from: usize) -> bool {
        class == from || self.classes[class].bases.iter().any(|&base| self.derives(base, from))
    }

    /// Every base within `class`, each before its own, with a C++ expression that points to it.
    fn subobjects(&self, class: usize, pointer: &str) -> Vec<(usize, String)> {
        let within = |&base: &usize| {
            let pointer = format!("static_cast<{} *>({pointer})", self.classes[base].name);
            [vec![(base, pointer.clone())], self.subobjects(base, &pointer)].concat()
        };
        self.classes[class].bases.iter().flat_map(within).collect()
    }

    /// The first occurrence of each base of the whole class.
    fn distinct_bases(&self) -> Vec<(&Class, String)> {
        let mut seen = vec![false; self.classes.len()];
        let mut all = self.subobjects(self.classes.len() - 1, "whole");
        all.retain(|&(class, _)| !std::mem::replace(&mut seen[class], true));
        all.into_iter().map(|(class, pointer)| (&self.classes[class], pointer)).collect()
    }

    fn base_names(&self, class: &Class, separator: &str) -> String {
        let names: Vec<_> = class.bases.iter().map(|&base| &*self.classes[base].name).collect();
        if names.is_empty() { String::new() } else { format!(": {}", names.join(separator)) }
    }

    fn cxx(&self) -> String {
        let (seed, (whole, interfaces)) = (self.seed, self.classes.split_last().unwrap());
        let mut text = format!("namespace h{seed} {{\n");
        for class in interfaces {
            text += &format!("struct {} {} {{\n", class.name, self.base_names(class, ", "));
            for entry in &class.entries {
                text += &match entry {
                    Some(method) => format!("virtual void {method}() = 0;\n"),
                    None => format!("virtual ~{}() {{}}\n", class.name),
                };
            }
            for (index, (ty, _)) in class.members.iter().enumerate() {
                text += &format!("{ty} d{index};\n");
            }
            text += "};\n";
        }

        let (mut methods, mut members, mut casts) = (String::new(), String::new(), String::new());
        for (class, pointer) in self.distinct_bases() {
            for method in class.entries.iter().flatten() {
                methods +=
                    &format!("void {method}() override {{ report(\"{method}\", value); }}\n");
            }
            for index in 0..class.members.len() {
                members += &format!("report_offset(\"member\", whole, &{pointer}->d{index});\n");
            }
        }
        for (from, pointer) in self.subobjects(interfaces.len(), "whole") {
            casts += &format!("{{ auto *from = {pointer};\n");
            let others = (0..self.classes.len()).filter(|&to| !self.derives(from, to));
            for to in others.map(|to| &*self.classes[to].name).chain(["void"]) {
                casts += &format!("report_offset(\"cast\", whole, dynamic_cast<{to} *>(from));\n");
            }
            casts += "}\n";
        }
        let (bases, ty) = (self.base_names(whole, ", "), whole.members[0].0);
        text + &format!(
            "struct Whole {bases} {{
                {methods}
                ~Whole() {{ report(\"destructor\", value); }}
                static void operator delete(void *) {{}}
                {ty} value = 77;
            }};
            static void measure(void *object) {{
                auto *whole = (Whole *)object;
                report(\"size\", sizeof *whole);
                report_offset(\"value\", whole, &whole->value);
                {members}
            }}
            static void casts(void *object) {{ auto *whole = (Whole *)object; {casts} }}
            static const Maker native = {{[](void *place) {{ new (place) Whole; }}, measure}};
            extern \"C\" const Maker FORGED_{seed};
            static void run(bool forged) {{
                std::printf(\"hierarchy {seed}\\n\");
                describe(native, forged ? FORGED_{seed} : native, casts);
            }}
            }}\n"
        )
    }

    fn rust(&self) -> String {
        let (seed, (whole, interfaces)) = (self.seed, self.classes.split_last().unwrap());
        let mut text = format!("mod h{seed} {{ use super::*;\n");
        for class in interfaces {
            let members = class.members.iter().enumerate();
            let data: String = members.map(|(index, (_, ty))| format!("d{index}: {ty},")).collect();
            let (name, bases) = (&class.name, self.base_names(class, " + "));
            text += &format!("#[cxx::interface(\"h{seed}::{name}\", data({data}))]\n");
            text += &format!("trait {name} {bases} {{\n");
            for entry in &class.entries {
                text += &match entry {
                    Some(method) => format!("fn {method}(&self);\n"),
                    None => "fn drop(&mut self);\n".to_owned(),
                };
            }
            text += "}\n";
        }

        let mut members = String::new();
        for (Class { name, entries, members: data, .. }, _) in self.distinct_bases() {
            text += &format!("impl {name} for Whole {{\n");
            for method in entries.iter().flatten() {
                text += &format!("fn {method}(&self) {{ say(c\"{method}\", self.0 as _) }}\n");
            }
            text += "}\n";
            for index in 0..data.len() {
                members +=
                    &format!("offset(c\"member\", whole, <dyn {name}>::d{index}(whole.base()));\n");
            }
        }
        let (bases, ty) = (self.base_names(whole, ", "), whole.members[0].1);
        text + &format!(
            "#[cxx::class(\"h{seed}::Whole\" {bases})]
            struct Whole({ty});
            impl Drop for Whole {{ fn drop(&mut self) {{ say(c\"destructor\", self.0 as _) }} }}
            extern \"C\" fn make(place: *mut Object<Whole>) {{
                unsafe {{ place.write(Object::new(Whole(77))) }}
            }}
            extern \"C\" fn measure(whole: &Object<Whole>) {{
                say(c\"size\", size_of::<Object<Whole>>());
                offset(c\"value\", whole, &whole.0);
                {members}
            }}
            #[unsafe(no_mangle)]
            static FORGED_{seed}: Maker<Whole> = Maker(make, measure);
            }}\n"
        )
    }
}

const RUST_PRELUDE: &str = "#![allow(dead_code)]
use std::ffi::{CStr, c_char};
use underpin_objforge::cxx::{self, Object};
#[repr(C)]
struct Maker<T: cxx::Class>(extern \"C\" fn(*mut Object<T>), extern \"C\" fn(&Object<T>));
#[link(name = \"stdc++\")]
unsafe extern \"C\" { fn report(what: *const c_char, number: usize); }
fn say(what: &CStr, number: usize) { unsafe { report(what.as_ptr(), number) } }
fn offset<W, P>(what: &CStr, whole: &W, part: &P) {
    say(what, part as *const P as usize - whole as *const W as usize)
}
";

fn program(count: u64, compiler: Compiler) -> PathBuf {
    let all: Vec<_> = (0..count).map(Hierarchy::random).collect();
    let source = paths::Scratch::new("hierarchies");
    let rust: String = all.iter().map(Hierarchy::rust).collect();
    let source = source.write("hierarchies.rs", RUST_PRELUDE.to_owned() + &rust);
    let forged = rust::library(&source, Panic::Abort, &[]);

    let cxx: String = all.iter().map(Hierarchy::cxx).collect();
    let runs: String = (0..count).map(|seed| format!("h{seed}::run(argc > 1);\n")).collect();
    let cxx = format!("#include \"hierarchy.h\"\n{cxx}int main(int argc, char **) {{\n{runs}}}\n");
    let program = Fixture::program("hierarchies").compiler(compiler).generated("all.cc", &cxx);
    program.flag("-I").flag(fixture_path!("")).link_arg("-rdynamic").needs(forged).build()
}

/// Asserts that the first `count` hierarchies look the same from `compiler` and from objforge, and
/// returns their description.
pub fn compare(count: u64, compiler: Compiler) -> String {
    let program = Run::new(program(count, compiler));
    let (native, forged) = (program.stdout(), program.arg("forged").stdout());
    let split = |text| str::split(text, "hierarchy ").skip(1).collect::<Vec<_>>();
    assert_eq!([split(&native).len(), split(&forged).len()], [count as usize; 2]);
    for (seed, (native, forged)) in split(&native).into_iter().zip(split(&forged)).enumerate() {
        assert_eq!(forged, native, "for\n{}", Hierarchy::random(seed as u64).cxx());
    }
    forged
}

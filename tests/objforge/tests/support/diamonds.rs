//! Seeded random hierarchies with virtual bases, and so with construction vtables.

use std::collections::BTreeMap;
use std::path::Path;

use underpin_objforge::rtti::{Class, Elf, Library, Text};
use xtask::paths::{self, Scratch};
use xtask::{Compiler, Fixture, Run, Target};

use super::hierarchies::Random;

/// Some classes are never made whole, so they may have construction vtables and no other.
fn source() -> String {
    let mut text = String::from("void *volatile kept;\nint main() {}\n");
    for seed in 0..60_u64 {
        let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        text += &format!("namespace h{seed} {{\n");
        for class in 0..4 + random.below(3) {
            let mut bases = Vec::new();
            for base in (0..class).rev() {
                let kind = ["virtual ", "virtual ", "", "-", "-", "-"][random.below(6)];
                bases.extend((kind != "-" && bases.len() < 2).then(|| format!("{kind}C{base}")));
            }
            let colon = if bases.is_empty() { "" } else { ":" };
            let data = ["", "long data;"][random.below(2)];
            text += &format!(
                "struct C{class} {colon} {} {{
                    [[gnu::noinline]] C{class}() {{ kept = this; }}
                    virtual int f{class}() {{ return {seed} * 10 + {class}; }}
                    {data}
                }};\n",
                bases.join(", ")
            );
            if random.below(4) != 0 {
                text += &format!("void make{class}() {{ kept = new C{class}; }}\n");
            }
        }
        text += "}\n";
    }
    text
}

/// Each class's first table, and whether that is in doubt.
fn vtables(file: &Path) -> BTreeMap<String, (u64, bool)> {
    let bytes = paths::read(file);
    let library = Library::new(Elf::parse(&bytes).unwrap()).unwrap().indexed();
    let entry = |class: Class| {
        let address = class.table_at(0).unwrap().unwrap().address().0;
        (Text(class.name()).to_string(), (address, class.may_be_construction_vtable()))
    };
    library.classes().map(|class| entry(class.unwrap())).collect()
}

/// Requires that once the program is stripped, no construction vtable passes for a class's own,
/// and no class is lost.
pub fn compare(compiler: Compiler, flags: &[&str]) {
    let program = Fixture::program("diamonds").generated("diamonds.cc", &source());
    let file = program.compiler(compiler).flag("-w").flags(flags).build();
    let tool = |name| Run::host(Target::CURRENT.gnu_tool(name));
    let symbols = tool("nm").arg("--defined-only").arg(&file).stdout();
    let named = vtables(&file);
    assert!(named.keys().all(|name| symbols.contains(&format!(" _ZTV{name}\n"))), "{flags:?}");

    let scratch = Scratch::new("diamonds");
    tool("strip").arg(scratch.copy(&file, "stripped")).stdout();
    let found = vtables(&scratch.join("stripped"));
    let certain = found.iter().filter(|(_, (_, in_doubt))| !in_doubt);
    let wrong: Vec<_> = certain.clone().filter(|&(name, it)| named.get(name) != Some(it)).collect();
    let missed: Vec<_> = named.keys().filter(|name| !found.contains_key(*name)).collect();
    assert!(wrong.is_empty() && missed.is_empty(), "{file:?}: {wrong:x?}, and not {missed:?}");
    let (certain, all) = (certain.count(), named.len());
    assert!(all > 200 && certain * 3 > all * 2, "{flags:?}: only {certain} of {all} are certain");
}

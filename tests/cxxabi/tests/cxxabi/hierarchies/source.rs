//! The hierarchies as C++. `fixtures/hierarchies.h` has what they call.

use std::ops::Range;

use super::{Base, CLASSES, hierarchy, targets};

pub fn program(seeds: Range<u64>) -> String {
    let namespaces: String = seeds.clone().map(namespace).collect();
    let calls: String = seeds.map(|seed| format!("isolated(hierarchy_{seed}::run);\n")).collect();
    format!(
        "#include \"hierarchies.h\"\n{namespaces}#ifndef ONLY_CASTS\nint main() {{\n{calls}}}\n#endif\n"
    )
}

fn namespace(seed: u64) -> String {
    let hierarchy = hierarchy(seed);
    let each = |line: &dyn Fn(usize) -> String| {
        (0..CLASSES).map(|class| line(class) + "\n").collect::<String>()
    };
    let classes = each(&|n| {
        let base = |&Base { class, is_virtual, access }| {
            format!(
                "{access} {} hierarchy_{seed}::C{class}",
                if is_virtual { "virtual" } else { "" }
            )
        };
        let bases = hierarchy[n].iter().map(base).collect::<Vec<_>>().join(", ");
        let colon = if bases.is_empty() { "" } else { ":" };
        // A virtual base with no field may share the address of a class that derives from it.
        let field = if seed >> n & 1 == 0 { "long field;" } else { "" };
        format!(
            "EXPORTED Casts casts{n};\nstruct C{n} {colon} {bases} {{ C{n}(); virtual void f{n}() {{}} {field} }};"
        )
    });
    let casts = each(&|n| {
        let cast =
            |target| format!("show(dynamic_cast<C{target} *>(static_cast<C{n} *>(p)), {target}); ");
        format!(
            "void casts{n}(void *p) {{ {} }}",
            targets(&hierarchy, n).map(cast).collect::<String>()
        )
    });
    let constructors = each(&|n| format!("C{n}::C{n}() {{ record(this, {n}, casts{n}); }}"));
    let handlers = each(&|n| format!("catch_pointer<C{n}>(thrower, {n});"));
    let runs = each(&|n| format!("examine<C{n}>(\"{seed}/C{n}\", handlers);"));
    format!(
        "namespace hierarchy_{seed} {{\n{classes}#ifndef NO_CASTS\n{casts}#endif\n#ifndef ONLY_CASTS\n{constructors}\
         void handlers(void (*thrower)()) {{\n{handlers}}}\nvoid run() {{\n{runs}}}\n#endif\n}}\n"
    )
}

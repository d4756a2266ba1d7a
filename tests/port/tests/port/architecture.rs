//! What each architecture does in a way of its own: thread-local models, the PLT, and relocations.

use std::path::{Path, PathBuf};

use underpin_elf::{Elf, RelocationKind};
use xtask::{Compiler, Fixture, Target, fixture_path, paths};

use crate::support::Linking::{Dynamic, Static};
use crate::support::linux::Linux;
use crate::support::{Ended, System, Userland, rust};

fn userland() -> &'static Userland {
    Linux::PLAIN.userland()
}

#[track_caller]
fn expect(program: &Fixture, libraries: &[PathBuf], output: &str) {
    for maps in [false, true] {
        let ended = Linux { maps, ..Linux::PLAIN }.run(&program.build(), &[], libraries);
        assert_eq!(ended, Ended { output: output.to_owned(), status: 0 }, "{libraries:?}");
    }
}

fn has_relocation(library: &Path, kind: RelocationKind) -> bool {
    let bytes = paths::read(library);
    let dynamic = Elf::parse(&bytes).unwrap().dynamic().unwrap().unwrap();
    let mut all = dynamic.relocations().unwrap().chain(dynamic.plt_relocations().unwrap());
    all.any(|relocation| relocation.kind == kind)
}

/// The library of `models.c`, linked and opened. It must have a relocation of this kind.
fn check_model(library: Fixture, padding: usize, kind: RelocationKind) {
    let library = library.flags(["-DLIBRARY".to_owned(), format!("-DPADDING={padding}")]);
    let library = library.source(fixture_path!("models.c")).build();
    assert!(has_relocation(&library, kind), "{library:?} has no {kind:?}");
    let program = userland().program("program", Dynamic).source(fixture_path!("models.c"));
    let linked = program.clone().link_arg(&library);
    for program in [linked, program.flag("-DOPENED").link_arg("-rdynamic")] {
        expect(&program, std::slice::from_ref(&library), "each thread had its own\n");
    }
}

/// The flag for calls to `__tls_get_addr`, where those are not the default.
fn traditional() -> Option<&'static str> {
    (Target::tested() == Target::Aarch64).then_some("-mtls-dialect=trad")
}

#[test]
fn general_and_local_dynamic_variables_are_reached() {
    let library = userland().library("models.so").flags(traditional());
    check_model(library, 100_000, RelocationKind::TlsOffset);
}

#[test]
fn initial_exec_variables_are_reached() {
    let library = userland().library("models.so").flag("-ftls-model=initial-exec");
    check_model(library, 2, RelocationKind::TlsStatic);
}

#[test]
fn variables_are_reached_through_descriptors() {
    let library = userland().library("models.so");
    let library = match Target::tested() {
        Target::X86_64 | Target::I386 => library.flag("-mtls-dialect=gnu2"),
        Target::Aarch64 => library,
        // GCC has them from release 14.
        Target::Riscv64 => (library.compiler(Compiler::Clang).flag("-mtls-dialect=desc"))
            .link_args(["-fuse-ld=lld", "-Wl,--allow-shlib-undefined"]),
    };
    for padding in [2, 100_000] {
        check_model(library.clone(), padding, RelocationKind::TlsDescriptor);
    }
}

#[test]
fn static_program_may_have_code_for_a_library() {
    let object = userland().port().bare(Fixture::object()).flags(traditional());
    let object = object.flags(["-fPIC", "-DLIBRARY", "-DPADDING=100000"]);
    let program = userland().program("program", Static).source(fixture_path!("models.c"));
    let program = program.link_arg(object.source(fixture_path!("models.c")).build());
    expect(&program, &[], "each thread had its own\n");
}

#[test]
fn function_is_bound_at_its_first_call_with_its_arguments_intact() {
    let libraries = [("caller.so", "-DCALLER"), ("callee.so", "-DCALLEE")].map(|(name, part)| {
        userland().library(name).flag(part).source(fixture_path!("lazy.c")).build()
    });
    let program = userland().program("program", Dynamic).source(fixture_path!("lazy.c"));
    expect(&program, &libraries, "bound\n");
}

#[test]
fn standard_example_runs() {
    let library = userland().library("bar.so").flag("-DLIBRARY");
    let library = [library.source(fixture_path!("standard.cpp")).build()];
    for flags in [["-fpie", "-pie"], ["-fno-pie", "-no-pie"]] {
        let program = userland().program("program", Dynamic).flags(flags).link_args(&library);
        expect(&program.source(fixture_path!("standard.cpp")), &library, "0\n");
    }
}

#[test]
#[ignore = "`cargo xtask test i386` runs it"]
fn on_i386_a_library_need_not_be_position_independent() {
    let source = fixture_path!("opened.c");
    let library = userland().library("opened.so").flags(["-DLIBRARY", "-fno-pic"]);
    let text = r#"static int seven(void) { return 7; }
        static void *choose(void) { return seven; }
        int indirect(void) __attribute__((ifunc("choose")));"#;
    let definer = userland().library("definer.so").generated("definer.c", text).build();
    let library = library.source(&source).needs(&definer).build();
    assert!(has_relocation(&library, RelocationKind::PcRelative32));
    assert!(has_relocation(&library, RelocationKind::TlsStaticNegated));
    expect(
        &userland().program("program", Dynamic).source(source),
        &[library, definer],
        "checked\n",
    );
}

#[test]
#[ignore = "`cargo xtask test riscv64` runs it"]
fn on_riscv64_a_library_that_passes_floats_in_other_registers_is_refused() {
    let library = Fixture::library("opened.so").flags(["-nostdlib", "-mabi=lp64"]);
    let library = library.generated("soft.c", "double twice(double x) { return x + x; }").build();
    let program = userland().program("program", Dynamic).source(fixture_path!("opened.c"));
    let Ended { output, .. } = Linux::PLAIN.run(&program.build(), &[], &[library]);
    assert!(output.contains("opened.so: ") && output.contains("calling convention"), "{output}");
}

#[test]
#[ignore = "`cargo xtask test i386` and `riscv64` run it"]
fn on_i386_and_on_riscv64_the_hosted_loader_is_a_compile_error() {
    let refusal = "the hosted loader and the glibc interpreter support only x86-64 and aarch64";
    let messages = rust::hosted_loader().stderr;
    let first = messages.lines().find(|line| line.starts_with("error"));
    assert!(first.is_some_and(|line| line.contains(refusal)), "{messages}");
}

//! The cases in which a file asks something of the system: a kind of stack, a processor, a folder.

use std::fs;
use std::os::unix::fs::symlink;

use xtask::paths::Scratch;
use xtask::{Fixture, fixture_path};

use super::case::Case;
use super::cases::plugin;
use super::{Glibc, answer, folder, program};

const EXECUTABLE_STACK: &str = "-Wl,-z,execstack";
const CANNOT_ENABLE: &str = "cannot enable executable stack as shared object requires";

/// `PT_GNU_STACK`, of the program, of a dependency and of a library that is opened later.
pub fn stacks_are_executable_only_on_request(glibc: &Glibc) {
    let (plain, demanding) = (program("stacks.c"), plugin().link_arg(EXECUTABLE_STACK));
    let stacks = |case: Case, permissions| case.compare(glibc).matches(permissions).count();
    assert_eq!(stacks(Case::new(plain.clone()).opening(plugin()), "rw-p"), 5);
    assert_eq!(stacks(Case::new(plain.clone().link_arg(EXECUTABLE_STACK)), "rwxp"), 5);
    assert_eq!(stacks(Case::new(plain.clone().needs(demanding.build())), "rwxp"), 5);

    let is_allowed = glibc.release() < 41;
    let later = Case::new(plain).opening(demanding.clone());
    assert_eq!(stacks(later, "rwxp"), if is_allowed { 3 } else { 0 });
    let refusal = format!("errno 22: {CANNOT_ENABLE}: Invalid argument\n");
    let verdict = Case::new(program("opens.c")).opening(demanding).compare(glibc);
    assert_eq!(verdict, if is_allowed { "opened\n" } else { &refusal });
}

/// `glibc.rtld.execstack`, which releases before 2.41 ignore.
pub fn tunable_rules_executable_stacks(glibc: &Glibc) {
    let (plain, demanding) = (program("stacks.c"), plugin().link_arg(EXECUTABLE_STACK));
    let with = |program, value: u8| {
        Case::new(program).with("GLIBC_TUNABLES", format!("glibc.rtld.execstack={value}"))
    };
    let has_tunable = glibc.release() >= 41;
    let forced = with(plain.clone(), 2).opening(demanding.clone()).compare(glibc);
    assert!(forced.contains("opened") && forced.contains("rw-p") != has_tunable, "{forced}");

    let needing = with(plain.clone().needs(demanding.build()), 0);
    if has_tunable {
        needing.refused_by_all(glibc, CANNOT_ENABLE);
        with(plain.link_arg(EXECUTABLE_STACK), 0).refused_by_all(glibc, "executable stack");
    } else {
        assert!(!needing.compare(glibc).contains("rw-p"));
    }
}

/// A program that finds libraries through `$LIB` and `$PLATFORM`: in its own search path, in
/// `LD_PRELOAD` and in the argument of `dlopen`. It prints where each was.
pub fn using_tokens() -> Case {
    let libraries = ["answer", "other", "preloaded"].map(|name| (name, answer(name, 1).build()));
    let tree = folder(&libraries[0].1).join("tree");
    for lib in ["lib", "lib64", "lib/x86_64-linux-gnu"] {
        for platform in ["x86_64", "haswell", "xeon_phi"] {
            let place = tree.join(lib).join(platform);
            fs::create_dir_all(&place).expect("it is writable");
            for (name, file) in &libraries {
                let _ = symlink(file, place.join(format!("lib{name}.so")));
            }
        }
    }
    let program = program("tokens.c").link_arg("-L").link_arg(folder(&libraries[0].1));
    let program = program.link_args(["-lanswer", "-Xlinker", "-rpath", "-Xlinker"]);
    let case = Case::new(program.link_arg(tree.join("$LIB/$PLATFORM")));
    Case { arguments: vec![tree.join("${LIB}/${PLATFORM}/libother.so")], ..case }
        .with("LD_PRELOAD", tree.join("$LIB/$PLATFORM/libpreloaded.so"))
}

/// `$LIB` is `lib64` in Red Hat's builds.
pub fn tokens_in_paths_have_this_glibcs_values(glibc: &Glibc) {
    let is_red_hats = glibc.folder.as_ref().is_some_and(|folder| folder.ends_with("lib64"));
    let output = using_tokens().compare(glibc);
    assert_eq!(output.lines().count(), 3);
    assert!(!is_red_hats || output.matches("/tree/lib64/").count() == 3, "{output}");
}

/// `glibc.cpu.hwcaps`, and the `glibc-hwcaps` subdirectories.
pub fn tunable_rules_out_folders_for_higher_levels(glibc: &Glibc) {
    let scratch = Scratch::new("levels");
    scratch.copy(answer("answer", 1).build(), "libanswer.so");
    for level in 2..=4 {
        let name = format!("glibc-hwcaps/x86-64-v{level}/libanswer.so");
        scratch.copy(answer("answer", level).build(), name);
    }
    let text = "#include <stdio.h>
        int answer(void);
        int main(void) { printf(\"%d\", answer()); }";
    let program =
        generated("level", text).link_arg("-L").link_arg(folder(&answer("answer", 1).build()));
    let program = program.link_arg("-lanswer");
    let case = Case { library_path: vec![scratch.to_path_buf()], ..Case::new(program) };
    let features = [("-ERMS", "4"), ("-AVX512VL", "3"), ("-ERMS,-AVX2", "2"), ("-SSSE3", "1")];
    // Without these AVX cannot be used, but 2.39 takes no notice. We choose the safe level there too.
    let saving = (glibc.release() != 39).then_some(("-XSAVE,-XSAVEC", "2"));
    for (changes, highest) in features.into_iter().chain(saving) {
        let level = case.clone().with("GLIBC_TUNABLES", format!("glibc.cpu.hwcaps={changes}"));
        assert!(("1"..=highest).contains(&&*level.compare(glibc)));
    }
}

/// A program made from `text`, which names its loader like any other.
fn generated(name: &str, text: &str) -> Fixture {
    Fixture::program(name).generated("main.c", text).source(fixture_path!("witness.c"))
}

/// Adds a `GNU_PROPERTY_X86_ISA_1_NEEDED` note with a bit for each of the `levels`.
pub fn needing_levels(fixture: Fixture, levels: u32) -> Fixture {
    let text = format!(
        ".section .note.GNU-stack, \"\", @progbits
        .section .note.gnu.property, \"a\"
        .balign 8
        .long 4, 16, 5
        .asciz \"GNU\"
        .long 0xc0008002, 4, {levels}, 0\n"
    );
    fixture.generated("levels.s", &text)
}

/// No processor has a fifth level. The library's resolver would crash if it ran.
pub fn higher_processor_level_is_refused(glibc: &Glibc) {
    const WORDS: &str = "CPU ISA level is lower than required";
    let trap = "static void *choose(void) { __builtin_trap(); }
        static void chosen(void) __attribute__((ifunc(\"choose\")));
        void *pointer = chosen;";
    let too_high = needing_levels(Fixture::library("libhigh.so").generated("trap.c", trap), 0x10);
    let arguments = vec![too_high.build(), needing_levels(plugin(), 0b11).build()];
    let output = Case { arguments, ..Case::new(program("opens.c")) }.compare(glibc);
    assert_eq!(output, format!("errno 0: {WORDS}\nopened\n"));

    let needing = program("opens.c").needs(needing_levels(plugin(), 0x10).build());
    Case::new(needing).refused_by_all(glibc, WORDS);
    Case::new(needing_levels(program("opens.c"), 0x10)).refused_by_all(glibc, WORDS);
}

/// Even a program that is marked as fit for one has none unless a tunable asks, from 2.39.
pub fn shadow_stack_is_off_and_refused_on_request(glibc: &Glibc) {
    let text = "#include <immintrin.h>
        #include <stdio.h>
        int main(void) { printf(\"%d\", _get_ssp() != 0); }";
    let marked = ["-fcf-protection", "-mshstk", "-Wl,-z,shstk"];
    let case = Case::new(generated("shadow", text).flags(marked));
    assert_eq!(case.compare(glibc), "0");
    let asking = case.with("GLIBC_TUNABLES", "glibc.cpu.hwcaps=SHSTK");
    if glibc.release() >= 39 {
        asking.refused_by_ours(glibc, "cannot enable the shadow stack");
    } else {
        assert_eq!(asking.compare(glibc), "0");
    }
}

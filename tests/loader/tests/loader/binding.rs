//! Which definition a reference gets.

use std::path::PathBuf;

use crate::support::{Script, Whose, library, node, quiet};
use xtask::{Fixture, fixture_path};

#[test]
fn only_global_libraries_interpose() {
    let (a, b) = (quiet("a").build(), quiet("b").build());
    let script = |flags| {
        Script::new(
            &[&a, &b],
            &format!("open a @a {flags}; open b @b; call b bound; call b by_default; default who"),
        )
    };
    script("").both_print("b, b, undefined");
    script("global").both_print("a, a, a");
}

#[test]
fn noload_promotes_a_library_and_loads_none() {
    let a = quiet("a").build();
    let commands = "try a @a noload; error; mapped @a; open a @a; program p; call p who; open b @a noload,global; same a b; call p who";
    Script::new(&[&a], commands).both_print("refused, no error, unmapped, undefined, same, a");
}

#[test]
fn deepbind_symbolic_and_protected_keep_their_own() {
    let a = quiet("a").build();
    let cases = [
        (quiet("b"), "deepbind"),
        (quiet("b").link_arg("-Wl,-Bsymbolic"), ""),
        (quiet("b").flag("-DPROTECTED"), ""),
    ];
    for (b, flags) in cases {
        Script::new(
            &[&a, &b.build()],
            &format!("open a @a global; open b @b {flags}; call b bound"),
        )
        .both_print("b");
    }
}

#[test]
fn a_group_is_searched_breadth_first_and_next_goes_on_from_the_caller() {
    let (c, d) = (quiet("e").build(), quiet("d").build());
    let b = quiet("b").needs(&d).build();
    let a = quiet("a").needs(&b).needs(&c).build();
    let commands =
        "open a @a; open b @b; open c @e; open d @d; call d bound; call a only_d; call b only_e
                    call a by_next; call b by_next; call c by_next; call d by_next";
    Script::new(&[&a, &b, &c, &d], commands).both_print("a, d, undefined, b, e, d, undefined");
}

#[test]
fn the_hosts_symbols_and_only_its_global_libraries_are_visible() {
    let (a, b) = (quiet("a").build(), quiet("b").flag("-DCALLS=from_host").build());
    let script = |commands: &str| {
        Script::new(
            &[&a, &b],
            &format!("{commands}; open b @b; call b call_b; call b bound; default only_a"),
        )
    };
    script("system-open a @a").both_print("host, b, undefined");
    script("system-open a @a global").both_print("host, a, a");
    script("system-open a @a; open b @b; close b; system-open a @a noload,global")
        .both_print("host, a, a");
}

#[test]
fn a_handle_of_the_systems_can_be_searched_and_closed() {
    let a = node("a").build();
    Script::new(&[&a], "system-open a @a; call a who; call a missing; close a; say end")
        .both_print("+a, a, undefined, -a, end");
}

#[test]
fn a_weak_import_may_be_missing() {
    let (a, b) = (quiet("a").build(), quiet("b").flags(["-DCALLS=only_a", "-DWEAK"]).build());
    let commands = "open b @b; call b call_b; close b; open a @a global; open b @b; call b call_b";
    Script::new(&[&a, &b], commands).both_print("absent, a");
}

fn needs_only_a() -> PathBuf {
    quiet("b").flag("-DCALLS=only_a").link_arg("-Wl,-z,lazy").build()
}

#[test]
fn lazy_function_is_retried_at_its_first_call_and_keeps_its_definer() {
    let (a, b) = (node("a").build(), needs_only_a());
    let commands = "try b @b; open b @b lazy; open a @a global; call b call_b; close a; call b call_b; close b; say end";
    Script::new(&[&a, &b], commands).both_print("refused, +a, a, a, -a, end");
}

#[test]
fn lazy_function_may_come_from_a_later_dependent() {
    let b = needs_only_a();
    let a = quiet("a").needs(&b).build();
    Script::new(&[&a, &b], "open b @b lazy; open a @a; call b call_b").both_print("a");
}

#[test]
fn lazy_function_that_stays_undefined_ends_the_process_by_name() {
    let outcome = Script::new(&[&needs_only_a()], "open b @b lazy; call b call_b")
        .run(Whose::Underpin)
        .outcome();
    assert_eq!(outcome.status.code(), Some(127));
    assert!(outcome.stderr.ends_with("libb.so: undefined symbol: only_a\n"), "{outcome:?}");
}

#[test]
fn a_library_linked_to_bind_now_is_never_lazy() {
    let b = quiet("b").flag("-DCALLS=only_a").link_arg("-Wl,-z,now").build();
    Script::new(&[&b], "try b @b lazy").both_print("refused");
}

#[test]
fn first_call_keeps_every_argument() {
    let caller = library("caller", "arguments.c").link_arg("-Wl,-z,lazy").build();
    let callee = library("callee", "arguments.c").flag("-DCALLEE").build();
    let script =
        Script::new(&[&caller, &callee], "open a @caller lazy; open b @callee global; call a run");
    script.both_print("123456 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9");
}

fn versioned(flags: &[&str], map: &str) -> PathBuf {
    library("v", "versioned.c")
        .flags(flags)
        .link_arg(format!("-Wl,--version-script={}", fixture_path!(map).display()))
        .build()
}

#[test]
fn each_client_gets_the_version_it_was_linked_with() {
    let (old, new) = (versioned(&["-DOLD"], "versions-old.map"), versioned(&[], "versions.map"));
    let unversioned = library("v", "node.c").flags(["-DNAME=v", "-DQUIET"]).build();
    let client = |name, against: &PathBuf| library(name, "client.c").link_arg(against).build();
    let clients = [client("x", &unversioned), client("y", &old), client("z", &new)];
    let commands = "open v @v; open x @x; open y @y; open z @z; call x ask; call y ask; call z ask
                    call v who; call v who V1; call v who V2; call v who V3";
    let script = Script::new(&[&new, &clients[0], &clients[1], &clients[2]], commands);
    script.both_print("first, first, second, second, first, second, undefined");

    let script = Script::new(&[&old, &clients[2]], "open v @v; try z @z; error");
    let expected = format!(
        "refused, {}: version `V2' not found (required by {})",
        old.display(),
        clients[2].display()
    );
    assert_eq!(script.transcript(Whose::Underpin), expected);
    assert!(script.transcript(Whose::Glibc).starts_with("refused"));
}

#[test]
fn indirect_functions_are_resolved_once_their_library_is_relocated() {
    let indirect = library("i", "indirect.c").build();
    let client = library("e", "client.c").needs(&indirect).build();
    let commands =
        "open c @e lazy; call c ask; call c who; call c through_local; call c through_pointer";
    let expected = "fancy, fancy, fancy, fancy";
    assert_eq!(Script::new(&[&client], commands).transcript(Whose::Underpin), expected);
}

#[test]
fn a_unique_symbol_has_one_definition_even_among_local_libraries() {
    let (a, b) = (library("a", "unique.cpp").build(), library("b", "unique.cpp").build());
    let commands = "open a @a; open b @b; call a bump; call b bump; close a; call b bump";
    Script::new(&[&a, &b], commands).both_print("1, 2, 3");
    // glibc never unloads such a library.
    let script =
        Script::new(&[&a, &b], &format!("{commands}; close b; mapped @a; open b @b; call b bump"));
    assert_eq!(script.transcript(Whose::Underpin), "1, 2, 3, unmapped, 1");
    assert_eq!(script.transcript(Whose::Glibc), "1, 2, 3, mapped, 4");
    #[cfg(target_arch = "x86_64")]
    assert_eq!(script.transcript(Whose::Interpreter), "1, 2, 3, mapped, 4");
}

#[test]
fn every_layout_is_mapped_and_protected() {
    let mut layouts = vec![
        &["-Wl,-z,now"][..],
        &["-Wl,--hash-style=sysv"],
        &["-Wl,-z,noseparate-code"],
        &["-Wl,-z,max-page-size=0x200000"],
        &["-Wl,-Ttext-segment=0x10000000"],
        &["-DALIGN=0x100000"],
        &["-DNO_RELRO", "-Wl,-z,norelro"],
    ];
    // The linker's support for other architectures is more recent.
    if cfg!(target_arch = "x86_64") {
        layouts.push(&["-Wl,-z,pack-relative-relocs"]);
    }
    for flags in layouts {
        let path = library("l", "layout.c").flags(flags).build();
        Script::new(&[&path], "open l @l; call l check").both_print("ok");
    }
}

#[test]
fn text_relocations_are_applied() {
    let path = library("t", "text_relocation.c").link_arg("-Wl,-z,notext").build();
    Script::new(&[&path], "open t @t; call t who").both_print("patched");
}

/// Enough libraries and references that the loader builds its index, with names that collide in it.
#[test]
fn a_large_load_binds_as_a_small_one_does() {
    const LIBRARIES: usize = 40;
    let part = |number: usize| {
        let mut source = String::new();
        for symbol in 0..8 {
            // "Ab" and "BA" have the same hash. Each name is defined by two libraries.
            for name in [
                format!("s{symbol}_{}_Ab", number / 2),
                format!("s{symbol}_{}_BA", number.div_ceil(2)),
            ] {
                source += &format!(
                    ".data\n.globl {name}\n.type {name}, %object\n{name}: .8byte {number}\n"
                );
            }
        }
        source += &format!(".globl table{number}\ntable{number}:\n");
        for target in 0..LIBRARIES / 2 {
            (0..8).for_each(|symbol| {
                source += &format!(".8byte s{symbol}_{target}_Ab, s{symbol}_{target}_BA\n")
            });
        }
        let style = if number % 7 == 3 { "sysv" } else { "gnu" };
        let fixture = Fixture::library(&format!("libpart{number}.so")).generated("part.s", &source);
        fixture
            .link_args(["-nostdlib", "-Wl,-z,noexecstack", &format!("-Wl,--hash-style={style}")])
            .build()
    };
    let top = (0..LIBRARIES)
        .fold(library("top", "counter.c"), |top, number| top.needs(part(number)))
        .build();
    // SAFETY: the libraries hold only data, and each table is as generated above.
    unsafe {
        let top = underpin_rtld::Library::new(top).unwrap();
        for number in 0..LIBRARIES {
            let table = &**top
                .get::<*const [[[&usize; 2]; 8]; LIBRARIES / 2]>(format!("table{number}"))
                .unwrap();
            for (target, row) in table.iter().enumerate() {
                assert_eq!(*row, [[&(2 * target), &(2 * target).saturating_sub(1)]; 8]);
            }
        }
    }
}

#[test]
fn a_library_that_the_host_made_global_wins_in_look_ups_as_in_relocations() {
    let (a, b) = (quiet("a").build(), quiet("b").build());
    let commands = "system-open a @a global; open b @b; call b bound; call b by_default";
    Script::new(&[&a, &b], commands).both_print("a, a");
}

/// So many references that the loader sums the start-up objects up in one filter.
#[test]
fn large_library_yields_exactly_the_symbols_that_others_define() {
    const COUNT: usize = 3000;
    let defining = |name: &str, letter: char, step: usize| {
        let define = |number| format!("const char s{number}[] = \"{letter}\";\n");
        let source: String = (0..COUNT).step_by(step).map(define).collect();
        Fixture::library(&format!("lib{name}.so")).generated("definitions.c", &source)
    };
    let list = |each: fn(usize) -> String| (0..COUNT).map(each).collect::<String>();
    let user = format!(
        "{}static const char *const all[] = {{{}}};\n\
         const char *owners(void) {{\n\
           static char letters[{COUNT} + 1];\n\
           for (int i = 0; i < {COUNT}; i++) letters[i] = *all[i];\n\
           return letters;\n\
         }}\n\
         const char *only_here(void) {{ return \"found\"; }}\n",
        list(|number| format!("extern const char s{number}[];\n")),
        list(|number| format!("s{number},")),
    );
    let (global, large) = (defining("global", 'g', 7), defining("large", '.', 1));
    let (global, large) = (global.build(), large.generated("user.c", &user).build());
    let owner = |number: usize| match (number % 11, number % 7) {
        (0, _) => 's',
        (_, 0) => 'g',
        _ => '.',
    };
    let expected: String = (0..COUNT).map(owner).collect();
    for style in ["gnu", "sysv"] {
        let startup = defining("startup", 's', 11).link_arg(format!("-Wl,--hash-style={style}"));
        let commands = "open g @global global; open l @large global; call l owners; \
                        default only_here; default nowhere";
        Script::new(&[&global, &large], commands)
            .link_arg("-Wl,--no-as-needed")
            .link_arg(startup.build().to_str().unwrap())
            .both_print(&format!("{expected}, found, undefined"));
    }
}

#[test]
fn the_host_may_make_global_a_library_that_glibc_has_just_loaded_for_us() {
    let b = quiet("b").flags(["-DCALLS=fegetround", "-fno-builtin"]).build();
    let commands = "try m libm.so.6; system-open s libm.so.6 global; try b @b";
    Script::new(&[&b], commands).both_print("opened, opened");
}

#[test]
fn the_hosts_unique_symbol_stays_the_only_one_even_if_it_comes_later_in_the_scope() {
    let (a, b) = (library("a", "unique.cpp").build(), library("b", "unique.cpp"));
    let (alone, dependent) = (b.clone().build(), b.needs(&a).build());
    for (b, of_host, of_ours) in [(dependent, "", ""), (alone, "global", "deepbind")] {
        let commands =
            format!("system-open a @a {of_host}; open b @b {of_ours}; call a bump; call b bump");
        Script::new(&[&a, &b], &commands).both_print("1, 2");
    }
}

#[test]
fn a_global_library_of_the_hosts_is_seen_even_if_no_symbol_of_it_has_a_type() {
    let untyped = Fixture::library("libuntyped.so")
        .generated("untyped.s", ".globl untyped\nuntyped: ret\n")
        .link_args(["-nostdlib", "-Wl,-z,noexecstack"]);
    let b = quiet("b").flag("-DCALLS=untyped").build();
    Script::new(&[&untyped.build(), &b], "system-open u @untyped global; try b @b")
        .both_print("opened");
}

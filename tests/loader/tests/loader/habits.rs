//! What no ABI promises, but programs have come to expect of glibc's loader.

use std::path::Path;

use crate::support::{Script, Whose, host, library, node, quiet};
use xtask::Run;
use xtask::paths::Scratch;

fn filter(option: &str, filtee: &Path) -> std::path::PathBuf {
    node("f").link_arg(format!("-Wl,--{option}={}", filtee.display())).build()
}

#[test]
fn a_filtee_is_searched_before_its_filter() {
    let real = node("r").build();
    for option in ["filter", "auxiliary"] {
        let filter = filter(option, &real);
        let user = library("u", "counter.c").needs(&filter).build();
        let script = |commands| Script::new(&[&filter, &real, &user], commands);
        script("open f @f; call f who; call f only_f; close f; mapped @r")
            .both_print("+r, +f, r, f, -f, -r, unmapped");
        script("open u @u; call u who").both_print("+r, +f, r, -f, -r");
        script("open f @f global; default who").both_print("+r, +f, r, -f, -r");
        let at_start = script("default who").env("LD_PRELOAD", &filter);
        for &whose in Whose::ALL.iter().filter(|_| cfg!(target_arch = "x86_64")) {
            assert!(at_start.transcript(whose).contains(", r, "), "{whose:?}");
        }
    }
}

#[test]
fn only_an_auxiliary_filter_can_do_without_its_filtee() {
    let absent = Path::new("libabsent.so");
    Script::new(&[&filter("filter", absent)], "try f @f").both_print("refused");
    Script::new(&[&filter("auxiliary", absent)], "open f @f; call f who").both_print("+f, f, -f");
}

#[test]
fn ld_bind_now_makes_a_lazy_open_strict() {
    let a = quiet("a").flag("-DCALLS=missing").build();
    Script::new(&[&a], "try a @a lazy").env("LD_BIND_NOW", "1").both_print("refused");
}

#[test]
fn lazy_binding_runs_a_resolver_at_the_first_call() {
    let user = |flag| {
        let definer = library("d", "late_resolver.c").flag(flag).build();
        quiet("a").flag("-DCALLS=when").needs(definer).build()
    };
    Script::new(&[&user("-DPLAIN")], "open a @a; call a call_a").both_print("early");
    for flag in ["-DPLAIN", "-DNESTED"] {
        Script::new(&[&user(flag)], "open a @a lazy; call a call_a").both_print("late");
    }
}

#[test]
fn dlerror_starts_with_glibcs_words_and_sets_errno_as_it_does() {
    let folder = Scratch::new("words");
    let names = [
        folder.write("short.so", "INPUT(libm.so.6)"),
        folder.write("long.so", "INPUT(libm.so.6)\n".repeat(8)),
        folder.join("absent.so"),
        folder.to_path_buf(),
        "libabsent.so".into(),
        quiet("a").flag("-DCALLS=missing").build(),
        quiet("a").link_arg("-Wl,-z,nodlopen").build(),
        host("c_host.c", Whose::Glibc).flags(["-fpie", "-pie"]).build(),
        host("c_host.c", Whose::Glibc).flag("-no-pie").build(),
    ];
    for name in names {
        let script =
            Script::new(&[], &format!("try a {0}; errno; try a {0}; error", name.display()));
        let glibcs = script.transcript(Whose::Glibc);
        for &whose in &Whose::ALL[1..] {
            let ours = script.transcript(whose);
            assert!(ours.starts_with(&glibcs), "{ours}\n{glibcs}");
        }
    }
    for &whose in Whose::ALL {
        let text = Script::new(&[], "try a libm.so.6 unknown; error").transcript(whose);
        assert!(text.contains("invalid mode"), "{text}");
    }
}

#[test]
fn dynamic_tables_hold_addresses() {
    for &whose in Whose::ALL {
        let run = Run::new(host("dynamic_tables.c", whose).build()).arg(quiet("a").build());
        assert_eq!(run.stdout(), "done\n", "{whose:?}");
    }
}

/// The emulator has no seccomp.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_sandbox_that_lets_glibc_open_a_library_lets_us() {
    // The second has enough RELRO for large pages.
    for pointers in ["8192", "300000"] {
        let tables = library("tables", "confined.c").flag(format!("-DPOINTERS={pointers}")).build();
        for &whose in Whose::ALL {
            let run = Run::new(host("confined.c", whose).build()).arg(&tables).arg(pointers);
            assert_eq!(run.stdout(), "done\n", "{whose:?}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_profiler_finds_variables_through_the_table_in_the_control_block() {
    let with_variable = |name| library(name, "profiled.c").flag(format!("-DNAME={name}")).build();
    let (folder, opened) = (Scratch::new("profiled"), with_variable("opened"));
    let copies: Vec<_> =
        (0..9).map(|number| folder.copy(&opened, format!("{number}.so"))).collect();
    for whose in [Whose::Glibc, Whose::Interpreter] {
        let program = host("profiled.c", whose).needs(with_variable("linked")).build();
        assert_eq!(Run::new(program).args(&copies).stdout(), "done\n", "{whose:?}");
    }
}

/// Linkers seldom write one, so this does.
#[test]
fn an_addend_counts_in_the_got_where_the_psabi_says_so() {
    const DT_RELA: i64 = 7;
    let mut bytes = xtask::paths::read(library("pair", "pair.c").build());
    let dynamic = underpin_elf::Elf::parse(&bytes).unwrap().dynamic().unwrap().unwrap();
    let symbols = dynamic.symbols().unwrap();
    let is_pair = |index| symbols.name(&symbols.get(index).unwrap()) == Ok(c"pair");
    let position = dynamic.relocations().unwrap().position(|it| is_pair(it.symbol)).unwrap();
    let (_, table) = dynamic.entries().find(|entry| entry.0 == DT_RELA).unwrap();
    bytes[table as usize + 24 * position + 16] = 8;
    let folder = Scratch::new("addend");
    Script::new(&[&folder.write("libpair.so", bytes)], "open p @pair; call p start_of_pair")
        .both_print(if cfg!(target_arch = "aarch64") { "second" } else { "first" });
}

#[test]
fn a_program_cannot_open_its_own_file() {
    for &whose in Whose::ALL {
        let program = host("script.c", whose).build();
        let run = Run::new(&program).stdin(format!("try\ta\t{}\n", program.display()));
        assert_eq!(run.stdout(), "refused\n", "{whose:?}");
    }
}

#[test]
fn a_failure_at_a_first_call_has_glibcs_words() {
    let a = quiet("a").flag("-DCALLS=missing").build();
    for &whose in Whose::ALL {
        let outcome = Script::new(&[&a], "open a @a lazy; call a call_a").run(whose).outcome();
        let words =
            format!("host: symbol lookup error: {}: undefined symbol: missing\n", a.display());
        assert!(
            outcome.status.code() == Some(127) && outcome.stderr.ends_with(&words),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_search_passes_over_a_big_endian_file() {
    let (folder, a) = (Scratch::new("big-endian"), quiet("a").build());
    let mut bytes = xtask::paths::read(&a);
    bytes[5] = 2;
    bytes[18..20].reverse();
    folder.write("liba.so", bytes);
    let path = format!("{}:{}", folder.display(), a.parent().unwrap().display());
    Script::new(&[], "open a liba.so; call a who").env("LD_LIBRARY_PATH", path).both_print("a");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_host_searches_the_path_that_its_loader_was_given() {
    let (a, program) = (quiet("a").build(), host("script.c", Whose::Underpin).build());
    for loader in [Path::new("/lib64/ld-linux-x86-64.so.2"), xtask::dist::interpreter()] {
        let run =
            Run::new(loader).args(["--preload", "", "--library-path"]).arg(a.parent().unwrap());
        let run = run.arg(&program).args(["--library-path", "/"]).env("LD_LIBRARY_PATH", "/");
        assert_eq!(run.stdin("open\ta\tliba.so\ncall\ta\twho\n").stdout(), "a\n", "{loader:?}");
    }
}

#[test]
fn a_library_gets_the_executable_stacks_that_it_asks_for() {
    let nested = library("nested", "trampoline.c").link_arg("-Wl,-z,execstack").build();
    Script::new(&[&nested], "open n @nested; call n on_both_stacks").both_print("ran");
}

#[cfg(target_arch = "aarch64")]
fn with_arm_marks(flag: &str) -> std::path::PathBuf {
    library("arm", "arm_marks.S").flags([flag, "-nostdlib"]).build()
}

#[test]
#[cfg(target_arch = "aarch64")]
fn branch_targets_are_enforced_in_a_library_that_marks_them() {
    const SIGILL: i32 = 4;
    let marked = with_arm_marks("-DPLAIN");
    Script::new(&[&marked], "open a @arm lazy; call a marked").both_print("ran");
    for &whose in Whose::ALL {
        let run = Script::new(&[&marked], "open a @arm lazy; call a unmarked").run(whose);
        assert_eq!(run.outcome().signal(), Some(SIGILL), "{whose:?}");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_function_with_a_variant_convention_is_never_bound_lazily() {
    Script::new(&[&with_arm_marks("-DVARIANT")], "try a @arm lazy").both_print("refused");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_narrow_size_and_a_wide_distance_are_filled_in() {
    let array = library("array", "measures.c").flag("-DDEFINES").build();
    let script = |flag| {
        let user = library("user", "measures.c").flags(["-O0", flag]).needs(&array).build();
        Script::new(&[&user], "open u @user; call u check")
    };
    script("-DSIZE").both_print("right");
    // glibc refuses this one.
    assert_eq!(script("-DDISTANCE").transcript(Whose::Underpin), "right");
}

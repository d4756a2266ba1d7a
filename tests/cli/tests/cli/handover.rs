//! `underpin run` runs the real program, follows its children, and never stops one from working.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{MODES, assert_told, newer_libgcc, on_underpin, underpin, whose_runtime};
use xtask::paths::Scratch;
use xtask::{Fixture, Run, dist, fixture_path};

const GLIBC_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

fn library(name: &str, source: &str) -> Fixture {
    Fixture::library(name).generated("library.c", source)
}

fn whose(name: &str) -> Fixture {
    Fixture::program(name).source(fixture_path!("whose_runtime.cc"))
}

/// A shell that starts `program` as a child, not in its own place.
fn as_child(run: Run, program: &Path) -> Run {
    run.args(["sh", "-c", "\"$0\" && :"]).arg(program)
}

#[test]
fn program_sees_its_own_file_origin_and_processor_even_behind_a_link() {
    let scratch = Scratch::new("identity");
    let beside = library("libbeside.so", "int beside(void) { return 7; }");
    let beside =
        scratch.copy(beside.link_arg("-Wl,-soname,libbeside.so").build(), "app/libbeside.so");
    symlink("app/program", scratch.join("link")).unwrap();
    for flag in ["-pie", "-no-pie"] {
        let program = Fixture::program("program").source(fixture_path!("own_identity.c"));
        let program = program.link_arg(&beside).link_args([flag, "-Wl,-rpath,$ORIGIN"]);
        scratch.copy(program.build(), "app/program");
        let tunable = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SSE4_2";
        let start = |run: Run| run.args([tunable, "./link", "again"]).dir(&*scratch).outcome();
        let expected = start(Run::host("/usr/bin/env"));
        assert_eq!(expected.stdout.matches("page 4096").count(), 2, "{expected:?}");
        for mode in MODES {
            assert_eq!(start(underpin(mode)), expected, "{flag} {mode:?}");
        }
    }
}

#[test]
fn children_stay_on_underpin_unless_that_is_turned_off() {
    let program = whose_runtime();
    for mode in MODES {
        let outcome = as_child(underpin(mode), &program).outcome();
        assert_eq!((outcome.stdout, outcome.stderr), (on_underpin(mode), String::new()));
        let alone = || underpin(mode).arg("--no-children");
        assert_eq!(alone().arg(&program).stdout(), on_underpin(mode));
        assert_eq!(as_child(alone(), &program).stdout(), Run::new(&program).stdout());
    }
}

#[test]
fn inner_run_has_its_own_options_and_adds_nothing_twice() {
    for (outer, inner) in [(MODES[0], MODES[1]), (MODES[1], MODES[0])] {
        let nested = || underpin(outer).arg(dist::cli()).args(inner);
        assert_eq!(as_child(nested(), &whose_runtime()).stdout(), on_underpin(inner));
        let auditors = |run: Run| run.args(["printenv", "LD_AUDIT"]).stdout();
        assert_eq!(auditors(nested()), auditors(underpin(outer)));
        assert_eq!(auditors(nested().arg("--no-children")), auditors(underpin(outer)));
    }
}

#[test]
fn library_constructors_see_the_users_environment_and_preloads() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) static void early(void) { setenv("EARLY", "1", 1); }"#;
    let early = library("libearly.so", source).build();
    let start = |run: Run| {
        let run = run.arg(format!("LD_PRELOAD={}", early.display()));
        run.args(["GLIBC_TUNABLES=glibc.malloc.perturb=1:glibc.malloc.check=0", "printenv"])
            .stdout()
    };
    let expected = start(Run::host("/usr/bin/env"));
    assert!(expected.contains("EARLY=1\n"));
    for mode in MODES {
        assert_eq!(start(underpin(mode).arg("--no-children")), expected, "{mode:?}");
    }
}

/// With any auditor, glibc sizes static TLS before it has seen the libraries.
#[test]
fn library_with_much_static_tls_still_loads() {
    let source = "__thread char big[1 << 16]; char *get(void) { return big; }";
    let big = library("libbig.so", source).flag("-ftls-model=initial-exec").build();
    let program = whose("big").needs(big).build();
    for mode in MODES {
        assert_eq!(underpin(mode).arg(&program).stdout(), on_underpin(mode));
        let outcome = underpin(mode).arg(GLIBC_LOADER).arg(&program).outcome();
        assert!(outcome.stdout.starts_with("caught\n"), "{outcome:?}");
        assert_told(&outcome, "runs as it is: it is a loader");
    }
}

#[test]
fn children_of_a_loader_that_was_run_as_a_command_are_served() {
    let run = underpin(MODES[0]).args([GLIBC_LOADER, "/usr/bin/env"]).arg(whose_runtime());
    assert_eq!(run.stdout(), on_underpin(MODES[0]));
}

#[test]
fn users_auditor_keeps_working_beside_our_unwinder() {
    let source = r#"#include <unistd.h>
        unsigned la_version(unsigned version) { return version; }
        void la_preinit(void *cookie) { (void)!write(1, "audited\n", 8); }"#;
    let auditor = library("libauditor.so", source).build();
    let setting = format!("LD_AUDIT={}", auditor.display());
    let expected = format!("audited\n{}", on_underpin(MODES[1]));
    let by_flag = whose("audited").link_arg(format!("-Wl,--audit={}", auditor.display())).build();
    for run in
        [underpin(MODES[0]).arg(&setting).arg(whose_runtime()), underpin(MODES[0]).arg(by_flag)]
    {
        let outcome = run.outcome();
        assert_eq!(outcome.stdout, expected);
        assert_told(&outcome, "gets our unwinder alone");
    }
    let restored = underpin(&["run", "--no-children", &setting, "printenv", "LD_AUDIT"]).stdout();
    assert_eq!(restored, format!("audited\n{}\n", auditor.display()));
}

#[test]
fn sanitised_program_runs_and_still_reports() {
    let source =
        "#include <stdlib.h>\nint main(int n, char **v) { return ((char *)malloc(1))[n]; }";
    let faulty = Fixture::program("faulty").generated("faulty.c", source);
    let faulty = faulty.flag("-fsanitize=address").build();
    for mode in MODES {
        let outcome = underpin(mode).arg(&faulty).outcome();
        assert!(outcome.stderr.contains("heap-buffer-overflow"), "{outcome:?}");
    }
    for flag in ["address", "address -static-libasan", "leak", "undefined"] {
        let program = whose("sanitised").flags(format!("-fsanitize={flag}").split(' ')).build();
        for mode in MODES {
            let outcome = as_child(underpin(mode), &program).outcome();
            assert!(outcome.status.success() && outcome.stderr.is_empty(), "{flag}: {outcome:?}");
            assert!(outcome.stdout.starts_with("caught\n"), "{outcome:?}");
        }
    }
}

/// It takes all that lies between its first argument and its last variable for the title.
#[test]
fn program_that_sets_its_title_runs() {
    let program = Fixture::program("title").source(fixture_path!("title.c")).build();
    for mode in MODES {
        assert_eq!(underpin(mode).arg(&program).stdout(), "worker\n");
        assert_eq!(as_child(underpin(mode), &program).stdout(), "worker\n");
    }
}

#[test]
fn sanitiser_that_gcc_linked_in_keeps_glibcs_loader() {
    let program = whose("sanitised").flags(["-fsanitize=address", "-static-libasan"]).build();
    assert_told(&underpin(&["run"]).arg(program).outcome(), "unwinder alone: its sanitiser");
}

#[test]
fn static_program_runs_as_it_is_and_its_children_are_served() {
    for flag in ["-static", "-static-pie"] {
        let program = Fixture::program("static").source(fixture_path!("any_libc.c")).flag(flag);
        let program = program.build();
        for mode in MODES {
            let outcome = underpin(mode).arg(&program).arg(whose_runtime()).outcome();
            assert!(outcome.stdout.ends_with(&on_underpin(mode)), "{outcome:?}");
            assert_told(&outcome, "runs as it is: it is statically linked");
            let alone = underpin(mode).arg("--no-children").arg(&program);
            assert_eq!(alone.stdout(), Run::new(&program).stdout());
        }
    }
}

#[test]
fn program_that_names_our_interpreter_runs_in_both_modes() {
    let interpreter = dist::interpreter().canonicalize().unwrap();
    let program =
        whose("named").link_arg(format!("-Wl,--dynamic-linker={}", interpreter.display()));
    for mode in MODES {
        assert_eq!(underpin(mode).arg(program.build()).stdout(), on_underpin(MODES[0]));
    }
}

/// A program whose own libgcc has a version that ours lacks, which it or a library of it needs.
pub fn needs_newer_helper(through_library: bool) -> PathBuf {
    let libgcc = newer_libgcc();
    let user = "int __future_helper(void); int use(void) { return __future_helper(); }";
    let main = "#include <stdio.h>\nint use(void); int main(void) { puts(\"ok\"); return use(); }";
    let program = Fixture::program("newer").generated("main.c", main).flag("-static-libgcc");
    match through_library {
        true => program.needs(library("libuser.so", user).needs(libgcc).build()).build(),
        false => program.generated("user.c", user).needs(libgcc).build(),
    }
}

#[test]
fn program_that_needs_a_newer_helper_keeps_its_own_libgcc() {
    for program in [false, true].map(needs_newer_helper) {
        for mode in MODES {
            let outcome = underpin(mode).arg(&program).outcome();
            assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(0), "ok\n"), "{outcome:?}");
            assert_told(&outcome, "keeps its own libgcc_s.so.1: it needs GCC_99.0.0");
            let child = as_child(underpin(mode), &program).outcome();
            assert_eq!((&*child.stdout, &*child.stderr), ("ok\n", ""));
        }
    }
}

#[test]
fn missing_library_is_reported_by_glibc_as_usual() {
    let scratch = Scratch::new("missing");
    let absent = scratch.copy(library("libabsent.so", "int absent;").build(), "libabsent.so");
    let program = whose("lacking").needs(&absent).build();
    std::fs::remove_file(absent).unwrap();
    let expected = as_child(Run::host("/usr/bin/env"), &program).outcome();
    assert_eq!(expected.status.code(), Some(127));
    for mode in MODES {
        assert_eq!(as_child(underpin(mode), &program).outcome(), expected);
    }
}

#[test]
fn trace_explains_the_search() {
    let outcome = underpin(&["run", "--trace"]).arg(whose_runtime()).outcome();
    assert!(outcome.stderr.contains("libstdc++.so.6"), "{outcome:?}");
}

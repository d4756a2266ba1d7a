//! What the glue must do for musl.

use std::path::PathBuf;

use xtask::paths::Scratch;
use xtask::{Fixture, Run, fixture_path, tool};

use crate::support::{Loader, MUSL, for_musl, on_both};

fn program(source: &str) -> Fixture {
    for_musl(Fixture::program("program")).flag("-O2").source(fixture_path!(source))
}

fn library() -> Fixture {
    for_musl(Fixture::library("library.so")).source(fixture_path!("library.c"))
}

fn user_of_library() -> Fixture {
    program("lifetime.c").needs(library().build())
}

#[test]
fn constructors_find_the_libc_ready() {
    let output = on_both(&user_of_library().build(), |run| run.env("GIVEN", "this"));
    let expected = "library's constructor sees this\nconstructor of program\n\
                    main sees by the library\nprogram's atexit\nlibrary's atexit\n\
                    program's destructor\nlibrary's destructor\n";
    assert_eq!(output, expected);
}

#[test]
fn closed_library_stays_loaded() {
    // The two then run the destructors of the program and of the library in opposite orders.
    for loader in [Loader::Musl, Loader::Underpin] {
        let outcome =
            loader.outcome(&program("lifetime.c").build(), |run| run.arg(library().build()));
        let ending = "main sees by the library\nlibrary's atexit\nprogram's atexit\n";
        assert!(outcome.status.success() && outcome.stdout.contains(ending), "{outcome:?}");
    }
}

#[test]
fn threads_of_every_kind_get_fresh_storage_and_give_it_back() {
    let (threads, first) = (program("threads.c").build(), library().build());
    let output = on_both(&threads, |run| run.arg(&first));
    assert!(output.contains("the last thread ends the process\n"), "{output}");

    // musl's own loader refuses to open this one.
    let late = library().flag("-ftls-model=initial-exec").build();
    let outcome = Loader::Underpin.outcome(&threads, |run| run.args([&first, &late]));
    assert!(outcome.status.success() && outcome.stdout.contains("the last thread"), "{outcome:?}");
}

#[test]
fn fork_meets_threads_that_start_and_end() {
    let outcome =
        Loader::Underpin.outcome(&program("fork.c").build(), |run| run.arg(library().build()));
    assert_eq!(outcome.stdout, "every child worked\n", "{outcome:?}");
}

#[test]
fn musl_hears_of_the_programs_stack_size_and_allocator() {
    for (flags, expected) in [
        (["-fno-pie", "-no-pie"], "stacks of 128 KiB, aligned_alloc works\n"),
        (
            ["-DOWN_MALLOC", "-Wl,-z,stack-size=1048576"],
            "stacks of 1024 KiB, aligned_alloc is off\n",
        ),
    ] {
        let program = program("settings.c").flag("-fno-builtin").flags(flags).build();
        assert_eq!(on_both(&program, |run| run), expected);
    }
}

#[test]
fn examples_compiler_makes_a_program_that_finds_its_own_folder() {
    let scratch = Scratch::new("origin");
    scratch.copy(library().build(), "real/library.so");
    let cc = Run::host(MUSL.join("bin/cc")).arg(fixture_path!("lifetime.c")).dir(&*scratch);
    cc.args(["-o", "real/program", "-Lreal", "-Wl,--no-as-needed,-l:library.so,-rpath,$ORIGIN"])
        .stdout();
    std::os::unix::fs::symlink("real/program", scratch.join("link")).unwrap();
    let output = Loader::Underpin.outcome(&scratch.join("link"), |run| run).stdout;
    assert!(output.contains("main sees by the library\n"), "{output}");

    std::fs::remove_file(scratch.join("real/library.so")).unwrap();
    let outcome = Run::new(scratch.join("link")).outcome();
    assert_eq!(outcome.status.code(), Some(127));
    assert!(outcome.stderr.contains("library.so: not found; tried"), "{outcome:?}");
}

fn debians_musl() -> PathBuf {
    tool::unpacked(&["musl"]).join("lib/x86_64-linux-musl")
}

#[test]
fn unmodified_musl_is_refused_with_a_message() {
    for folder in [debians_musl(), MUSL.join("stock/lib")] {
        let outcome = Run::new(user_of_library().build()).env("LD_LIBRARY_PATH", &folder).outcome();
        let message = format!("{}/libc.so: an unmodified musl, which runs only", folder.display());
        assert!(outcome.stderr.contains(&message), "{outcome:?}");
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(127), ""));
    }
}

#[test]
fn interpreter_for_glibc_refuses_musl_too() {
    let interpreter = format!("-Wl,--dynamic-linker={}", xtask::dist::interpreter().display());
    let program = program("lifetime.c").link_arg(interpreter).build();
    let outcome = Run::new(program).env("LD_LIBRARY_PATH", debians_musl()).outcome();
    assert!(outcome.status.code() == Some(127) && outcome.stderr.contains("musl"), "{outcome:?}");
}

#[test]
fn cancellation_leaves_no_lock_of_the_loaders_held() {
    let plugin = for_musl(Fixture::library("plugin.so")).source(fixture_path!("cancelled.c"));
    let plugin = plugin.flag("-DLIBRARY").build();
    assert_eq!(on_both(&program("cancelled.c").build(), |run| run.arg(&plugin)), "served\n");
}

#[test]
fn timers_thread_destroys_its_objects_before_its_keys() {
    let timer = program("timer_order.c").flag("-fPIC").build();
    assert_eq!(Loader::Underpin.outcome(&timer, |run| run).stdout, "object\nkey\n");
}

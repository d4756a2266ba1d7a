//! What programs must be able to do on any port. Each case panics if they cannot.

use std::path::PathBuf;

use xtask::{Fixture, Target, fixture_path, paths};

use super::Linking::{self, Dynamic, Static};
use super::{Ended, System, example};

/// Defines a test for each case, which runs it on each of `$systems`.
macro_rules! test_every_case {
    ($systems:expr) => {
        $crate::support::cases::test_every_case!(
            $systems,
            first_program_catches_its_exception,
            constructors_and_destructors_run_in_order,
            threads_get_fresh_storage_and_give_it_back,
            objects_can_be_listed_and_located,
            libraries_that_share_an_address_throw_and_have_their_own_tls,
            closed_library_stays_until_its_last_thread_is_destroyed,
            only_a_static_program_refuses_indirect_functions,
            libstdcxx_goes_on_top_of_the_runtime,
            uncaught_exception_terminates,
            code_without_unwind_tables_is_told_so,
            missing_library_is_named,
            throw_fits_in_4_kib_of_stack
        );
    };
    ($systems:expr, $($case:ident),*) => {$(
        #[test]
        fn $case() {
            for system in $systems {
                $crate::support::cases::$case(&system);
            }
        }
    )*};
}
pub(crate) use test_every_case;

fn program(system: &dyn System, source: &str, linking: Linking) -> Fixture {
    system.userland().program("program", linking).source(fixture_path!(source))
}

#[track_caller]
fn expect(ended: Ended, output: &str, status: i32) {
    assert_eq!(ended, Ended { output: output.to_owned(), status });
}

/// The example's main program, and the libraries that it needs.
pub fn demo_files(system: &dyn System) -> (PathBuf, [PathBuf; 2]) {
    let (userland, forged) = (system.userland(), system.userland().forged().to_owned());
    let plugin = userland.library("plugin.so").source(example("programs/plugin.cpp")).build();
    let demo = userland.program("demo", Dynamic).source(example("programs/demo.cpp"));
    (demo.link_arg(&forged).build(), [plugin, forged])
}

/// What that program prints.
pub fn demo_output() -> String {
    String::from_utf8(paths::read(example("programs/demo.txt"))).expect("it is text")
}

/// The bytes of stack that a first throw uses.
pub fn stack_for_a_throw(system: &dyn System, linking: Linking) -> usize {
    let ended = system.run(&program(system, "stack.cpp", linking).build(), &[], &[]);
    assert_eq!(ended.status, 0, "{}", ended.output);
    ended.output.trim().parse().expect("it prints a number")
}

/// `hello.cpp`, linked each way.
pub fn first_program_catches_its_exception(system: &dyn System) {
    for (linking, position) in [(Static, "-no-pie"), (Dynamic, "-no-pie"), (Dynamic, "-pie")] {
        let hello = system.userland().program("hello", linking).link_arg(position);
        let hello = hello.source(example("programs/hello.cpp")).build();
        expect(system.run(&hello, &[], &[]), "unwinding\ncaught 42\n", 0);
    }
}

/// The order is the one that glibc gives too.
pub fn constructors_and_destructors_run_in_order(system: &dyn System) {
    let order = "preinit:2:word constructor +first +second +thread_local +inner \
                 -thread_local -inner -second +late -late -first destructor end\n";
    for linking in [Dynamic, Static] {
        let program = program(system, "exit_order.cpp", linking).build();
        expect(system.run(&program, &["word"], &[]), order, 3);
    }
}

/// 300 threads of 256 KiB each, which is more than the hobby OS has.
pub fn threads_get_fresh_storage_and_give_it_back(system: &dyn System) {
    for linking in [Dynamic, Static] {
        let program = program(system, "threads.cpp", linking).build();
        expect(system.run(&program, &[], &[]), "300 destroyed\n", 0);
    }
}

/// A static program has one object, and cannot open another.
pub fn objects_can_be_listed_and_located(system: &dyn System) {
    let run = |linking| {
        let program = program(system, "iterate.cpp", linking);
        system.run(&program.build(), &[], &[])
    };
    expect(run(Dynamic), "4 objects\n/missing.so: no such file or directory\n", 0);
    expect(run(Static), "1 objects\nthe program is statically linked, so it has no loader\n", 0);
}

/// A cached unwind rule or a TLS block must not outlive its library.
pub fn libraries_that_share_an_address_throw_and_have_their_own_tls(system: &dyn System) {
    let libraries = [("small.so", "-DPADDING=300"), ("large.so", "-DPADDING=700")];
    let libraries = libraries.map(|(name, padding)| {
        system.userland().library(name).flag(padding).source(fixture_path!("library.cpp")).build()
    });
    let program = program(system, "reload.cpp", Dynamic).build();
    expect(system.run(&program, &[], &libraries), "unloaded\n", 0);
}

/// Not merely until that thread's destructors have run.
pub fn closed_library_stays_until_its_last_thread_is_destroyed(system: &dyn System) {
    let program = program(system, "closed_early.cpp", Dynamic).build();
    let output = "worker: the plugin's thread_local is destroyed at 5\nstill loaded\n\
                  plugin: a static object is destroyed\njoined\n";
    expect(system.run(&program, &[], &demo_files(system).1), output, 0);
}

/// Nothing would relocate them.
pub fn only_a_static_program_refuses_indirect_functions(system: &dyn System) {
    let run = |linking| system.run(&program(system, "indirect.c", linking).build(), &[], &[]);
    expect(run(Dynamic), "", 0);
    expect(run(Static), "a static program cannot have indirect functions (IFUNC)\n", 127);
}

/// `strings.cpp`, linked each way.
pub fn libstdcxx_goes_on_top_of_the_runtime(system: &dyn System) {
    for linking in [Dynamic, Static] {
        let strings =
            system.userland().program("strings", linking).source(example("programs/strings.cpp"));
        // On aarch64, libstdc++ calls libgcc for its atomic operations.
        let archives =
            ["libstdc++.a", "libgcc.a"].map(|name| Target::tested().system_library(name));
        let strings = strings.link_args(archives).build();
        expect(
            system.run(&strings, &[], &[]),
            "thrown by a program with 2 words\nthere is no third\n",
            0,
        );
    }
}

const TERMINATED: &str = "terminate called after throwing an instance of 'int'\n";

/// Reaching the entry point is no failure of the unwinder's, so it says nothing.
pub fn uncaught_exception_terminates(system: &dyn System) {
    for linking in [Dynamic, Static] {
        let program = program(system, "uncaught.cpp", linking).build();
        expect(system.run(&program, &[], &[]), TERMINATED, 134);
    }
}

/// Whether one function lacks them, or the whole program.
pub fn code_without_unwind_tables_is_told_so(system: &dyn System) {
    let flags = ["-O2", "-fPIC", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
    let in_c = Fixture::object().flags(flags).source(fixture_path!("no_tables.c")).build();
    for linking in [Dynamic, Static] {
        let program = program(system, "through_c.cpp", linking).link_arg(&in_c);
        let unindexed = program.clone().link_arg("-Wl,--no-eh-frame-hdr");
        for (program, cause) in [(program, "no FDE"), (unindexed, "--eh-frame-hdr")] {
            let Ended { output, status } = system.run(&program.build(), &[], &[]);
            let (complaint, rest) = output.split_once('\n').unwrap_or_default();
            assert!(
                complaint.starts_with("cannot unwind: ") && complaint.contains(cause),
                "{output}"
            );
            assert!(rest.starts_with(TERMINATED) && status == 134, "{linking:?}: {output}");
        }
    }
}

/// With the places where `ld.so` looked.
pub fn missing_library_is_named(system: &dyn System) {
    let Ended { output, status } = system.run(&demo_files(system).0, &[], &[]);
    let cause = "demo: error while loading shared libraries: libforged.so: not found; tried ";
    assert!(output.contains(cause) && output.contains(" /lib/libforged.so"), "{output}");
    assert_eq!(status, 127);
}

/// With a cache, in the dynamic program, and with none.
pub fn throw_fits_in_4_kib_of_stack(system: &dyn System) {
    for linking in [Dynamic, Static] {
        let used = stack_for_a_throw(system, linking);
        assert!((256..=4096).contains(&used), "a {linking:?} throw used {used} bytes of stack");
    }
}

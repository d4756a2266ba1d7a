//! The fixtures that must behave on our interpreter as they do on glibc's, whichever glibc it is.

use xtask::Fixture;
use xtask::paths::{self, Scratch};

use super::case::Case;
use super::{Glibc, directly, folder, library, program};

/// Defines a test for each case, on the [`Glibc`] that an expression gives.
#[macro_export]
macro_rules! test_each_case {
    ($glibc:expr) => {
        $crate::test_each_case!(
            $glibc,
            cases:
            position_independent_program_starts_and_exits_in_order,
            fixed_address_program_starts_and_exits_in_order,
            time_is_told_without_system_calls,
            threads_get_fresh_variables_on_every_kind_of_stack,
            child_of_a_thread_can_load,
            dl_functions_have_their_meaning,
            libc_loads_its_own_modules,
            exceptions_and_destructors_keep_their_order,
            closed_library_stays_until_its_last_thread_is_dead,
            preloaded_wrappers_come_first,
            profiled_program_writes_its_profile,
            tunables_take_effect,
            main_thread_is_joinable_and_has_its_stack_bounds,
            every_thread_has_restartable_sequences,
            fortified_format_must_be_read_only,
            libc_frees_its_memory_for_a_leak_checker,
            debug_list_and_tls_table_read_alike
        );
        $crate::test_each_case!(
            $glibc,
            requests:
            stacks_are_executable_only_on_request,
            tunable_rules_executable_stacks,
            tokens_in_paths_have_this_glibcs_values,
            tunable_rules_out_folders_for_higher_levels,
            higher_processor_level_is_refused,
            shadow_stack_is_off_and_refused_on_request
        );
    };
    ($glibc:expr, $module:ident: $($case:ident),+) => {
        $(
            #[test]
            fn $case() {
                $crate::support::$module::$case(&$glibc);
            }
        )+
    };
}

/// The library that several fixtures open.
pub fn plugin() -> Fixture {
    library("libplugin.so", "plugin.c")
}

fn starts_and_exits_in_order(glibc: &Glibc, flags: [&str; 2]) {
    let library = library("libstart.so", "start_library.c").build();
    let case = Case::new(glibc.suit(program("start.c")).flags(flags).needs(library));
    let output = Case { status: 42, arguments: vec!["last".into()], ..case }.compare(glibc);
    let start = "preinit with 2 arguments\nlibrary constructor, last argument last\nprogram con";
    assert!(output.starts_with(start), "{output}");
    assert!(output.ends_with("atexit\nprogram destructor\nlibrary destructor\n"), "{output}");
}

/// Copy relocations, TLS, the auxiliary vector, RELRO and the guards.
pub fn position_independent_program_starts_and_exits_in_order(glibc: &Glibc) {
    starts_and_exits_in_order(glibc, ["-fPIE", "-pie"]);
}

/// The same, where a function's address is also its entry in the program's PLT.
pub fn fixed_address_program_starts_and_exits_in_order(glibc: &Glibc) {
    starts_and_exits_in_order(glibc, ["-fno-pic", "-no-pie"]);
}

/// The vDSO.
pub fn time_is_told_without_system_calls(glibc: &Glibc) {
    Case::new(program("vdso.c")).compare(glibc);
}

/// Also cancellation, `setgid`, and a main thread that exits first.
pub fn threads_get_fresh_variables_on_every_kind_of_stack(glibc: &Glibc) {
    let case = Case::new(program("threads.c").flag("-fexceptions")).opening(plugin());
    assert_eq!(case.compare(glibc), "the main thread died holding a robust mutex\n");
}

/// `fork`.
pub fn child_of_a_thread_can_load(glibc: &Glibc) {
    assert_eq!(
        Case::new(program("fork.c")).opening(plugin()).compare(glibc),
        "every child loaded\n"
    );
}

/// Also `dl_iterate_phdr` and `_dl_find_object`, on which unwinders rely.
pub fn dl_functions_have_their_meaning(glibc: &Glibc) {
    let output = Case::new(glibc.suit(program("dl.c"))).opening(plugin()).compare(glibc);
    assert_eq!(output, "libc.so.6 dl\nlibplugin.so plugin_global\n");
}

/// NSS, iconv, locales and `backtrace`.
pub fn libc_loads_its_own_modules(glibc: &Glibc) {
    let module = library("libnss_fixture.so.2", "nss_module.c").build();
    let case =
        Case { library_path: vec![folder(&module).into()], ..Case::new(program("services.c")) };
    assert!(case.compare(glibc).starts_with("KOI8-R: 1 bytes, first f6\nEUC-JP: 2 bytes"));
}

/// C++, with `thread_local` objects in a library that is closed early.
pub fn exceptions_and_destructors_keep_their_order(glibc: &Glibc) {
    let case = Case::new(program("cxx.cpp")).opening(library("libcxx.so", "cxx_plugin.cpp"));
    assert_eq!(case.compare(glibc).matches("caught the plugin's thread_local\n").count(), 2);
}

/// glibc would unmap it under the thread, so there is nothing to compare with.
pub fn closed_library_stays_until_its_last_thread_is_dead(glibc: &Glibc) {
    let plugin = library("libkeyed.so", "keyed_plugin.cpp").build();
    let run = glibc.select(directly().arg(program("exiting.c").build()), &[]);
    assert_eq!(run.arg(plugin).stdout(), "thread_local destroyed\nkey destroyed\n");
}

/// `LD_PRELOAD`.
pub fn preloaded_wrappers_come_first(glibc: &Glibc) {
    let wrappers = library("libwrappers.so", "wrappers.c").build();
    let output = Case::new(program("wrapped.c")).with("LD_PRELOAD", wrappers).compare(glibc);
    assert_eq!(output, "wrapped dlopen of libm.so.6\nwrapped dl_iterate_phdr\n");
}

/// For `gprof`. libc looks the program up in its own list of objects.
pub fn profiled_program_writes_its_profile(glibc: &Glibc) {
    let folder = Scratch::new("gmon");
    let case = Case::new(program("converts.c").flags(["-pg", "-fPIE", "-pie"]));
    case.with("GMON_OUT_PREFIX", folder.join("gmon")).compare(glibc);
    let profiles = std::fs::read_dir(&*folder).expect("it exists").flatten();
    // After the header and a tag comes the lowest address, less the bias.
    let starts: Vec<_> = profiles.map(|file| paths::read(file.path())[..29].to_vec()).collect();
    assert!(starts.len() == 4 && starts.iter().all(|start| *start == starts[0]), "{starts:x?}");
}

/// `GLIBC_TUNABLES`.
pub fn tunables_take_effect(glibc: &Glibc) {
    let tunables = "glibc.malloc.mmap_threshold=0x1000:glibc.absent=1:glibc.malloc.perturb=256:\
        glibc.malloc.top_pad=0:glibc.cpu.hwcaps=-SSE4_2";
    let case = Case::new(program("tunables.c")).with("GLIBC_TUNABLES", tunables);
    assert_eq!(case.with("MALLOC_PERTURB_", "90").compare(glibc).trim(), tunables);
}

/// `pthread_getattr_np` and `__libc_stack_end`.
pub fn main_thread_is_joinable_and_has_its_stack_bounds(glibc: &Glibc) {
    let output = Case::new(program("main_thread.c")).compare(glibc);
    assert!(output.starts_with("the end of the stack is in word "), "{output}");
}

/// `rseq`, and its tunable.
pub fn every_thread_has_restartable_sequences(glibc: &Glibc) {
    let case = Case::new(program("rseq.c"));
    assert_eq!(case.compare(glibc).matches(": registered\n").count(), 4);
    let without = case.with("GLIBC_TUNABLES", "glibc.pthread.rseq=0").compare(glibc);
    assert!(
        without.starts_with("size 0,") && without.matches(": free\n").count() == 4,
        "{without}"
    );
}

/// From 2.42 libc asks its loader, and so needs no descriptor for a format in a library.
pub fn fortified_format_must_be_read_only(glibc: &Glibc) {
    let output = Case::new(program("format.c").flag("-D_FORTIFY_SOURCE=2")).compare(glibc);
    let usual = "literal works\nRELRO works\ndata aborts\nheap aborts\nread-only mapping works\n";
    let without_descriptors = output.strip_prefix(usual).expect(&output);
    assert!(glibc.release() < 42 || without_descriptors.starts_with("literal works"), "{output}");
}

/// `__libc_freeres`.
pub fn libc_frees_its_memory_for_a_leak_checker(glibc: &Glibc) {
    let mut case = Case::new(program("tidy.c")).opening(plugin());
    case.arguments.push("free".into());
    assert_eq!(case.compare(glibc), "done\n");
}

/// A library whose one thread-local variable is called `name`.
pub fn with_local(name: &str) -> Fixture {
    library(&format!("lib{name}.so"), "local.c").flags(["-g".to_owned(), format!("-DNAME={name}")])
}

/// `_r_debug`, dynamic sections and the table at `%fs:8`.
pub fn debug_list_and_tls_table_read_alike(glibc: &Glibc) {
    let mut case = Case::new(program("debug_list.c")).opening(plugin());
    case.arguments.push(with_local("opened_local").build());
    let output = case.compare(glibc);
    assert_eq!(output.matches("libplugin.so: 0x").count(), 1, "{output}");
    assert!(output.contains("an unused block is 0xffffffffffffffff\n"), "{output}");
}

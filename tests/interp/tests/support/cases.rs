//! The fixtures that must behave on our interpreter as they do on glibc's, whichever glibc it is.

use std::path::PathBuf;

use xtask::paths::{self, Scratch};
use xtask::{Fixture, Outcome, Run};

use super::glibc::{Glibc, LOADER};
use super::{directly, folder, interpreter, library, naming, program, witnessed};

/// Defines a test for each case, on the [`Glibc`] that an expression gives.
#[macro_export]
macro_rules! test_each_case {
    ($glibc:expr) => {
        $crate::test_each_case!(
            $glibc,
            position_independent_program_starts_and_exits_in_order,
            fixed_address_program_starts_and_exits_in_order,
            time_is_told_without_system_calls,
            threads_get_fresh_variables_on_every_kind_of_stack,
            child_of_a_thread_can_load,
            dl_functions_have_their_meaning,
            libc_loads_its_own_modules,
            exceptions_and_destructors_keep_their_order,
            preloaded_wrappers_come_first,
            stacks_are_executable_only_on_request,
            profiled_program_writes_its_profile,
            tunables_take_effect
        );
    };
    ($glibc:expr, $($case:ident),+) => {
        $(
            #[test]
            fn $case() {
                $crate::support::cases::$case(&$glibc);
            }
        )+
    };
}

struct Case {
    program: Fixture,
    arguments: Vec<PathBuf>,
    variables: Vec<(&'static str, PathBuf)>,
    library_path: Vec<PathBuf>,
    status: i32,
}

impl Case {
    fn new(program: Fixture) -> Self {
        Self { program, arguments: vec![], variables: vec![], library_path: vec![], status: 0 }
    }

    fn opening(self, library: Fixture) -> Self {
        Self { arguments: vec![library.build()], ..self }
    }

    fn with(mut self, variable: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// Runs it on glibc's loader, on ours as a command, and on ours as its `PT_INTERP`. Returns the
    /// output on which they agree.
    #[track_caller]
    fn compare(&self, glibc: &Glibc) -> String {
        let outcome = |loader, run: Run| -> Outcome {
            let run = glibc.select(run, &self.library_path).args(&self.arguments);
            let run = self.variables.iter().fold(run, |run, (name, value)| run.env(name, value));
            witnessed(loader, run.outcome())
        };
        let plain = self.program.build();
        let expected = outcome(LOADER, glibc.reference(&plain));
        assert_eq!(expected.status.code(), Some(self.status), "on glibc: {expected:?}");
        assert_eq!(outcome("ld-underpin.so", directly().arg(plain)), expected);
        let named = naming(interpreter(), self.program.clone());
        assert_eq!(outcome("ld-underpin.so", Run::new(named)), expected);
        expected.stdout
    }
}

/// The library that several fixtures open.
pub fn plugin() -> Fixture {
    library("libplugin.so", "plugin.c")
}

fn starts_and_exits_in_order(glibc: &Glibc, flags: [&str; 2]) {
    let library = library("libstart.so", "start_library.c").build();
    let case = Case::new(program("start.c").flags(flags).needs(library));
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
    let output = Case::new(program("dl.c")).opening(plugin()).compare(glibc);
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

/// `LD_PRELOAD`.
pub fn preloaded_wrappers_come_first(glibc: &Glibc) {
    let wrappers = library("libwrappers.so", "wrappers.c").build();
    let output = Case::new(program("wrapped.c")).with("LD_PRELOAD", wrappers).compare(glibc);
    assert_eq!(output, "wrapped dlopen of libm.so.6\nwrapped dl_iterate_phdr\n");
}

/// `PT_GNU_STACK`, of the program, of a dependency and of a library that is opened later.
pub fn stacks_are_executable_only_on_request(glibc: &Glibc) {
    let (plain, flag) = (program("stacks.c"), "-Wl,-z,execstack");
    let demanding = plugin().link_arg(flag);
    assert!(!Case::new(plain.clone()).opening(plugin()).compare(glibc).contains("rwx"));
    assert!(!Case::new(plain.clone().link_arg(flag)).compare(glibc).contains("rw-"));
    assert!(!Case::new(plain.clone().needs(demanding.build())).compare(glibc).contains("rw-"));
    let later = Case::new(plain).opening(demanding).compare(glibc);
    assert_eq!(later.contains("opened"), later.ends_with("old thread rwxp\n"), "{later}");
}

/// For `gprof`. libc looks the program up in its own list of objects.
pub fn profiled_program_writes_its_profile(glibc: &Glibc) {
    let folder = Scratch::new("gmon");
    let case = Case::new(program("converts.c").flags(["-pg", "-fPIE", "-pie"]));
    case.with("GMON_OUT_PREFIX", folder.join("gmon")).compare(glibc);
    let profiles = std::fs::read_dir(&*folder).expect("it exists").flatten();
    // After the header and a tag comes the lowest address, less the bias.
    let starts: Vec<_> = profiles.map(|file| paths::read(file.path())[..29].to_vec()).collect();
    assert!(starts.len() == 3 && starts.iter().all(|start| *start == starts[0]), "{starts:x?}");
}

/// `GLIBC_TUNABLES`.
pub fn tunables_take_effect(glibc: &Glibc) {
    let tunables = "glibc.malloc.mmap_threshold=0x1000:glibc.absent=1:glibc.malloc.perturb=256:\
        glibc.malloc.top_pad=0:glibc.cpu.hwcaps=-SSE4_2";
    let case = Case::new(program("tunables.c")).with("GLIBC_TUNABLES", tunables);
    assert_eq!(case.with("MALLOC_PERTURB_", "90").compare(glibc).trim(), tunables);
}

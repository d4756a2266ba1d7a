//! `underpin run` with other C libraries, and with the tools that look inside a process.

use std::path::{Path, PathBuf};

use crate::support::{MODES, assert_told, json, on_underpin, underpin, whose_runtime};
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, dist, fixture_path, tool};

/// `any_libc.c`, linked against the C library in `folder` and started by its `loader`.
fn on_libc(folder: &Path, loader: &str, libraries: &[&str], flag: &str) -> PathBuf {
    // The system's own start-up file needs the system's own glibc.
    let start = r#"int __libc_start_main(), main();
        __attribute__((used, force_align_arg_pointer)) static void begin(long *stack) {
            __libc_start_main(main, (int)*stack, stack + 1, 0, 0, 0, stack);
        }
        #ifdef __x86_64__
        __asm__(".globl _start; _start: mov %rsp, %rdi; call begin");
        #else
        __asm__(".globl _start; _start: push %esp; call begin");
        #endif"#;
    let program = Fixture::program("other").source(fixture_path!("any_libc.c"));
    let program = program.generated("start.c", start).flags([flag, "-nostdlib"]);
    let program = program.link_args(libraries.iter().map(|name| folder.join(name)));
    let paths = format!("-Wl,--dynamic-linker={0}/{loader},-rpath,{0}", folder.display());
    program.link_args([&paths, "-Wl,--disable-new-dtags,--allow-shlib-undefined"]).build()
}

/// Requires that `program` runs as it would alone, and returns what it says of its unwinder.
fn works(program: &Path, message: &str) -> String {
    let variables = |output: &str| output.split_once('\n').unwrap().1.to_owned();
    let alone = underpin(&["run", "--no-children"]).arg(program).outcome();
    assert_told(&alone, message);
    assert_eq!(variables(&alone.stdout), variables(&Run::new(program).stdout()));

    let between =
        underpin(MODES[0]).arg("/usr/bin/env").arg(program).arg(whose_runtime()).outcome();
    assert!(between.stdout.ends_with(&on_underpin(MODES[0])), "{between:?}");
    assert_eq!(between.stderr, "");
    alone.stdout.lines().next().unwrap().to_owned()
}

#[test]
fn program_on_an_older_glibc_gets_the_unwinder_alone() {
    for version in ["2.17", "2.28"] {
        let folder = tool::glibc_sysroot(version).join("lib64");
        let libraries = ["libc.so.6", "libdl.so.2", "libpthread.so.0"];
        // Run as a command, the loader of 2.17 mishandles the copy relocations of a PIE.
        let program = on_libc(&folder, "ld-linux-x86-64.so.2", &libraries, "-no-pie");
        let unwinder = works(&program, "gets our unwinder alone");
        assert!(unwinder.ends_with("/underpin/libgcc_s.so.1"), "{version}: {unwinder}");

        let loader = underpin(MODES[0]).arg(folder.join("ld-linux-x86-64.so.2"));
        let output = loader.arg(&program).arg(whose_runtime()).stdout();
        assert!(output.ends_with(&on_underpin(MODES[0])), "{output}");
    }
}

#[test]
fn libcxx_program_gets_our_stand_in_for_llvms_unwinder() {
    let program = Fixture::program("libcxx").source(fixture_path!("whose_runtime.cc"));
    let program = program.compiler(Compiler::Clang).flag("-stdlib=libc++").build();
    assert!(Run::new(&program).stdout().contains("/libunwind.so.1\n"));
    for mode in MODES {
        let outcome = underpin(mode).arg(&program).outcome();
        let expected = on_underpin(mode).replace("libgcc_s.so.1", "libunwind.so.1");
        assert_eq!((outcome.stdout, outcome.stderr), (expected, String::new()));
    }
    let report = json("check", &program, &[]);
    assert!(report["ours"] == true && report["already_ours"] == false, "{report}");
}

#[test]
fn musl_program_runs_as_it_is() {
    let folder = tool::unpacked(&["musl"]).join("lib/x86_64-linux-musl");
    works(&on_libc(&folder, "libc.so", &["libc.so"], "-m64"), "is not glibc's");
}

#[test]
fn i386_program_runs_as_it_is() {
    let root = tool::unpacked(&["libc6-i386", "libc6-dev-i386"]);
    let scratch = Scratch::new("i386");
    let gnu = root.join("usr/include/x86_64-linux-gnu");
    let headers = format!("-m32 -I{} -I/usr/include/x86_64-linux-gnu", gnu.display());
    let flags = format!("@{}", scratch.write("flags", headers).display());
    let program = on_libc(&root.join("lib32"), "ld-linux.so.2", &["libc.so.6"], &flags);
    works(&program, "runs as it is: it is a 32-bit program");
}

#[test]
fn program_with_file_capabilities_runs_as_it_is_unless_the_user_is_root() {
    let scratch = Scratch::new("capabilities");
    let program = scratch.copy(whose_runtime(), "capable");
    // User namespaces give both kinds of user, whoever runs the test.
    let unshare = Run::host(tool::require("unshare", "util-linux"));
    let as_user =
        |id| unshare.clone().args([format!("--map-user={id}"), format!("--map-group={id}")]);
    let run = |id| as_user(id).arg(dist::cli()).arg("run").arg(&program);
    assert_eq!(run(1000).stdout(), on_underpin(MODES[0]));

    let setcap = tool::require_file("/sbin/setcap", "libcap2-bin");
    as_user(0).arg(setcap).arg("cap_wake_alarm+p").arg(&program).stdout();
    let outcome = run(1000).outcome();
    assert_eq!(outcome.stdout, Run::new(&program).stdout());
    assert_told(&outcome, "runs as it is: it is set-ID or has capabilities");
    assert_eq!(run(0).stdout(), on_underpin(MODES[0]));
}

#[test]
fn programs_that_find_and_restart_themselves_work() {
    let scratch = Scratch::new("restart");
    let clang = tool::require("clang++-19", "clang-19");
    let node = tool::require("node", "nodejs");
    let script = "child_process.execFileSync(process.execPath, ['-p', '6 * 7']).toString().trim()";
    for mode in MODES {
        let compile = underpin(mode).arg(&clang).args(["-fno-integrated-cc1", "-o", "built"]);
        compile.arg(fixture_path!("whose_runtime.cc")).dir(&*scratch).stdout();
        assert_eq!(underpin(mode).arg(scratch.join("built")).stdout(), on_underpin(mode));
        assert_eq!(underpin(mode).arg(&node).args(["-p", script]).stdout(), "42\n");
    }
}

#[test]
fn gdb_and_valgrind_work_inside_a_run() {
    let gdb = underpin(MODES[0]).arg(tool::require("gdb", "gdb")).args(["-nx", "-batch"]);
    let gdb = gdb.args(["-ex", "catch throw", "-ex", "run", "-ex", "bt", "-ex", "continue"]);
    let output = gdb.arg(whose_runtime()).stdout();
    assert!(output.contains(" in main ()") && output.contains(&on_underpin(MODES[1])), "{output}");

    let valgrind = underpin(MODES[0]).arg(tool::require("valgrind", "valgrind"));
    let outcome = valgrind.arg("--error-exitcode=9").arg(whose_runtime()).outcome();
    assert!(outcome.status.success() && outcome.stderr.contains("no leaks are"), "{outcome:?}");
    assert_eq!(outcome.stdout, on_underpin(MODES[1]));
}

#[test]
fn core_file_is_the_programs_own() {
    let scratch = Scratch::new("core");
    let source = "#include <stdlib.h>\nvoid doomed(void) { abort(); } int main(void) { doomed(); }";
    let program = Fixture::program("crash").generated("crash.c", source).build();
    let gdb = Run::host(tool::require("gdb", "gdb")).args(["-nx", "-batch"]).dir(&*scratch);
    for mode in MODES {
        // gdb writes the file, since the system may send the kernel's elsewhere. With no symbol file
        // it sets no breakpoint in glibc's loader, so the handover is the usual one.
        let steps = ["set auto-solib-add off", "run", "gcore core"].map(|step| ["-ex", step]);
        let crash = gdb.clone().args(steps.as_flattened()).arg("--args").arg(dist::cli());
        crash.args(mode).arg(&program).stdout();
        let output = gdb.clone().args(["-ex", "bt"]).arg(&program).arg("core").stdout();
        assert!(output.contains("abort ()") && output.contains("doomed ()"), "{output}");
    }
}

#[test]
fn clangs_sanitisers_are_recognised_inside_the_program() {
    let program = Fixture::program("clang-asan").source(fixture_path!("whose_runtime.cc"));
    // Installing the runtime would bring in a 32-bit glibc, and upgrade the machine's own to match.
    let runtime = tool::unpacked(&["libclang-rt-19-dev"]).join("usr/lib/llvm-19/lib/clang/19");
    let program = program.compiler(Compiler::Clang).flag("-fsanitize=address");
    let program = program.flag("-fno-sanitize-ignorelist");
    let program = program.link_arg("-resource-dir").link_arg(runtime).build();
    let outcome = underpin(MODES[0]).arg(program).outcome();
    assert!(outcome.status.success() && outcome.stdout.starts_with("caught\n"), "{outcome:?}");
    assert_told(&outcome, "gets our unwinder alone: its sanitiser");
}

//! Tools that look into a process that runs on `ld-underpin.so`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::glibc::LOADER;
use crate::support::installed::system;
use crate::support::{
    Glibc, answer, cases, debugger, directly, folder, interpreter, naming, program, requests,
    witnessed,
};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Outcome, Run, tool};

fn debuggee() -> Fixture {
    program("debuggee.c").needs(answer("answer", 1).flag("-g").build())
}

fn debugged(command: &[&Path]) -> String {
    let commands = ["set breakpoint pending on", "break answer", "break touch_locals", "run"];
    let then = ["continue", "backtrace", "info sharedlibrary", "continue"];
    let gdb = debugger::gdb(&Glibc::installed(), commands.into_iter().chain(then))
        .arg("--args")
        .args(command);
    witnessed("ld-underpin.so", gdb.arg(cases::plugin().flag("-g").build()).outcome()).stdout
}

#[test]
fn gdb_stops_in_needed_and_opened_libraries() {
    let (named, plain) = (naming(interpreter(), debuggee()), debuggee().build());
    for output in [debugged(&[&named]), debugged(&[interpreter(), &plain])] {
        for line in
            ["Breakpoint 1, answer ()", "Thread 2 ", "#0  touch_locals ()", "exited normally"]
        {
            assert!(output.contains(line), "{line} in {output}");
        }
    }
}

#[test]
fn address_sanitizer_finds_a_use_after_free() {
    let text = "#include <stdlib.h>
        int main(int count, char **values) {
            char *volatile block = calloc(1, 1);
            if (count > 1) free(block);
            int value = *block;
            free(block);
            return value;
        }";
    let program = Fixture::program("freed").generated("freed.c", text).flag("-fsanitize=address");
    let run = directly().arg(program.build());
    assert_eq!(run.stdout(), "");
    assert!(run.arg("free").outcome().stderr.contains("heap-use-after-free"));
}

crate::test_each_case!(Glibc::installed(), debugger: gdb_prints_thread_local_variables);

/// How `run` ends for `program` on glibc's loader and on ours.
fn on_both(program: &Fixture, run: impl Fn(PathBuf) -> Run) -> [Outcome; 2] {
    [(LOADER, program.build()), ("ld-underpin.so", naming(interpreter(), program.clone()))]
        .map(|(loader, program)| witnessed(loader, run(program).outcome()))
}

#[test]
fn leak_sanitizer_reports_only_what_the_program_loses() {
    for sanitiser in ["-fsanitize=leak", "-fsanitize=address"] {
        let (program, plugin) = (program("tidy.c").flag(sanitiser), cases::plugin().build());
        for clean in on_both(&program, |program| Run::new(program).arg(&plugin)) {
            assert!(clean.status.success() && clean.stderr.is_empty(), "{clean:?}");
        }
        for leaky in on_both(&program, |program| Run::new(program).arg(&plugin).arg("leak")) {
            assert!(leaky.stderr.contains(" 1234 byte(s) leaked in 1 allocation"), "{leaky:?}");
        }
    }
}

#[test]
fn thread_sanitizer_reports_only_the_programs_race() {
    let program = program("races.c").flags(["-g", "-fsanitize=thread"]);
    let plugin = cases::plugin().flag("-fsanitize=thread").build();
    // Its shadow memory has no room for the wide choice of addresses that recent kernels make.
    let run =
        |program| Run::host(system("setarch", "util-linux")).arg("-R").arg(program).arg(&plugin);
    for clean in on_both(&program, run) {
        assert!(clean.status.success() && clean.stderr.is_empty(), "{clean:?}");
    }
    for racy in on_both(&program, |program| run(program).arg("race")) {
        assert!(racy.stderr.contains("Location is global 'plugin_global'"), "{racy:?}");
        assert!(racy.stderr.contains("reported 1 warnings"), "{racy:?}");
    }
}

#[test]
fn valgrind_finds_every_block_freed() {
    let valgrind = Run::host(system("valgrind", "valgrind"));
    let valgrind = valgrind.args(["--leak-check=full", "--show-leak-kinds=all"]);
    let run = |program| valgrind.clone().arg(program).arg(cases::plugin().build());
    for clean in on_both(&program("tidy.c"), run) {
        for line in ["All heap blocks were freed", "ERROR SUMMARY: 0 errors"] {
            assert!(clean.status.success() && clean.stderr.contains(line), "{clean:?}");
        }
    }
    for leaky in on_both(&program("tidy.c"), |program| run(program).arg("leak")) {
        assert!(leaky.stderr.contains("definitely lost: 1,234 bytes in 1 blocks"), "{leaky:?}");
    }
}

/// It counts libc's own buffers as leaks, under either loader.
#[test]
fn heaptrack_sees_the_programs_leak_and_none_of_ours() {
    let (scratch, plugin) = (Scratch::new("heaptrack"), cases::plugin().build());
    let heaptrack = Run::host(system("heaptrack", "heaptrack")).arg("-o").arg(scratch.join("log"));
    let leaks = |mode| {
        let run = |program| heaptrack.clone().arg(program).arg(&plugin).arg(mode);
        on_both(&program("tidy.c"), run).map(|outcome| -> u32 {
            assert!(outcome.status.success() && outcome.stdout.contains("done\n"), "{outcome:?}");
            let (_, count) = outcome.stderr.split_once("leaked allocations:").expect("a summary");
            count.split_whitespace().next().unwrap().parse().unwrap()
        })
    };
    let ([on_glibc, on_ours], with_leak) = (leaks("tidy"), leaks("leak"));
    assert!(on_ours <= on_glibc, "{on_ours} against {on_glibc}");
    assert_eq!(with_leak, [on_glibc + 1, on_ours + 1]);
}

/// This is what `heaptrack -p` has gdb do. The library then rewrites the GOT of every object.
#[test]
fn heaptrack_can_be_injected() {
    let library = tool::require_file("/usr/lib/heaptrack/libheaptrack_inject.so", "heaptrack");
    let scratch = Scratch::new("heaptrack-inject");
    let log = |program: &Path| scratch.join(folder(program).file_name().unwrap());
    let run = |program: PathBuf| Run::new(&program).arg(&library).arg(log(&program));
    on_both(&program("injected.c"), run)
        .iter()
        .for_each(|it| assert!(it.status.success(), "{it:?}"));
    let logs = fs::read_dir(&*scratch).unwrap().map(|log| paths::read(log.unwrap().path()));
    let has_allocation = |log: &Vec<u8>| String::from_utf8_lossy(log).contains("\n+ 12345 ");
    assert_eq!(logs.filter(has_allocation).count(), 2);
}

/// A processor of QEMU's, whatever this machine has.
fn emulated(processor: &str, loader: &Path) -> Run {
    Run::host(tool::require("qemu-x86_64", "qemu-user")).args(["-cpu", processor]).arg(loader)
}

#[test]
fn platform_token_is_glibcs_name_for_the_processor() {
    let case = requests::using_tokens();
    let (program, preload) = (case.program.build(), &case.variables[0].1);
    for (processor, platform) in [("Haswell", "haswell"), ("Nehalem", "x86_64"), ("EPYC", "x86_64")]
    {
        let [expected, ours] = [&Glibc::installed().loader(), interpreter()].map(|loader| {
            let run = emulated(processor, loader).arg("--preload").arg(preload);
            run.arg(&program).args(&case.arguments).stdout()
        });
        assert_eq!(ours, expected);
        assert!(ours.contains(&format!("/{platform}/libother.so")), "{ours}");
    }
}

#[test]
fn library_for_a_newer_processor_is_refused() {
    let levels =
        [0b11, 0b111, 0b1111].map(|it| requests::needing_levels(cases::plugin(), it).build());
    for (processor, opened) in [("core2duo", 0), ("Nehalem", 1), ("Haswell", 2)] {
        let [expected, ours] = [&Glibc::installed().loader(), interpreter()].map(|loader| {
            emulated(processor, loader).arg(program("opens.c").build()).args(&levels).stdout()
        });
        assert_eq!((ours.matches("opened").count(), ours), (opened, expected));
    }
}

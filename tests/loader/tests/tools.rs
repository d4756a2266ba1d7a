//! The loader under a debugger and memory checkers, and on the output of other linkers.

mod support;

use crate::support::{Script, Whose, host, library, node};
use xtask::paths::Scratch;
use xtask::{Run, tool};

#[test]
fn gdb_stops_at_a_breakpoint_in_loaded_code_and_follows_an_unload() {
    let plugin = node("a").flag("-g").build();
    let folder = Scratch::new("gdb");
    let input = folder.write(
        "input",
        format!("open\ta\t{}\ncall\ta\tonly_a\nclose\ta\ncd\t/\n", plugin.display()),
    );
    let program = Script::new(&[], "").run(Whose::Underpin).command().get_program().to_owned();
    let run = format!("run < {}", input.display());
    let commands = [
        "set breakpoint pending on",
        "break start",
        "break only_a",
        "break chdir",
        &run,
        "continue",
        "backtrace",
        "info sharedlibrary",
        "continue",
        "echo closed\\n",
        "info sharedlibrary",
    ];
    let gdb = Run::host(tool::require("gdb", "gdb")).args(["-nx", "-batch"]);
    let output =
        gdb.args(commands.iter().flat_map(|command| ["-ex", command])).arg(program).stdout();
    let (open, closed) = output.split_once("closed\n").unwrap_or_else(|| panic!("{output}"));
    for expected in [", start () at ", ", only_a () at ", "node.c:", " in main ()", "liba.so"] {
        assert!(open.contains(expected), "{expected}\n{output}");
    }
    assert!(closed.contains("libc.so.6") && !closed.contains("liba.so"), "{output}");
}

#[test]
fn valgrind_finds_no_error_and_no_leak() {
    let valgrind = Run::host(tool::require("valgrind", "valgrind")).args([
        "-q",
        "--error-exitcode=9",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite,indirect",
    ]);
    let extras = valgrind
        .clone()
        .arg(host("extras.c", Whose::Underpin).build())
        .arg(library("counter", "counter.c").build());
    assert_eq!(extras.stdout(), "done\n");
    let threads = valgrind
        .arg(host("cxx_host.cpp", Whose::Underpin).build())
        .arg(library("thrower", "thrower.cpp").build());
    assert_eq!(threads.stdout(), "libgcc_s is the system's\n");
}

#[test]
fn valgrind_reads_a_librarys_symbols_each_time_it_is_opened() {
    let plugin = node("a").build();
    let program = Script::new(&[], "").run(Whose::Underpin).command().get_program().to_owned();
    let commands = format!("open\ta\t{}\nclose\ta\n", plugin.display()).repeat(3);
    let valgrind = Run::host(tool::require("valgrind", "valgrind")).args(["--tool=none", "-v"]);
    let outcome = valgrind.arg(program).stdin(commands.as_bytes()).outcome();
    let discards = |line: &&str| line.contains("Discarding syms") && line.contains("liba.so");
    let discarded = outcome.stderr.lines().filter(discards).count();
    assert!(outcome.status.success() && discarded == 3, "{outcome:?}");
}

/// GNU ld refuses the first of these, and gives the second's copy another binding.
#[test]
#[cfg(target_arch = "x86_64")]
fn protected_and_unique_symbols_have_one_address_in_a_program_from_gold() {
    tool::require("ld.gold", "binutils");
    for (source, expected) in [("protected.c", "same\n"), ("unique_copy.cpp", "42 1\n")] {
        let definer = library("definer", source).flag("-DLIBRARY").build();
        for whose in [Whose::Glibc, Whose::Interpreter] {
            let program = host(source, whose).flags(["-fno-pic", "-no-pie", "-fuse-ld=gold"]);
            assert_eq!(Run::new(program.needs(&definer).build()).stdout(), expected, "{whose:?}");
        }
    }
}

#[test]
fn the_leak_sanitiser_scans_a_librarys_variables() {
    for whose in Whose::ALL {
        let program = host("leaks.c", *whose).flag("-fsanitize=address").build();
        for flags in
            [["-DSIZE=1", "-O1"], ["-DSIZE=9000", "-O1"], ["-DSIZE=1", "-ftls-model=initial-exec"]]
        {
            let run = Run::new(&program).arg(library("keeper", "leaks.c").flags(flags).build());
            let outcome = run.outcome();
            assert!(outcome.status.success(), "{whose:?} {flags:?} {outcome:?}");
            let report = run.arg("lose").outcome().stderr;
            assert!(report.contains("1234 byte(s) leaked"), "{whose:?} {flags:?} {report}");
        }
    }
}

#[test]
fn valgrind_takes_none_of_the_loaders_tables_for_possibly_lost() {
    let plugin = node("a").build();
    let commands = format!("open\ta\t{0}\nclose\ta\nopen\ta\t{0}\n", plugin.display());
    for &whose in Whose::ALL {
        let program = Script::new(&[], "").run(whose).command().get_program().to_owned();
        let valgrind = Run::host(tool::require("valgrind", "valgrind"));
        let valgrind =
            valgrind.args(["-q", "--error-exitcode=9", "--leak-check=full"]).arg(program);
        assert_eq!(valgrind.stdin(commands.as_bytes()).stdout(), "+a\n-a\n+a\n-a\n", "{whose:?}");
    }
}

#[test]
fn the_thread_sanitiser_finds_no_race_in_threads_that_open_throw_and_close() {
    let sanitised = |fixture: xtask::Fixture| fixture.flags(["-g", "-fsanitize=thread"]).build();
    let plugins = ["thrower", "second"].map(|name| sanitised(library(name, "thrower.cpp")));
    // Its shadow memory has no room for the wide choice of addresses that recent kernels make.
    let run = Run::host(tool::require("setarch", "util-linux")).arg("-R");
    for &whose in &Whose::ALL[1..] {
        let outcome =
            run.clone().arg(sanitised(host("cxx_host.cpp", whose))).args(&plugins).outcome();
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "{whose:?} {outcome:?}");
    }
}

#[test]
fn heaptrack_names_a_plugins_function_and_counts_no_leak_for_a_reload() {
    let (folder, plugin) = (Scratch::new("heaptrack"), library("thrower", "thrower.cpp").build());
    let program = Script::new(&[], "").run(Whose::Underpin).command().get_program().to_owned();
    let report = |reloads: usize| {
        let log = folder.join(reloads.to_string());
        let cycle =
            format!("open\ta\t{}\nkeep\ta\tcatch_inside\nrun\nclose\ta\n", plugin.display());
        let heaptrack = Run::host(tool::require("heaptrack", "heaptrack")).arg("-o").arg(&log);
        heaptrack.arg(&program).stdin(cycle.repeat(reloads)).stdout();
        Run::host("heaptrack_print").arg(log.with_extension("zst")).stdout()
    };
    let [few, many] = [2, 20].map(report);
    let leaked = |report: &str| report.split_once("total memory leaked:").unwrap().1.to_owned();
    assert_eq!(leaked(&few), leaked(&many));
    assert!(many.contains("catch_inside"), "{many}");
}

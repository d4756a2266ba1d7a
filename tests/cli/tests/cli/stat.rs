//! `underpin stat`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{assert_usual_counts, binutils, counted, items, rows, stat, underpin};
use serde_json::Value;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist, fixture_path, tool};

fn library() -> Fixture {
    Fixture::library("libcounted.so").source(fixture_path!("counted_library.cc")).flag("-O1")
}

/// Each miss as its kind, its module and its count.
fn misses(report: &Value) -> Vec<(&str, PathBuf, Option<u64>)> {
    let module = |it: &Value| PathBuf::from(it["module"].as_str().unwrap());
    let misses = items(&report["missed"]).iter();
    misses.map(|it| (it["kind"].as_str().unwrap(), module(it), it["count"].as_u64())).collect()
}

#[test]
fn throws_are_counted_by_type_and_by_function() {
    let program = counted().build();
    let (outcome, report) = stat(|run| run.arg(&program).arg("usual"));
    assert_usual_counts(&report);
    assert_eq!(report["functions"][0]["module"], program.to_str().unwrap());
    let time = |of: &Value| of["nanoseconds"].as_u64().unwrap();
    assert!(time(&report["throws"]) > 650 && time(&report["backtraces"]) > 70);
    assert!(time(&report["throws"]) + time(&report["backtraces"]) < time(&report));

    assert_eq!(outcome.stdout, "done\n");
    assert!(outcome.stderr.starts_with("underpin: 650 throws in "), "{outcome:?}");
    for line in
        [" and 70 backtraces in ", "300  shop::OutOfStock\n", "200  shop::pay, in counted\n"]
    {
        assert!(outcome.stderr.contains(line), "{outcome:?}");
    }
}

#[test]
fn threads_and_children_are_counted_even_if_they_are_killed() {
    let script = r#""$0" crowd; "$0" crowd"#;
    let (_, report) = stat(|run| run.args(["sh", "-c", script]).arg(counted().build()));
    assert_eq!(report["throws"]["count"], 40_002);
    assert_eq!(rows(&report["types"]), [("shop::OutOfStock", 40_002)]);
    assert_eq!(misses(&report), []);
}

#[test]
fn run_inside_the_command_is_counted() {
    let (_, report) =
        stat(|run| run.arg(dist::cli()).arg("run").arg(counted().build()).arg("usual"));
    assert_usual_counts(&report);
}

#[test]
fn program_in_a_sandbox_is_counted() {
    let (_, report) = stat(|run| run.arg(counted().build()).arg("sandbox").arg(library().build()));
    assert_eq!(report["status"], 0);
    assert_eq!(rows(&report["functions"]), [("shop::buy", 100)]);
}

#[test]
fn stripped_program_has_addresses_for_names() {
    let (scratch, program) = (Scratch::new("stat"), counted().build());
    let stripped = scratch.copy(&program, "stripped \x1b[2J");
    binutils("strip", &[], &stripped);
    let (outcome, report) = stat(|run| run.arg(&stripped).arg("usual"));
    assert_eq!(rows(&report["types"])[0], ("shop::OutOfStock", 300));
    let commonest = &report["functions"][0];
    assert!(commonest["name"].is_null() && commonest["count"] == 300);
    let address = format!("{:#x}", commonest["address"].as_u64().unwrap());
    assert!(binutils("addr2line", &["-Cf", &address, "-e"], &program).starts_with("shop::buy"));
    assert!(outcome.stderr.contains(&address) && !outcome.stderr.contains('\x1b'), "{outcome:?}");
}

#[test]
fn slow_frames_are_listed_with_their_reasons() {
    let program = counted().build();
    let (outcome, report) = stat(|run| run.arg(&program).arg("slow"));
    let expected = [("evaluated", 100), ("handler_asked", 100), ("no_tables", 1)];
    let mut found = misses(&report);
    found.sort();
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for ((kind, module, count), expected) in found.into_iter().zip(expected) {
        // The first throws may walk twice.
        let is_close = (expected.1..expected.1 + 3).contains(&count.unwrap());
        assert!((kind, &module) == (expected.0, &program) && is_close, "{report}");
    }
    assert!(outcome.stderr.contains("has no unwind tables"), "{outcome:?}");
}

#[test]
fn opened_library_is_listed_only_if_it_misses() {
    let kinds = |way: &str, library: &Path| {
        let (_, report) = stat(|run| {
            run.dir(library.parent().unwrap()).arg(counted().build()).args([way, "./libcounted.so"])
        });
        assert_eq!(report["throws"]["count"], 100);
        assert!(misses(&report).iter().all(|miss| miss.1 == library), "{report}");
        Vec::from_iter(misses(&report).iter().map(|miss| miss.0.to_owned()))
    };
    assert_eq!(kinds("open", &library().build()), [""; 0]);
    assert_eq!(kinds("open", &library().flag("-DNO_ROOM").build()), ["uncached"]);
    assert!(kinds("reopen", &library().build()).contains(&"read_again".into()));
    let own = library().flags(["-DOWN_THROW", "-static-libgcc", "-static-libstdc++"]);
    assert!(kinds("open", &own.build()).contains(&"static_unwinder".into()));
}

#[test]
fn program_that_cannot_be_counted_is_not_reported_as_quiet() {
    let ours = counted().link_arg(dist::static_unwinder());
    for own in [counted().flags(["-static-libgcc", "-static-libstdc++"]).build(), ours.build()] {
        let (_, report) = stat(|run| run.arg(&own).arg("usual"));
        assert_eq!(misses(&report), [("static_unwinder", own, None)]);
    }

    let (outcome, report) = stat(|run| run.arg(counted().flag("-static").build()).arg("usual"));
    assert!(outcome.status.success() && outcome.stdout == "done\n" && report["counted"] == false);
    assert!(outcome.stderr.contains("nothing was counted"), "{outcome:?}");
}

#[test]
fn rust_panics_are_counted() {
    let scratch = Scratch::new("stat");
    let (rustc, program) = (tool::require("rustc", "rustc"), scratch.join("panics"));
    Run::host(rustc).arg(fixture_path!("panics.rs")).arg("-o").arg(&program).stdout();
    let (_, report) = stat(|run| run.arg(&program));
    assert_eq!(rows(&report["types"]), [("Rust panic", 40)]);
    assert_eq!(rows(&report["functions"]), [("panics::first_of", 40)]);
    assert!(matches!(&misses(&report)[..], [("other_runtime", module, _)] if *module == program));
}

#[test]
fn status_and_streams_are_the_commands() {
    let (outcome, report) =
        stat(|run| run.args(["A=b", "sh", "-c", "echo $A; cat; exit 7"]).stdin("in\n"));
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(7), "b\nin\n"));
    assert!(report["status"] == 7 && report["signal"].is_null() && report["counted"] == true);
    assert!(outcome.stderr.starts_with("underpin: 0 throws and 0 backtraces;"), "{outcome:?}");

    let (outcome, report) = stat(|run| run.args(["sh", "-c", "kill -PIPE $$"]));
    assert!(outcome.signal() == Some(libc::SIGPIPE) && report["signal"] == libc::SIGPIPE);

    let state = ["sh", "-c", "ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"];
    assert_eq!(underpin(&["stat"]).args(state).stdout(), Run::host("env").args(state).stdout());
}

#[test]
fn own_failures_come_before_the_command_runs() {
    let outcome = underpin(&["stat", "no-such-program"]).outcome();
    assert!(
        outcome.status.code() == Some(127) && outcome.stderr.lines().count() == 1,
        "{outcome:?}"
    );
    let outcome = underpin(&["stat", "--json", "/no/such/folder/file", "echo", "ran"]).outcome();
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(125), ""));
    assert!(outcome.stderr.contains("/no/such/folder/file"), "{outcome:?}");
    assert_eq!(underpin(&["stat"]).outcome().status.code(), Some(125));
}

#[test]
fn command_that_is_told_to_stop_is_still_reported() {
    let script = r#""$0" usual; exec sleep 600"#;
    let mut command = underpin(&["stat", "sh", "-c", script]).arg(counted().build()).command();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: it is our own child, and has not been waited for.
    unsafe { libc::kill(child.id() as _, libc::SIGTERM) };
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGTERM));
    assert!(output.stderr.starts_with(b"underpin: 650 throws"));
}

/// As for a daemon that starts programs after the command has ended.
#[test]
fn variable_that_leads_elsewhere_changes_nothing() {
    let scratch = Scratch::new("stat");
    let file = scratch.write("other", "contents");
    for value in [format!("{:016x}{}", 1, file.display()), "0123/missing".into(), String::new()] {
        let run = underpin(&["stat", &format!("UNDERPIN_STAT={value}")]).arg(counted().build());
        let outcome = run.arg("usual").outcome();
        assert!(outcome.stdout == "done\n" && outcome.stderr.contains("nothing was counted"));
    }
    assert_eq!(paths::read(file), b"contents");
}

#[test]
fn only_the_unwinders_of_stat_have_any_counting_in_them() {
    let counts = |file: &Path| {
        let symbols = binutils("nm", &["--demangle"], file);
        symbols.contains("::counter::") || symbols.contains("::observer::")
    };
    assert!(counts(&dist::cli().with_file_name("../lib/underpin/stat/libgcc_s.so.1")));
    assert!(
        ![dist::libgcc_s(), dist::libunwind(), dist::static_unwinder()].into_iter().any(counts)
    );
}

//! What the tests of the `underpin` command share.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod matrix;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Outcome, Run, Target, dist, fixture_path};

/// The command from the dist tree, with its first arguments.
pub fn underpin(args: &[&str]) -> Run {
    Run::host(dist::cli()).args(args)
}

/// What an inspector prints with `--json`, whatever its exit status.
#[track_caller]
pub fn json(inspector: &str, file: &Path, rest: &[&str]) -> Value {
    let outcome = underpin(&[inspector, "--json"]).arg(file).args(rest).outcome();
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}: {outcome:?}"))
}

/// The elements of a JSON array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}

/// A C++ or C fixture as a library that needs no other, so that it links for any architecture.
pub fn bare_library(source: &str, flags: &[&str]) -> Fixture {
    let library = Fixture::library("libfixture.so").source(fixture_path!(source));
    library.flags(["-O1", "-nostdlib", "-Wl,--eh-frame-hdr"]).flags(flags)
}

/// Runs one of binutils on a file.
pub fn binutils(tool: &str, args: &[&str], file: impl AsRef<OsStr>) -> String {
    Run::host(Target::CURRENT.gnu_tool(tool)).env("LC_ALL", "C").args(args).arg(file).stdout()
}

/// The most memory that the command takes to report on a file.
pub fn peak_kilobytes(args: &[&str], file: &Path) -> u64 {
    let measure = Fixture::program("peak").source(fixture_path!("peak_memory.c")).build();
    Run::new(measure).arg(dist::cli()).args(args).arg(file).stdout().trim().parse().unwrap()
}

/// The real paths in a loader's list of a program's libraries.
pub fn files_in_list(list: &str) -> BTreeSet<PathBuf> {
    let paths = list.lines().filter_map(|line| line[line.find('/')?..].rsplit_once(" ("));
    let paths = paths.map(|(path, _)| path.rsplit("=> ").next().unwrap());
    paths.map(|path| Path::new(path).canonicalize().unwrap()).collect()
}

/// The same from the output of `deps --json`.
pub fn files_in_report(report: &str) -> BTreeSet<PathBuf> {
    let report: Value = serde_json::from_str(report).unwrap();
    let paths = items(&report["modules"])[1..].iter().map(|it| it["path"].as_str().unwrap());
    paths.map(|path| Path::new(path).canonicalize().unwrap()).collect()
}

/// A program that throws, catches, and prints which files supplied its unwinder and loader.
pub fn whose_runtime() -> PathBuf {
    Fixture::program("whose").source(fixture_path!("whose_runtime.cc")).build()
}

/// A stand-in for a future `libgcc_s.so.1`. Its one function has a version that ours lacks.
pub fn newer_libgcc() -> PathBuf {
    let script = format!("-Wl,--version-script={}", fixture_path!("future.map").display());
    let source = "int __future_helper(void) { return 0; }";
    let library = Fixture::library("libgcc_s.so.1").generated("future.c", source);
    library.link_args([&script, "-Wl,-soname,libgcc_s.so.1"]).build()
}

/// The two ways to run a program: on our interpreter, and on glibc's.
pub const MODES: [&[&str]; 2] = [&["run"], &["run", "--system-loader"]];

/// What [`whose_runtime`] prints on our unwinder, in one of the [`MODES`].
pub fn on_underpin(mode: &[&str]) -> String {
    let folder = dist::libgcc_dir().canonicalize().unwrap();
    let loader = match mode.contains(&"--system-loader") {
        true => "/lib64/ld-linux-x86-64.so.2".into(),
        false => folder.join("ld-underpin.so"),
    };
    format!("caught\n{}/libgcc_s.so.1\n{}\n", folder.display(), loader.display())
}

/// Requires that all that `underpin run` said was one line, with `message` in it.
#[track_caller]
pub fn assert_told(outcome: &Outcome, message: &str) {
    let is_one_line =
        outcome.stderr.starts_with("underpin: ") && outcome.stderr.lines().count() == 1;
    assert!(is_one_line && outcome.stderr.contains(message), "{outcome:?}");
}

/// Each row of a function's exception table that has a landing pad, as its `type` column.
pub fn handlers(file: &Path, function: &str) -> Vec<String> {
    let text = underpin(&["eh"]).arg(file).arg(function).stdout();
    let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row.len() > 3 && row[..3].iter().all(|w| w.starts_with("0x")));
    rows.map(|row| row[3..].join(" ")).collect()
}

/// Requires the handlers that `handlers.cc` spells out.
#[track_caller]
pub fn assert_handlers_of_fixture(file: &Path) {
    assert_eq!(handlers(file, "foo").first().map(String::as_str), Some("catch char const*"));
    let several = handlers(file, "several");
    let caught: Vec<_> = several.iter().filter(|row| row.starts_with("catch")).take(4).collect();
    let expected =
        ["catch Exported", "catch (anonymous namespace)::Local", "catch int", "catch ..."];
    assert_eq!(caught, expected, "{file:?}");
    assert_eq!(handlers(file, "guarded")[0], "cleanup");
    let specified = handlers(file, "specified");
    let orders = ["specification throw(int, Exported)", "specification throw(Exported, int)"];
    assert!(specified.iter().any(|row| orders.contains(&row.as_str())), "{specified:?}");
}

/// Requires the bases and virtual functions that `classes.cc` spells out.
#[track_caller]
pub fn assert_classes_of_fixture(file: &Path) {
    let square = &json("vtables", file, &["Square"])["classes"][0];
    let bases = items(&square["bases"]).iter().map(|b| (b["name"].as_str(), b["virtual"] == true));
    let expected = [(Some("Shape"), false), (Some("Named"), false), (Some("Counted"), true)];
    assert_eq!(bases.collect::<Vec<_>>(), expected, "{file:?}");
    let slot = |table: usize, slot: usize| square["tables"][table]["slots"][slot]["name"].as_str();
    assert_eq!(slot(0, 2), Some("Square::area() const"));
    assert_eq!(slot(0, 3), Some("Square::name() const"));
    assert_eq!(slot(1, 0), Some("non-virtual thunk to Square::name() const"));
    assert_eq!(slot(2, 0), Some("Counted::retain()"));
    let shape = &json("vtables", file, &["_ZTV5Shape"])["classes"][0];
    assert_eq!(shape["tables"][0]["slots"][2]["pure"], true);
}

/// A program that throws and traces a known number of times.
pub fn counted() -> Fixture {
    Fixture::program("counted").source(fixture_path!("counted.cc")).flags(["-O2", "-pthread"])
}

/// How `underpin stat` ends, and its JSON, for the command that `complete` adds.
pub fn stat(complete: impl FnOnce(Run) -> Run) -> (Outcome, Value) {
    let scratch = Scratch::new("stat");
    let outcome = complete(underpin(&["stat", "--json"]).arg(scratch.join("json"))).outcome();
    let report = serde_json::from_slice(&paths::read(scratch.join("json")));
    let report = report.unwrap_or_else(|error| panic!("{error}: {outcome:?}"));
    (outcome, report)
}

/// The names and counts in one of that report's lists.
pub fn rows(list: &Value) -> Vec<(&str, u64)> {
    let rows = items(list).iter();
    rows.map(|it| (it["name"].as_str().unwrap_or("?"), it["count"].as_u64().unwrap())).collect()
}

/// Requires what [`counted`] spells out for `usual`.
#[track_caller]
pub fn assert_usual_counts(report: &Value) {
    assert!(report["throws"]["count"] == 650 && report["backtraces"]["count"] == 70, "{report}");
    let types = ["shop::OutOfStock", "std::runtime_error", "std::out_of_range", "std::range_error"];
    let functions = ["shop::buy", "shop::pay", "shop::look_up", "shop::throw_again"];
    for (list, names) in [("types", types), ("functions", functions)] {
        assert_eq!(rows(&report[list]), Vec::from_iter(names.into_iter().zip([300, 200, 100, 50])));
    }
    assert!(items(&report["missed"]).is_empty() && report["unrecorded"] == 0, "{report}");
}

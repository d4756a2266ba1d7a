//! `underpin check`, whose answer must be what `underpin run` then does.

use std::path::Path;

use crate::handover::needs_newer_helper;
use crate::support::{binutils, items, json, underpin, whose_runtime};
use serde_json::Value;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist, fixture_path};

/// The report, which must be the same once the file is stripped, and agree with the status.
#[track_caller]
fn check(file: &Path) -> Value {
    let scratch = Scratch::new("check");
    let copy = scratch.copy(file, "file");
    let report = json("check", &copy, &[]);
    binutils("strip", &[], &copy);
    assert_eq!(json("check", &copy, &[]), report, "{file:?}");
    let outcome = underpin(&["check"]).arg(&copy).outcome();
    let (status, answer) = if report["ours"] == true { (0, ": yes, ") } else { (1, ": no, ") };
    assert!(
        outcome.status.code() == Some(status) && outcome.stdout.contains(answer),
        "{outcome:?}"
    );
    assert_eq!(outcome.stdout.matches("What to do: ").count(), items(&report["obstacles"]).len());
    report
}

#[track_caller]
fn obstacles(file: &Path) -> Vec<String> {
    let kind = |obstacle: &Value| obstacle["kind"].as_str().unwrap().to_owned();
    items(&check(file)["obstacles"]).iter().map(kind).collect()
}

fn program() -> Fixture {
    Fixture::program("thrower").source(fixture_path!("traced_throw.cc"))
}

fn library() -> Fixture {
    Fixture::library("libthrower.so").source(fixture_path!("traced_throw.cc"))
}

#[test]
fn answer_is_what_happens_in_a_run() {
    let ours = dist::static_unwinder().to_str().unwrap();
    let named = format!("-Wl,--dynamic-linker={}", dist::interpreter().display());
    let rpath = format!("-Wl,-rpath,{}", dist::libgcc_dir().display());
    for (flags, expected) in [
        (&[][..], &[][..]),
        (&["-static-libstdc++"], &[]),
        (&["-static-libstdc++", "-static-libgcc"], &["static_unwinder"]),
        (&["-static-libstdc++", "-static-libgcc", ours], &[]),
        (&["-static"], &["not_served"]),
        (&["-static", ours], &[]),
        (&[ours], &[]),
        (&[&named], &[]),
        (&[&rpath], &[]),
    ] {
        let file = program().link_args(flags).build();
        assert_eq!(obstacles(&file), expected, "{flags:?}");
        let report = check(&file);
        let said =
            [&report["ours"], &report["already_ours"]].map(|is_ours| match is_ours == true {
                true => "Underpin\n",
                false => "another\n",
            });
        let happened = [underpin(&["run"]).arg(&file), Run::new(&file)].map(|run| run.stdout());
        assert_eq!(happened, said, "{flags:?}");
    }
}

#[test]
fn static_libgcc_is_found_in_a_library_and_through_its_user() {
    assert_eq!(obstacles(&library().build()), [""; 0]);
    for flags in [&["-static-libgcc"][..], &["-static-libgcc", "-static-libstdc++"]] {
        let library = library().link_args(flags).build();
        assert_eq!(obstacles(&library), ["static_unwinder"]);
        let report = check(&program().needs(&library).build());
        assert_eq!(report["obstacles"][0]["path"], library.to_str().unwrap());
    }
}

#[test]
fn program_that_lists_modules_and_catches_everything_has_no_unwinder() {
    let source = "#include <link.h>
        int main() { dl_iterate_phdr([](auto...) { return 0; }, 0); try { throw 1; } catch (...) {} }";
    let program = Fixture::program("lister").generated("lister.cc", source).flag("-O2");
    assert_eq!(obstacles(&program.build()), [""; 0]);
}

/// The program that opens it may have libgcc's, which then comes first.
#[test]
fn library_that_only_offers_our_unwinder_needs_a_run() {
    let report = check(&library().link_arg(dist::static_unwinder()).build());
    assert!(report["ours"] == true && report["already_ours"] == false, "{report}");
}

#[test]
fn library_path_is_seen_to_work_or_to_lose_to_an_rpath() {
    let report = |file: &Path| {
        let run =
            underpin(&["check", "--json"]).arg(file).env("LD_LIBRARY_PATH", dist::libgcc_dir());
        serde_json::from_str::<Value>(&run.stdout()).unwrap()
    };
    assert_eq!(report(&whose_runtime())["already_ours"], true);
    let as_in_conda =
        program().link_arg("-Wl,--disable-new-dtags,-rpath,/usr/lib/x86_64-linux-gnu");
    let report = report(&as_in_conda.build());
    assert!(report["already_ours"] == false && report["unwinder"]["reason"] == "RPATH", "{report}");
}

#[test]
fn other_obstacles_are_named() {
    assert_eq!(obstacles(&needs_newer_helper(true)), ["newer_libgcc"]);

    let scratch = Scratch::new("obstacles");
    let absent = Fixture::library("libabsent.so").generated("absent.c", "int absent;").build();
    let absent = scratch.copy(absent, "libabsent.so");
    let lacking = program().needs(&absent).build();
    std::fs::remove_file(absent).unwrap();
    assert_eq!(obstacles(&lacking), ["missing_library"]);

    let mut foreign = paths::read(whose_runtime());
    foreign[18] = 183;
    let report = json("check", &scratch.write("foreign", foreign), &[]);
    assert_eq!(report["obstacles"][0]["reason"], "it is for aarch64");
}

#[test]
fn another_shared_unwinder_gives_way_in_a_program_but_not_in_a_library() {
    let source = "#include <stdlib.h>\nvoid _Unwind_RaiseException(void) { abort(); }";
    let rival = Fixture::library("libunwind.so.8").generated("rival.c", source).build();
    assert_eq!(obstacles(&library().needs(&rival).build()), ["other_unwinder"]);
    let program = program().needs(&rival).build();
    assert_eq!(obstacles(&program), [""; 0]);
    assert_eq!(Run::new(&program).outcome().signal(), Some(libc::SIGABRT));
    assert_eq!(underpin(&["run"]).arg(program).stdout(), "Underpin\n");
}

#[test]
fn takes_a_name_on_the_path_and_a_script() {
    let report = json("check", "true".as_ref(), &[]);
    assert!(report["ours"] == true && report["throws"] == false, "{report}");

    let scratch = Scratch::new("script");
    let script = scratch.write("script", format!("#!{}\n", whose_runtime().display()));
    Run::host("chmod").arg("+x").arg(&script).stdout();
    assert_eq!(json("check", &script, &[])["path"], whose_runtime().to_str().unwrap());
    assert!(underpin(&["check"]).arg(&script).stdout().contains("the script's interpreter"));

    let outcome = underpin(&["check", "no-such-program"]).outcome();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("No such file"));
}

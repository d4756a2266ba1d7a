//! The command line and the environment.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use crate::support::{answer, directly, folder, interpreter, naming, program, witnessed};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist};

/// Prints its arguments, its environment and `answer()`, which is 1 if nothing interferes.
pub fn reporter() -> Fixture {
    program("environment.c").needs(answer("answer", 1).build())
}

#[track_caller]
fn answer_of(run: Run) -> String {
    let output = witnessed("ld-underpin.so", run.outcome()).stdout;
    output.lines().find_map(|line| line.strip_prefix("answer ")).expect(&output).to_owned()
}

#[test]
fn program_sees_only_its_own_arguments_and_environment() {
    let program = reporter().build();
    let expected = Run::new(&program).args(["--trace", "", "--"]).stdout();
    let plain = directly().args(["--library-path", "/absent", "--"]).arg(&program);
    assert_eq!(plain.args(["--trace", "", "--"]).stdout(), expected);
    let renamed = directly().args(["--argv0", "-other"]).arg(&program).arg("one").stdout();
    assert!(renamed.starts_with("argument -other\nargument one\nvariable "), "{renamed}");
}

#[test]
fn library_path_and_preloads_come_from_either_place() {
    let program = reporter().build();
    let [two, three] = [2, 3].map(|number| answer("answer", number).build());
    let plain = directly().arg(&program);
    assert_eq!(answer_of(plain.clone()), "1");
    assert_eq!(answer_of(plain.clone().env("LD_LIBRARY_PATH", folder(&two))), "2");
    assert_eq!(answer_of(plain.env("LD_PRELOAD", &two)), "2");
    let option = |name, value: &Path| directly().arg(name).arg(value).arg(&program);
    assert_eq!(answer_of(option("--preload", &three)), "3");
    assert_eq!(answer_of(option("--preload", &three).env("LD_PRELOAD", &two)), "2");
    let both = option("--library-path", folder(&three)).env("LD_LIBRARY_PATH", folder(&two));
    assert_eq!(answer_of(both), "3");
}

#[test]
fn argv0_cannot_stand_in_for_a_library() {
    let mut command = Run::new(naming(interpreter(), reporter())).command();
    let output = command.arg0("libanswer.so").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("\nanswer 1\n"), "{output:?}");
}

#[test]
fn missing_preload_is_only_a_warning() {
    let list = format!("libabsent.so: {}", answer("answer", 2).build().display());
    let run = directly().arg(reporter().build()).env("LD_PRELOAD", list);
    assert!(run.outcome().stderr.contains("not preloading libabsent.so: not found"));
    assert_eq!(answer_of(run), "2");
}

/// The system's list must not be touched, so this runs a copy that reads one of the test's own.
#[test]
fn preloads_of_the_system_come_last() {
    let (system, own) = (b"/etc/ld.so.preload\0", b"etc/ld.so.preload\0\0");
    let (scratch, mut bytes) = (Scratch::new("preload"), paths::read(interpreter()));
    let at = bytes.windows(system.len()).position(|window| window == system).unwrap();
    bytes[at..][..own.len()].copy_from_slice(own);
    let edited = scratch.write("edited", bytes);
    fs::set_permissions(&edited, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = scratch.copy(edited, "ld-underpin.so");

    let [two, three] = [2, 3].map(|number| answer("answer", number).build());
    let list = format!("# {}\nlibabsent.so\t{} # a remark\n", three.display(), two.display());
    scratch.write("etc/ld.so.preload", list);
    let run = Run::new(copy).arg(reporter().build()).dir(&*scratch);
    assert_eq!(run.outcome().stderr.matches("not preloading").count(), 1);
    assert_eq!(answer_of(run.clone()), "2");
    assert_eq!(answer_of(run.env("LD_PRELOAD", three)), "3");
}

#[test]
fn origin_is_the_folder_of_the_real_file() {
    let scratch = Scratch::new("origin");
    let library = scratch.copy(answer("answer", 4).build(), "real/lib/libanswer.so");
    let program = program("environment.c").link_arg("-L").link_arg(folder(&library));
    let program = program.link_args(["-lanswer", "-Wl,-rpath,$ORIGIN/../lib"]);
    scratch.copy(naming(interpreter(), program), "real/bin/program");
    symlink("real/bin/program", scratch.join("link")).unwrap();
    assert_eq!(answer_of(Run::new(scratch.join("link"))), "4");
    assert_eq!(answer_of(directly().arg("link").dir(&*scratch)), "4");

    scratch.copy(naming(interpreter(), reporter()), "real/bin/program");
    for (name, value) in
        [("LD_PRELOAD", "$ORIGIN/../lib/libanswer.so"), ("LD_LIBRARY_PATH", "$ORIGIN/../lib")]
    {
        assert_eq!(answer_of(Run::new(scratch.join("link")).env(name, value)), "4");
    }
}

#[test]
fn trace_explains_searches_and_bindings() {
    let program = reporter().build();
    let runs = [
        directly().arg("--trace").arg(&program),
        directly().arg(&program).env("UNDERPIN_TRACE", "1"),
    ];
    for trace in runs.map(|run| run.outcome().stderr) {
        let has =
            |start, end| trace.lines().any(|line| line.starts_with(start) && line.ends_with(end));
        assert!(has("underpin: search libanswer.so: ", "found"), "{trace}");
        assert!(has("underpin: search libc.so.6: ", "no such file or directory"), "{trace}");
        assert!(has("underpin: bind ", "libanswer.so"), "{trace}");
    }
    assert_eq!(
        directly().arg(&program).env("UNDERPIN_TRACE", "0").outcome().stderr.lines().count(),
        1
    );
}

#[test]
fn listing_the_libraries_runs_nothing() {
    let outcome = directly().arg(reporter().build()).env("LD_TRACE_LOADED_OBJECTS", "1").outcome();
    assert!(outcome.status.success() && outcome.stderr.is_empty(), "{outcome:?}");
    assert!(outcome.stdout.starts_with("\tlibanswer.so => /"), "{outcome:?}");
}

#[test]
fn unwinder_is_the_chosen_one_or_else_the_one_beside_the_interpreter() {
    let scratch = Scratch::new("unwinder");
    let (opens, needs) = (program("unwinder.c"), ["-Wl,--no-as-needed", "-lgcc_s"]);
    let used = |run: Run| PathBuf::from(run.stdout().trim_end());
    let alone = scratch.copy(interpreter(), "alone/ld-underpin.so");
    let chosen = scratch.copy(dist::libgcc_s(), "chosen.so");
    symlink(interpreter(), scratch.join("link.so")).unwrap();
    for program in [opens.clone(), opens.link_args(needs)] {
        let plain = program.build();
        assert_eq!(used(directly().arg(&plain)), dist::libgcc_s());
        assert_eq!(used(Run::new(scratch.join("link.so")).arg(&plain)), dist::libgcc_s());
        assert_eq!(used(Run::new(naming(interpreter(), program))), dist::libgcc_s());
        assert_eq!(used(directly().arg("--unwinder").arg(&chosen).arg(&plain)), chosen);
        assert_eq!(used(Run::new(&alone).arg(&plain)), used(Run::new(&plain)));
    }
}

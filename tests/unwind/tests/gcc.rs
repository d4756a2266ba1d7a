//! GCC's own exception tests, from Debian's source package. We must pass all that libgcc does.

mod support;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use support::witnessed;
use xtask::{Fixture, Run, dist, fixture_path, paths, tool};

/// The folders of tests, and how the names of those that concern us start.
const FOLDERS: [(&str, &str); 4] = [
    ("gcc/testsuite/g++.dg/eh", ""),
    ("gcc/testsuite/g++.old-deja/g++.eh", ""),
    ("gcc/testsuite/gcc.dg", "cleanup-"),
    ("libstdc++-v3/testsuite/18_support", ""),
];
const LIBRARY_TEST_HEADERS: &str = "libstdc++-v3/testsuite/util";

/// Fewer than this passing on libgcc means that this driver, not a test, is at fault.
const EXPECTED_AT_LEAST: usize = 190;

enum Verdict {
    Passed,
    /// It is for another system, needs more of DejaGnu than we imitate, or fails on libgcc.
    Excluded(&'static str),
    Failed(String),
}

fn main() {
    let root = sources();
    let mut tests = Vec::new();
    for (folder, prefix) in FOLDERS {
        find_tests(&root.join(folder), prefix, &mut tests);
    }
    tests.sort_by(|a, b| a.path.cmp(&b.path));

    let (next, passed, failed) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        while let Some(test) = tests.get(next.fetch_add(1, Ordering::Relaxed)) {
            let name = test.path.strip_prefix(&root).unwrap_or(&test.path).display();
            match test.run(&root) {
                Verdict::Passed => _ = passed.fetch_add(1, Ordering::Relaxed),
                Verdict::Excluded(reason) => println!("{name}: excluded, {reason}"),
                Verdict::Failed(how) => {
                    println!("{name}: FAILED with {how}");
                    failed.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let (passed, failed) = (passed.into_inner(), failed.into_inner());
    println!("of {} tests, libgcc passes {} and Underpin {passed}", tests.len(), passed + failed);
    assert_eq!(failed, 0);
    assert!(passed >= EXPECTED_AT_LEAST);
}

fn sources() -> PathBuf {
    tool::prepared("gcc-exception-tests", |folder| {
        let package = tool::unpacked(&["gcc-12-source"]).join("usr/src/gcc-12");
        let files = fs::read_dir(&package).expect("the package has this folder").flatten();
        let archive = files.map(|file| file.path()).find(|path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"gcc-12"))
        });
        tool::require("xz", "xz-utils");
        let tar = Run::host("tar").arg("-xf").arg(archive.expect("the package has GCC's archive"));
        let tar = tar.args(["--strip-components=1", "--wildcards"]).dir(folder);
        let tar = tar.args(FOLDERS.map(|(folder, prefix)| format!("*/{folder}/{prefix}*")));
        tar.arg(format!("*/{LIBRARY_TEST_HEADERS}")).timeout(Duration::from_secs(600)).stdout();
    })
}

fn find_tests(folder: &Path, prefix: &str, tests: &mut Vec<Test>) {
    for entry in fs::read_dir(folder).expect("the archive has this folder").flatten() {
        let path = entry.path();
        if path.is_dir() {
            find_tests(&path, prefix, tests);
        } else if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            let test = Test { text: String::from_utf8_lossy(&paths::read(&path)).into(), path };
            tests.extend(test.is_wanted().then_some(test));
        }
    }
}

struct Test {
    path: PathBuf,
    text: String,
}

impl Test {
    /// What follows each `name`, up to the end of its line.
    fn directives(&self, name: &str) -> impl Iterator<Item = &str> {
        self.text.lines().filter_map(move |line| Some(line.split_once(name)?.1.trim()))
    }

    fn is_library_test(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "cc")
            && self.path.components().any(|part| part.as_os_str() == "18_support")
    }

    /// The compiler's tests run only if they say so, and the library's unless they say otherwise.
    fn is_wanted(&self) -> bool {
        let runs = self.directives("dg-do ").next().map(|action| action.starts_with("run"));
        runs.unwrap_or_else(|| self.is_library_test())
    }

    /// The words of the directives of this name that are not for some particular target.
    fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let general = self.directives(name).filter(|rest| !rest.contains("{ target"));
        let words = general.flat_map(|rest| rest.split(['"', ' ']).take_while(|word| *word != "}"));
        words.filter(|word| !word.is_empty())
    }

    fn standard(&self) -> Option<&'static str> {
        let selects = |selector| self.directives("dg-do ").any(|rest| rest.contains(selector));
        match self.path.extension()?.to_str()? {
            "c" => None,
            _ if selects("! c++11") => Some("-std=gnu++98"),
            _ if selects("c++2") => Some("-std=gnu++20"),
            _ if selects("c++17") => Some("-std=gnu++17"),
            _ => Some("-std=gnu++14"),
        }
    }

    fn run(&self, root: &Path) -> Verdict {
        let witness = Fixture::object().source(fixture_path!("support/witness.c"));
        let mut program = Fixture::program("test").source(&self.path);
        for source in self.words("{ dg-additional-sources ") {
            program = program.source(self.path.with_file_name(source));
        }
        let program = (program.flags(["-w", "-pthread"]).flags(self.standard()))
            .flags(self.words("{ dg-options ").chain(self.words("{ dg-additional-options ")))
            .flags(["-I".as_ref(), root.join(LIBRARY_TEST_HEADERS).as_os_str()])
            .link_arg(witness.flags(["-fPIC", "-DREPORT_AT_START"]).build())
            .link_args(["-Wl,--no-as-needed", "-lgcc_s"]);
        let Ok(program) = program.try_build() else {
            return Verdict::Excluded("it does not build here");
        };

        let run = Run::new(program).timeout(Duration::from_secs(30));
        match run.try_outcome() {
            Ok(outcome) if outcome.status.success() && witnessed(&outcome, "system") => {}
            _ => return Verdict::Excluded("it fails on libgcc"),
        }
        match run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).try_outcome() {
            Ok(outcome) if outcome.status.success() && witnessed(&outcome, "underpin") => {
                Verdict::Passed
            }
            Ok(outcome) | Err(outcome) => Verdict::Failed(format!("{outcome:?}")),
        }
    }
}

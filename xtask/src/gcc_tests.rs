//! GCC's own tests, from Debian's source package, with as much of DejaGnu as they need.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::{Fixture, Run, paths, tool};

/// A folder of tests, and how the names of those that concern us start.
pub type Folder = (&'static str, &'static str);

/// The tests of exceptions, and of the language's support library.
pub const EXCEPTIONS: [Folder; 4] = [
    ("gcc/testsuite/g++.dg/eh", ""),
    ("gcc/testsuite/g++.old-deja/g++.eh", ""),
    ("gcc/testsuite/gcc.dg", "cleanup-"),
    ("libstdc++-v3/testsuite/18_support", ""),
];

/// The tests of run-time type information, and of the rest of the C++ ABI's functions.
pub const TYPES: [Folder; 6] = [
    ("gcc/testsuite/g++.dg/rtti", ""),
    ("gcc/testsuite/g++.old-deja/g++.abi", "cxa_vec"),
    ("gcc/testsuite/g++.old-deja/g++.abi", "ptrflags"),
    ("gcc/testsuite/g++.old-deja/g++.abi", "vmihint"),
    ("gcc/testsuite/g++.old-deja/g++.mike", "dyncast"),
    ("gcc/testsuite/g++.old-deja/g++.other", "dyncast"),
];

const LIBRARY_TEST_HEADERS: &str = "libstdc++-v3/testsuite/util";

/// What came of a test.
#[derive(Debug)]
pub enum Verdict {
    /// It passed on GCC's runtime and on ours.
    Passed,
    /// It is for another system, needs more of DejaGnu than we imitate, or fails on GCC's runtime.
    Excluded(&'static str),
    /// It failed only on ours, in this way.
    Failed(String),
}

/// Judges every test of `folders`, and panics if one fails. It also does if fewer than `at_least` pass,
/// since the driver is then at fault.
pub fn run(folders: &[Folder], at_least: usize, judge: impl Fn(&Test) -> Verdict + Sync) {
    let mut tests = Vec::new();
    for (folder, prefix) in folders {
        find_tests(&SOURCES.join(folder), prefix, &mut tests);
    }
    tests.sort_by(|a, b| a.path.cmp(&b.path));

    let (next, passed, failed) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        while let Some(test) = tests.get(next.fetch_add(1, Ordering::Relaxed)) {
            let name = test.path.strip_prefix(&*SOURCES).unwrap_or(&test.path).display();
            match judge(test) {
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
    println!(
        "of {} tests, GCC's runtime passes {} and Underpin {passed}",
        tests.len(),
        passed + failed
    );
    assert_eq!(failed, 0);
    assert!(passed >= at_least);
}

static SOURCES: LazyLock<PathBuf> = LazyLock::new(|| {
    tool::prepared("gcc-tests", |folder| {
        let package = tool::unpacked(&["gcc-12-source"]).join("usr/src/gcc-12");
        let files = fs::read_dir(&package).expect("the package has this folder").flatten();
        let archive = files.map(|file| file.path()).find(|path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"gcc-12"))
        });
        tool::require("xz", "xz-utils");
        let tar = Run::host("tar").arg("-xf").arg(archive.expect("the package has GCC's archive"));
        let tar = tar.args(["--strip-components=1", "--wildcards"]).dir(folder);
        let tar = tar.args(
            EXCEPTIONS.iter().chain(&TYPES).map(|(folder, prefix)| format!("*/{folder}/{prefix}*")),
        );
        tar.arg(format!("*/{LIBRARY_TEST_HEADERS}")).timeout(Duration::from_secs(600)).stdout();
    })
});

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

/// A test that is meant to be run.
#[derive(Debug)]
pub struct Test {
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

    /// The test as a program, with the options that it asks for.
    pub fn program(&self) -> Fixture {
        let mut program = Fixture::program("test").source(&self.path);
        for source in self.words("{ dg-additional-sources ") {
            program = program.source(self.path.with_file_name(source));
        }
        (program.flags(["-w", "-pthread"]).flags(self.standard()))
            .flags(self.words("{ dg-options ").chain(self.words("{ dg-additional-options ")))
            .flags(["-I".as_ref(), SOURCES.join(LIBRARY_TEST_HEADERS).as_os_str()])
    }
}

//! One program, run on glibc's loader and in each way that it can come to run on ours.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use xtask::{Fixture, Outcome, Run, dist};

use super::glibc::{Glibc, LOADER};
use super::{directly, interpreter, naming, witnessed};

#[derive(Clone)]
pub struct Case {
    pub program: Fixture,
    pub arguments: Vec<PathBuf>,
    pub variables: Vec<(&'static str, PathBuf)>,
    pub library_path: Vec<PathBuf>,
    pub status: i32,
}

impl Case {
    pub fn new(program: Fixture) -> Self {
        Self { program, arguments: vec![], variables: vec![], library_path: vec![], status: 0 }
    }

    pub fn opening(self, library: Fixture) -> Self {
        Self { arguments: vec![library.build()], ..self }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// On glibc's loader, on ours as a command, and on ours as its `PT_INTERP`.
    fn runs(&self, glibc: &Glibc) -> [Run; 3] {
        let (plain, named) = (self.program.build(), naming(interpreter(), self.program.clone()));
        [glibc.reference(&plain), directly().arg(plain), Run::new(named)].map(|run| {
            let run = glibc.select(run, &self.library_path).args(&self.arguments);
            self.variables.iter().fold(run, |run, (name, value)| run.env(name, value))
        })
    }

    /// Under `underpin run`, which takes the process over from glibc's loader.
    pub fn launched(&self, glibc: &Glibc) -> Run {
        let folders = env::join_paths(&self.library_path).expect("no colons").into();
        let folders = (!self.library_path.is_empty()).then_some(("LD_LIBRARY_PATH", folders));
        let settings = (self.variables.iter().chain(&folders))
            .map(|(name, value)| [OsString::from(name), value.into()].join("=".as_ref()));
        let run = glibc.with_modules(Run::new(dist::cli())).arg("run").args(settings);
        run.arg(glibc.linked(self.program.clone())).args(&self.arguments)
    }

    /// Runs it in all four ways, and returns the output on which they agree.
    #[track_caller]
    pub fn compare(&self, glibc: &Glibc) -> String {
        let [reference, command, named] = self.runs(glibc);
        let expected = witnessed(LOADER, reference.outcome());
        assert_eq!(expected.status.code(), Some(self.status), "on glibc: {expected:?}");
        for run in [command, named, self.launched(glibc)] {
            assert_eq!(witnessed("ld-underpin.so", run.outcome()), expected, "{run:?}");
        }
        expected.stdout
    }

    /// Checks that no loader starts it, and that each says these `words`.
    #[track_caller]
    pub fn refused_by_all(&self, glibc: &Glibc, words: &str) {
        self.runs(glibc).iter().for_each(|run| super::assert_refused(run, &[words]));
    }

    /// Checks that only ours refuses it, with these `words`, and returns how it then ends under
    /// `underpin run`, which has given the process back to glibc's loader.
    #[track_caller]
    pub fn refused_by_ours(&self, glibc: &Glibc, words: &str) -> Outcome {
        let [reference, ours @ ..] = self.runs(glibc);
        ours.iter().for_each(|run| super::assert_refused(run, &[words]));
        let launched = witnessed(LOADER, self.launched(glibc).outcome());
        assert!(launched.status.success() && launched.stderr.contains(words), "{launched:?}");
        assert_eq!(launched.stdout, reference.stdout());
        launched
    }
}

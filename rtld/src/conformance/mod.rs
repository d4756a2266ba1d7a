//! Checks that a [`Platform`] does what the loader counts on. Run them on a new operating system
//! before anything else: they need no heap, no thread-local storage and no dynamic linking.
//!
//! ```
//! use underpin_rtld::{Platform, conformance::Kit};
//!
//! fn check(platform: &'static dyn Platform, console: &mut dyn core::fmt::Write) -> bool {
//!     Kit::new(platform, [c"/lib/ld.so", c"/lib/libc.so"]).run(console).failed == 0
//! }
//! ```

mod files;
mod mapping;
mod memory;
mod threads;

use core::ffi::CStr;
use core::fmt;

use crate::platform::{OsError, Platform};
pub use threads::Task;

/// The checks, and what they are allowed to use.
#[derive(Clone, Copy)]
#[must_use]
pub struct Kit<'a> {
    platform: &'static dyn Platform,
    files: [&'a CStr; 2],
    spawn: Option<fn(&'static Task) -> bool>,
    may_set_thread_pointer: bool,
}

/// How many checks had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The platform did what it should.
    pub passed: usize,
    /// It did not.
    pub failed: usize,
    /// It lacks something optional, or the kit was not given what the check needs.
    pub skipped: usize,
}

type Check = fn(&Kit<'_>) -> Outcome;

const CHECKS: [(&str, Check); 18] = [
    ("the page size is a power of two", memory::page_size),
    ("pages are aligned, writable and apart", memory::allocation),
    ("freed pages can be allocated again", memory::reuse),
    ("too large an allocation is refused", memory::refusal),
    ("pages keep their contents when protected", memory::protection),
    ("pages can be executed", memory::execution),
    ("a missing file is NotFound", files::missing),
    ("reads start at their offset", files::offsets),
    ("reads stop at the end of the file", files::end),
    ("two files can be open at once", files::two_at_once),
    ("closed files hold nothing", files::closing),
    ("status gives a file's size and identity", files::status),
    ("the working directory is absolute", files::current_directory),
    ("zeroed memory is mapped where it is asked for", mapping::zeroed),
    ("files are mapped privately", mapping::file),
    ("the thread pointer can be set", threads::thread_pointer),
    ("waiting threads let others run, and are woken", threads::waiting),
    ("each thread keeps its own thread pointer and id", threads::identities),
];

impl<'a> Kit<'a> {
    /// Checks for `platform`, on which `files` are the paths of two different ELF programs or
    /// shared libraries.
    pub fn new(platform: &'static dyn Platform, files: [&'a CStr; 2]) -> Self {
        Self { platform, files, spawn: None, may_set_thread_pointer: false }
    }

    /// Adds the checks that need threads. `spawn` starts one that calls [`Task::run`] and then ends,
    /// and says whether it could. 16 KiB of stack is enough.
    pub fn with_threads(self, spawn: fn(&'static Task) -> bool) -> Self {
        Self { spawn: Some(spawn), ..self }
    }

    /// Adds the checks that set the thread pointer.
    ///
    /// # Safety
    ///
    /// The thread that calls [`run`](Self::run), and those that the kit starts, use no thread-local
    /// storage from then on: their thread pointers are not put back.
    pub unsafe fn with_thread_pointer(self) -> Self {
        Self { may_set_thread_pointer: true, ..self }
    }

    /// Runs the checks, and writes a line about each to `log`. A check's name is written before it
    /// starts, because some mistakes show as a fault or a hang.
    pub fn run(&self, log: &mut dyn fmt::Write) -> Summary {
        let mut summary = Summary::default();
        for (name, check) in CHECKS {
            // The summary is right even if the log fails.
            _ = write!(log, "{name}: ");
            let outcome = check(self);
            *match outcome {
                Ok(()) => &mut summary.passed,
                Err(Stop::Skipped(_)) => &mut summary.skipped,
                Err(_) => &mut summary.failed,
            } += 1;
            _ = match outcome {
                Ok(()) => writeln!(log, "ok"),
                Err(Stop::Skipped(why)) => writeln!(log, "skipped, {why}"),
                Err(Stop::Wrong(what)) => writeln!(log, "FAILED, {what}"),
                Err(Stop::Refused(method, error)) => writeln!(log, "FAILED, {method}: {error}"),
            };
        }
        summary
    }
}

impl fmt::Debug for Kit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kit").field("files", &self.files).finish_non_exhaustive()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Why a check did not pass.
#[derive(Clone, Copy)]
enum Stop {
    Skipped(&'static str),
    Wrong(&'static str),
    /// The method of this name failed when it should have worked.
    Refused(&'static str, OsError),
}

type Outcome<T = ()> = Result<T, Stop>;

fn require(holds: bool, otherwise: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Stop::Wrong(otherwise)) }
}

fn from(method: &'static str) -> impl Fn(OsError) -> Stop {
    move |error| Stop::Refused(method, error)
}

//! `underpin stat`: runs a command on an unwinder that counts, and reports what it counted.

mod child;
mod memory;

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use underpin_libgcc::counts::VARIABLE;

use self::memory::Memory;
use crate::failure::{Failure, Result};
use crate::inspect::stat::Report;
use crate::run::{Launch, OWN_FAILURE};
use crate::runtime::{COUNTING_UNWINDER, Runtime};

#[derive(clap::Args)]
pub struct Options {
    /// Also write the whole report to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Any NAME=VALUE to set; then the program, found as the shell finds it, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<Infallible> {
    count(options).map_err(|failure| failure.with_status(OWN_FAILURE))
}

fn count(Options { json, mut command }: Options) -> Result<Infallible> {
    let unwinder = Runtime::locate()?.file(COUNTING_UNWINDER)?;
    // Whatever can fail does so before the program runs.
    let create = |path: PathBuf| match File::create(&path) {
        Ok(file) => Ok((file, path)),
        Err(error) => Err(Failure::io(&path, &error)),
    };
    let json = json.map(create).transpose()?;
    let memory = Memory::new().map_err(|error| Failure::io("shared memory", &error))?;
    let name = OsStr::from_bytes(VARIABLE.to_bytes());
    command.insert(0, [name, memory.address().as_ref()].join(OsStr::new("=")));

    // glibc's loader preloads the unwinder, so it sees the modules of programs that never ask for it.
    let launch = Launch { system_loader: true, unwinder: Some(unwinder), ..Launch::default() };
    let start = Instant::now();
    let become_command = || {
        // SAFETY: the child of a `fork` has one thread.
        let Err(failure) = unsafe { launch.execute(command) };
        memory.counts().is_unstarted.store(1, Relaxed);
        failure
    };
    // SAFETY: this command starts no thread.
    let status = unsafe { child::run(become_command) };
    let status = status.map_err(|error| Failure::io("a new process", &error))?;

    let report = Report::new(memory.counts(), status, start.elapsed());
    if memory.counts().is_unstarted.load(Relaxed) == 0 {
        // The status matters more than the text.
        let _ = report.write_text(&mut io::BufWriter::new(io::stderr()));
    }
    if let Some((file, path)) = json {
        let mut out = io::BufWriter::new(file);
        let written = report.write_json(&mut out).and_then(|()| out.flush());
        written.map_err(|error| Failure::io(&path, &error))?;
    }
    child::end_as(status)
}

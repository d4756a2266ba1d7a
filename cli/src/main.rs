//! The `underpin` command.

// Rust's usual start-up ignores SIGPIPE and opens closed standard descriptors. `run` must hand
// both on as it found them, and the inspectors want a closed pipe to end them quietly.
#![cfg_attr(not(test), no_main)]

mod bind;
mod failure;
mod input;
mod inspect;
mod run;
mod runtime;
mod stat;

use std::env;
use std::ffi::c_int;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use clap::{Parser, Subcommand, ValueEnum};

use crate::failure::{Failure, Result};
use crate::runtime::Runtime;

/// Runs programs on Underpin's loader, TLS and unwinder, and explains their ELF tables.
#[derive(Parser)]
#[command(name = "underpin", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on Underpin's loader, TLS and unwinder
    Run(run::Options),
    /// Say whether a program's or a library's throws would be Underpin's, and if not, why
    Check(inspect::Options),
    /// Run a program, and count its throws and backtraces
    Stat(stat::Options),
    /// Print where the unwinder or the interpreter is, for use in link flags
    Path {
        /// What to print the path of
        #[arg(value_enum, default_value = "dir", value_name = "WHAT")]
        of: Location,
    },
    /// Show exception tables and unwind rules
    Eh(inspect::eh::Options),
    /// Show each module's thread-local storage, and the layout around the thread pointer
    Tls(inspect::tls::Options),
    /// Show C++ classes: their bases, offsets and virtual functions
    Vtables(inspect::vtables::Options),
    /// Show the dependency tree, and any missing libraries, symbols and versions
    Deps(inspect::Options),
    /// Print the Rust traits for C++ classes, to call them or derive from them. It needs clang
    Bind(bind::Options),
}

#[derive(Clone, Copy, ValueEnum)]
enum Location {
    /// The folder that holds both, for an rpath or LD_LIBRARY_PATH
    Dir,
    /// libgcc_s.so.1
    Unwinder,
    /// ld-underpin.so, for --dynamic-linker
    Interpreter,
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> c_int {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(message) => return explain_usage(&message),
    };
    let result = match arguments.command {
        Command::Run(options) => run::run(options).map(|never| match never {}),
        Command::Check(options) => inspect::check::show(&options),
        Command::Stat(options) => stat::run(options).map(|never| match never {}),
        Command::Path { of } => print_path(of),
        Command::Eh(options) => inspect::eh::show(&options),
        Command::Tls(options) => inspect::tls::show(&options),
        Command::Vtables(options) => inspect::vtables::show(&options),
        Command::Deps(options) => inspect::deps::show(&options),
        Command::Bind(options) => bind::show(options),
    };
    result.err().map_or(0, |failure| {
        // If standard error is closed too, the status is all that can be said.
        let _ = writeln!(io::stderr(), "underpin: {}", failure.message);
        failure.status
    })
}

/// Prints the help, the version or a mistake in the arguments, and returns the exit status.
fn explain_usage(message: &clap::Error) -> c_int {
    let _ = message.print();
    // The usual 2 could be the program's own status, so `run` and `stat` have another, as `env` does.
    let is_run = env::args_os().nth(1).is_some_and(|command| command == "run" || command == "stat");
    if is_run && message.use_stderr() { run::OWN_FAILURE } else { message.exit_code() }
}

fn print_path(location: Location) -> Result<()> {
    let runtime = Runtime::locate()?;
    let path = match location {
        Location::Dir => runtime.folder,
        Location::Unwinder => runtime.file(runtime::UNWINDER)?,
        Location::Interpreter => runtime.file(runtime::INTERPRETER)?,
    };
    print(|out| out.write_all(&[path.as_os_str().as_bytes(), b"\n"].concat()))
}

/// Writes to standard output. A reader that has gone away is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::io("standard output", &error))
        }
        _ => Ok(()),
    }
}

//! What the user asks for, in the environment and on the command line.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;

use underpin_elf::Text;
use underpin_rtld::start::{Aux, Stack};

use crate::glibc::tunables;
use crate::handover::Handover;
use crate::linux::AT_SECURE;
use crate::linux::output::{self, Stream};
use crate::paths;

const USAGE: &str = "\
Usage: ld-underpin.so [OPTION]... [--] PROGRAM [ARGUMENT]...
Starts the dynamically linked program in the file PROGRAM.

  --argv0 NAME         give it NAME as argv[0]
  --library-path DIRS  search DIRS, in place of LD_LIBRARY_PATH
  --preload LIST       load the libraries in LIST first, after those of LD_PRELOAD
  --trace              explain each search and binding, as UNDERPIN_TRACE=1 does
  --unwinder PATH      load PATH whenever libgcc_s.so.1 is asked for
  --help               print this

A program that restarts itself through /proc/self/exe, as clang does, gets this file instead.
Start it with `underpin run`.";

#[derive(Default)]
pub struct Options {
    /// The program's file, if the interpreter was run as a command.
    pub program: Option<&'static CStr>,
    pub unwinder: Option<&'static CStr>,
    /// This file's path, if `underpin run` put it in the place of the program's own interpreter.
    pub own_path: Option<&'static CStr>,
    /// In that case, what the program's own interpreter had found out about the process.
    pub first_facts: &'static [u8],
    /// A copy: programs that set their title write over their arguments and environment.
    pub library_path: Vec<u8>,
    /// `LD_PRELOAD`, and `--preload`. These are used only before the program runs.
    pub preload: [&'static [u8]; 2],
    /// A copy of the tunable `glibc.cpu.hwcaps`, which bears on searches made before glibc is found.
    pub hwcaps: Vec<u8>,
    pub bind_now: bool,
    pub trace: bool,
    /// `LD_TRACE_LOADED_OBJECTS`: print the libraries and run nothing, as `ldd` expects.
    pub only_list: bool,
    /// The process has more privilege than the user who set its environment.
    pub is_secure: bool,
}

impl Options {
    /// Reads the options, and takes the interpreter's own arguments off the stack.
    pub fn take_from(stack: &mut Stack) -> Self {
        let is_secure = stack.auxiliary(AT_SECURE).is_some_and(|flag| flag != 0);
        let mut options = Self { is_secure, ..Self::default() };
        if !is_secure {
            options.read_environment(stack);
        }
        if let Some(handover) = Handover::receive(stack) {
            options.own_path = Some(handover.interpreter());
            options.unwinder = Some(handover.unwinder());
            options.first_facts = handover.facts();
            options.trace |= handover.trace;
        }
        // The kernel loaded no interpreter, so this one is the program that it was asked to run.
        if stack.auxiliary(Aux::INTERPRETER).unwrap_or(0) == 0 {
            if is_secure {
                output::fail(format_args!(
                    "ld-underpin.so: refusing to lend privileges to a program"
                ));
            }
            options.read_command_line(stack);
        }
        options
    }

    fn read_environment(&mut self, stack: &Stack) {
        for (name, value) in stack.variables(b"LD_").chain(stack.variables(b"UNDERPIN_")) {
            match name {
                b"LD_LIBRARY_PATH" => self.library_path = value.to_vec(),
                b"LD_PRELOAD" => self.preload[0] = value,
                b"LD_BIND_NOW" => self.bind_now = !value.is_empty(),
                b"LD_TRACE_LOADED_OBJECTS" => self.only_list = true,
                b"UNDERPIN_TRACE" => self.trace = !matches!(value, b"" | b"0"),
                b"LD_DEBUG" | b"LD_DYNAMIC_WEAK" | b"LD_PROFILE" if !value.is_empty() => {
                    tell_of_ignoring(name);
                }
                b"LD_AUDIT" if value.split(|&byte| byte == b':').any(is_foreign_auditor) => {
                    tell_of_ignoring(name);
                }
                _ => {}
            }
        }
        let hwcaps = tunables::settings(stack).filter(|(name, _)| *name == tunables::HWCAPS).last();
        self.hwcaps = hwcaps.map_or(Vec::new(), |(_, value)| value.to_vec());
    }

    #[cold]
    fn read_command_line(&mut self, stack: &mut Stack) {
        let mut name = None;
        stack.shift();
        loop {
            let first = stack.arguments().next().map(CStr::to_bytes);
            let Some(option) = first.filter(|word| word.starts_with(b"-")) else { break };
            stack.shift();
            let missing = || misuse(format_args!("{} needs a value", Text(option)));
            let mut value = || stack.shift().unwrap_or_else(missing);
            match option {
                b"--argv0" => name = Some(value()),
                b"--library-path" => self.library_path = value().to_bytes().to_vec(),
                b"--preload" => self.preload[1] = value().to_bytes(),
                b"--unwinder" => self.unwinder = Some(value()),
                b"--trace" => self.trace = true,
                b"--help" => {
                    output::print(Stream::Output, format_args!("{USAGE}"));
                    output::exit(0);
                }
                b"--" => break,
                _ => misuse(format_args!("unknown option {}", Text(option))),
            }
        }
        let program = stack.arguments().next();
        self.program = Some(program.unwrap_or_else(|| misuse(format_args!("no program is named"))));
        if let Some(name) = name {
            stack.set_program_name(name);
        }
    }
}

/// `underpin run` leaves its own in the environment, for the program's children.
fn is_foreign_auditor(path: &[u8]) -> bool {
    !path.is_empty() && !paths::file_name(path).starts_with(b"handover-")
}

/// Says that the program starts without `what`, as glibc does of an auditor that it cannot load.
#[cold]
pub fn tell_of_ignoring(what: &[u8]) {
    let what = Text(what);
    output::print(
        Stream::Error,
        format_args!("ld-underpin.so: ignoring {what}, which needs glibc's loader"),
    );
}

fn misuse(problem: fmt::Arguments<'_>) -> ! {
    output::fail(format_args!("ld-underpin.so: {problem}\n{USAGE}"))
}

//! The inspectors. Each builds a report from the library crates' view of a file, which is never
//! run, and prints it as text or as JSON.

pub mod check;
pub mod deps;
pub mod eh;
mod graph;
mod label;
mod names;
mod page;
pub mod stat;
pub mod tls;
pub mod vtables;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;
use underpin_elf::{Elf, FileKind, Format, Machine};

use self::page::Page;
use crate::failure::{Failure, Result};
use crate::input::Input;

/// An error from one of the library crates, or a sentence of ours, that has yet to name its file.
type Cause = Box<dyn Error>;

/// What every inspector takes.
#[derive(clap::Args)]
#[group(id = "common")]
pub struct Options {
    /// A program or a shared library, for x86-64, aarch64 or i386
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

trait Report: Serialize {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()>;
}

/// A report as JSON, after the field that all share.
#[derive(Serialize)]
struct Document<'a, R> {
    machine: String,
    #[serde(flatten)]
    report: &'a R,
}

impl Options {
    /// Prints the report that `build` makes of the file.
    fn show<R: Report>(
        &self,
        build: impl FnOnce(&Elf<'_>) -> std::result::Result<R, Cause>,
    ) -> Result<()> {
        let input = Input::open(&self.file)?;
        let elf = linked(&input)?;
        let report = build(&elf).map_err(|cause| Failure::new(&self.file, cause))?;
        self.print(elf.machine(), &report)
    }

    fn print(&self, machine: Machine, report: &impl Report) -> Result<()> {
        crate::print(|out| match self.json {
            true => write_json(out, &Document { machine: machine.to_string(), report }),
            false => report.write(&mut Page::new(out)),
        })
    }
}

/// The input as a program or a shared library, or what to pass instead.
fn linked(input: &Input) -> Result<Elf<'_>> {
    use underpin_elf::Error::NotElf;
    let refuse = |cause: &dyn std::fmt::Display, instead: &str| {
        Failure::new(&input.path, format!("{cause}; pass {instead}"))
    };
    let anything = "a program or a shared library";
    let elf = Elf::parse(input.bytes()).map_err(|error| match error {
        NotElf(Format::Archive) => refuse(&error, "a program or a shared library linked with it"),
        NotElf(Format::LinkerScript) => refuse(&error, "one of the libraries that it names"),
        NotElf(Format::Script) => refuse(&error, "the program on its #! line"),
        NotElf(_) => refuse(&error, anything),
        _ => Failure::new(&input.path, error),
    })?;
    match elf.header().map_err(|error| Failure::new(&input.path, error))?.kind {
        FileKind::Executable | FileKind::Shared if lacks_its_code(&elf) => {
            Err(refuse(&"only debugging information", "the file that it was split from"))
        }
        FileKind::Executable | FileKind::Shared => Ok(elf),
        FileKind::Object => {
            Err(refuse(&"an object file", "the result of linking it, as with `c++ -shared`"))
        }
        FileKind::Core => Err(refuse(&"a core dump", "the program that made it")),
        _ => Err(refuse(&"an unknown kind of ELF file", anything)),
    }
}

/// `objcopy --only-keep-debug` keeps each segment's place in memory, and drops its contents.
fn lacks_its_code(elf: &Elf<'_>) -> bool {
    let code = elf.segments().loads().filter(|it| it.permissions.execute && !it.permissions.write);
    code.map(|it| it.file_size < it.mem_size).reduce(|all, this| all && this).unwrap_or(false)
}

/// JSON escapes only the controls below a space. This escapes all that a terminal acts on.
fn write_json(out: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string_pretty(report)?;
    let is_active = |c: char| c > '~' && !underpin_elf::Text::is_plain(c);
    for piece in json.split_inclusive(is_active) {
        match piece.chars().next_back().filter(|&last| is_active(last)) {
            Some(last) => write!(out, "{}\\u{:04x}", piece.trim_end_matches(last), last as u32)?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)
}

//! The inspectors. Each builds a report from the library crates' view of a file, which is never
//! run, and prints it as text or as JSON.

pub mod check;
pub mod deps;
pub mod eh;
mod graph;
mod label;
mod listing;
mod names;
mod page;
pub mod stat;
mod subject;
pub mod tls;
pub mod vtables;
mod warning;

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

fn write_json(out: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    let mut buffered = io::BufWriter::new(Escaped(out));
    serde_json::to_writer_pretty(&mut buffered, report)?;
    writeln!(buffered)?;
    buffered.flush()
}

/// JSON escapes only the controls below a space. This escapes all that a terminal acts on.
struct Escaped<'a>(&'a mut dyn Write);

impl Write for Escaped<'_> {
    /// The serialiser writes whole characters, and a `BufWriter` never splits a write.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = str::from_utf8(bytes).map_err(io::Error::other)?;
        let is_active = |&(_, c): &(_, char)| c > '~' && !underpin_elf::Text::is_plain(c);
        while let Some((at, active)) = rest.char_indices().find(is_active) {
            write!(self.0, "{}", &rest[..at])?;
            for unit in active.encode_utf16(&mut [0; 2]) {
                write!(self.0, "\\u{unit:04x}")?;
            }
            rest = &rest[at + active.len_utf8()..];
        }
        self.0.write_all(rest.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

//! Laying out a report as text, in colour only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::{array, env};

/// Where a report is written. Plain lines go through `writeln!`.
pub struct Page<'a> {
    out: &'a mut dyn Write,
    colour: bool,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { out, colour: io::stdout().is_terminal() && !refused }
    }

    pub fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.out.write_fmt(text)
    }

    pub fn strong(&self, text: impl Display) -> String {
        self.paint("1", text)
    }

    pub fn faint(&self, text: impl Display) -> String {
        self.paint("2", text)
    }

    pub fn alarm(&self, text: impl Display) -> String {
        self.paint("1;31", text)
    }

    fn paint(&self, style: &str, text: impl Display) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_string() }
    }

    /// An indented table. Numbers are aligned right, and the last column may be long.
    pub fn table<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..N - 1).filter_map(width).chain([0]).collect();
        let is_number = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let numeric: [bool; N] =
            array::from_fn(|at| rows[1..].iter().all(|row| is_number(&row[at])));
        for (index, row) in rows.iter().enumerate() {
            let cell = |(column, &width): (usize, &usize)| match numeric[column] {
                true => format!("  {:>width$}", row[column]),
                false => format!("  {:width$}", row[column]),
            };
            let line = format!("  {}", widths.iter().enumerate().map(cell).collect::<String>());
            let line = if index == 0 { self.faint(line) } else { line };
            writeln!(self, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// `1 byte`, `2 bytes`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `+8`, `-0x40`: an offset, with its sign.
pub fn signed_hex(offset: i64) -> String {
    format!("{}{:#x}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs())
}

//! The report as text.

use std::io::{self, Write};

use super::{Label, Place, Report};
use crate::inspect::page::count;

/// How many types and functions are shown. The JSON has them all.
const SHOWN: usize = 10;

impl Report {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.counted {
            return writeln!(
                out,
                "underpin: no process was on our unwinder, so nothing was counted"
            );
        }
        let [throws, backtraces] =
            [(&self.throws, "throw"), (&self.backtraces, "backtrace")].map(|(total, noun)| {
                match total.count {
                    0 => count(0, noun),
                    _ => format!("{} in {}", count(total.count, noun), time(total.nanoseconds)),
                }
            });
        writeln!(
            out,
            "underpin: {throws} and {backtraces}; the command took {}",
            time(self.nanoseconds)
        )?;

        let types = self.types.iter().map(|it| (it.count, it.name.to_string()));
        commonest(out, "type", types)?;
        commonest(out, "function", self.functions.iter().map(|it| (it.count, it.place.to_text())))?;
        if !self.missed.is_empty() {
            writeln!(out, "\n  Missed the fast path:")?;
        }
        for missed in &self.missed {
            let frames =
                missed.count.map_or(String::new(), |it| format!(", {}", count(it, "frame")));
            let module = missed.module.as_ref().map_or(NO_FILE.into(), Label::to_string);
            writeln!(out, "    {module}{frames}\n      {}", missed.reason)?;
        }
        if self.unrecorded != 0 {
            writeln!(
                out,
                "\n  The lists lack {}, for want of room.",
                count(self.unrecorded, "event")
            )?;
        }
        Ok(())
    }
}

const NO_FILE: &str = "code made at run time";

impl Place {
    fn to_text(&self) -> String {
        let file = Label::from(self.file());
        match (&self.name, self.address) {
            (Some(name), _) => format!("{name}, in {file}"),
            (None, Some(address)) => format!("{address:#x}, in {file}"),
            (None, None) => NO_FILE.into(),
        }
    }
}

fn commonest(
    out: &mut dyn Write,
    heading: &str,
    mut rows: impl ExactSizeIterator<Item = (u64, String)>,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let mut shown = Vec::from_iter(rows.by_ref().take(SHOWN));
    if let others @ 1.. = rows.len() {
        shown.push((rows.map(|row| row.0).sum(), format!("({})", count(others, "other"))));
    }
    writeln!(out, "\n  By {heading}:")?;
    let width = shown.iter().map(|row| row.0.to_string().len()).max().unwrap_or(0);
    shown.iter().try_for_each(|(throws, name)| writeln!(out, "    {throws:>width$}  {name}"))
}

fn time(nanoseconds: u64) -> String {
    match nanoseconds as f64 {
        short @ ..1e6 => format!("{:.1} us", short / 1e3),
        medium @ ..1e9 => format!("{:.1} ms", medium / 1e6),
        long => format!("{:.2} s", long / 1e9),
    }
}

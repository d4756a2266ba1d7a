//! What a report cannot be trusted for. It goes to standard error, so it is seen even if the
//! command then fails.

use std::io::{self, Write};

use underpin_elf::Sections;

use crate::failure::Failure;
use crate::input::Input;

/// A loader never reads the section table, so a file that has lost it may still run. It must not
/// pass for one that was stripped.
pub fn if_damaged(input: &Input) {
    let read = Sections::parse(input.bytes()).and_then(|sections| {
        sections.iter().try_for_each(|section| section.map(drop))?;
        sections.symbols()
    });
    if let Err(error) = read {
        print(Failure::new(&input.path, format!("{error}; it may load, but names may be missing")));
    }
}

pub fn print(warning: Failure) {
    // The report is still of use if standard error is closed.
    let _ = writeln!(io::stderr(), "underpin: warning: {}", warning.message);
}

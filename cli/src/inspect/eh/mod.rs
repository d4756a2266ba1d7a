//! `underpin eh`: exception tables and unwind rules.

pub(super) mod report;
mod rules;
mod select;
pub(super) mod tables;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use underpin_elf::{Elf, Vaddr};

use self::report::{Lookup, Report};
use self::tables::Tables;
use super::label::Label;
use super::listing::Listing;
use super::names::Names;
use super::subject::{DebugOptions, Subject};
use super::{Cause, warning};
use crate::failure::Result;
use crate::input::Input;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: super::Options,
    /// A function's name, mangled or not, or a link-time address in hexadecimal. With neither,
    /// every function that has an exception table is listed
    #[arg(value_name = "FUNCTION|ADDRESS")]
    place: Option<OsString>,
    /// List every function, with its unwind rules too
    #[arg(long, conflicts_with = "place")]
    all: bool,
    #[command(flatten)]
    debug: DebugOptions,
}

pub fn show(options: &Options) -> Result<()> {
    let input = Input::open(&options.common.file)?;
    let subject = Subject::new(&input, &options.debug)?;
    warning::if_damaged(&input);
    let elf = &subject.elf;
    let names = Names::with(elf, subject.symbols()).map_err(|error| subject.failure(error))?;
    let tables = Tables::with(elf, names).map_err(|cause| subject.failure(cause))?;
    let report = report(options, elf, &tables).map_err(|cause| subject.failure(cause))?;
    options.common.print(elf.machine(), &report)
}

type Reported<'a> = std::result::Result<Report<'a>, Cause>;

fn report<'a>(options: &Options, elf: &Elf<'_>, tables: &'a Tables<'_>) -> Reported<'a> {
    let Some(place) = options.place.as_deref().map(OsStrExt::as_bytes) else {
        return list(tables, options.all);
    };
    let address = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    if let Some(address) = place.strip_prefix(b"0x").or(place.strip_prefix(b"0X")).and_then(address)
    {
        return follow(elf, tables, address);
    }
    // `add` and `face` are names before they are numbers.
    let functions = select::functions(&tables.names, place);
    match address(place).filter(|_| place.iter().any(u8::is_ascii_digit)) {
        Some(address) if functions.is_empty() => follow(elf, tables, address),
        _ if functions.is_empty() => Err(select::no_match(&tables.names, place).into()),
        _ => named(tables, &functions),
    }
}

fn list<'a>(tables: &'a Tables<'_>, all: bool) -> Reported<'a> {
    let mut fdes = tables.fdes()?;
    let fde_count = Some(fdes.len());
    fdes.retain(|fde| all || fde.lsda().is_some());
    fdes.sort_by_key(|fde| fde.range().start);
    fdes.iter().try_for_each(|fde| tables.check(fde, all))?;
    let functions = Listing::new(fdes, move |fde| tables.function(fde, all));
    Ok(Report { functions, fde_count, ..Report::default() })
}

fn named(tables: &Tables<'_>, functions: &[super::names::Named<'_>]) -> Reported<'static> {
    let (mut found, mut without_fde) = (Vec::new(), Vec::new());
    for named in functions {
        let start = named.symbol.value();
        match tables.find(start)? {
            // Of a function's several names, show the one that was asked for.
            Some(fde) if fde.range().start == start => {
                found.push(tables.function_called(Some(named.name), &fde, true)?);
            }
            Some(fde) => found.push(tables.function(&fde, true)?),
            None => without_fde.push(Label::symbol(named.name)),
        }
    }
    Ok(Report { functions: found.into(), without_fde, ..Report::default() })
}

/// Takes the unwinder's own steps, from a program counter to its handler.
fn follow(elf: &Elf<'_>, tables: &Tables<'_>, address: u64) -> Reported<'static> {
    if !elf.segments().containing(Vaddr(address), 1).is_some_and(|s| s.permissions.execute) {
        let advice = "from a running program's address, subtract where the file was loaded";
        return Err(format!("{address:#x} is not in this file's code; {advice}").into());
    }
    let function = tables.find(address)?.map(|fde| tables.function(&fde, true)).transpose()?;
    let symbol = tables.names.around(address);
    let covers = |from, to| (from..to).contains(&address);
    let lookup = Lookup {
        address,
        name: symbol.map(|named| Label::symbol(named.name)),
        symbol: symbol.map(|named| named.name.into()),
        offset: symbol.map(|named| address - named.symbol.value()),
        eh_frame_hdr: tables.index_address(),
        rules: function.iter().flat_map(|f| &f.rules).find(|r| covers(r.from, r.to)).cloned(),
        call_site: function
            .iter()
            .flat_map(|f| &f.call_sites)
            .find(|s| covers(s.from, s.to))
            .cloned(),
    };
    let functions = Vec::from_iter(function).into();
    Ok(Report { functions, lookup: Some(lookup), ..Report::default() })
}

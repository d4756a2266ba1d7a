//! What `underpin eh` says. The field names are those of its JSON.

use std::{fmt, io};

use serde::Serialize;

use super::rules::Rules;
use crate::inspect::label::Label;
use crate::inspect::listing::Listing;
use crate::inspect::page::{Page, count};

#[derive(Default, Serialize)]
pub struct Report<'a> {
    pub lookup: Option<Lookup>,
    pub functions: Listing<'a, Function>,
    /// Functions that were asked for by name, and have no unwind rules.
    pub without_fde: Vec<Label>,
    /// In a listing, how many FDEs the file has.
    pub fde_count: Option<usize>,
}

/// The steps from an address to its handler. The FDE that they lead to is the report's function.
#[derive(Serialize)]
pub struct Lookup {
    pub address: u64,
    pub name: Option<Label>,
    pub symbol: Option<Label>,
    pub offset: Option<u64>,
    pub eh_frame_hdr: Option<u64>,
    pub rules: Option<Rules>,
    pub call_site: Option<CallSite>,
}

#[derive(Clone, Serialize)]
pub struct Function {
    pub name: Option<Label>,
    pub symbol: Option<Label>,
    /// Its other names: aliases, and functions with the same code that were merged with it.
    pub aliases: Vec<Label>,
    pub from: u64,
    pub to: u64,
    pub fde: u64,
    pub signal_frame: bool,
    pub personality: Option<Personality>,
    pub lsda: Option<u64>,
    pub call_sites: Vec<CallSite>,
    pub rules: Vec<Rules>,
}

/// The routine that reads a function's exception table.
#[derive(Clone, Serialize)]
pub struct Personality {
    pub name: Option<Label>,
    /// Null if it is in another file.
    pub address: Option<u64>,
}

#[derive(Clone, Serialize)]
pub struct CallSite {
    pub from: u64,
    pub to: u64,
    pub target: Option<u64>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Cleanup,
    Catch { r#type: Label },
    CatchAll,
    Specification { allows: Vec<Label> },
}

impl crate::inspect::Report for Report<'_> {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        if let Some(lookup) = &self.lookup {
            lookup.write(page, self.functions.iter().next().transpose()?.as_ref())?;
        }
        let mut handlers = 0;
        for (index, function) in self.functions.iter().enumerate() {
            if index > 0 || self.lookup.is_some() {
                writeln!(page)?;
            }
            let function = function?;
            handlers += usize::from(function.lsda.is_some());
            function.write(page)?;
        }
        for name in &self.without_fde {
            writeln!(
                page,
                "{} has no FDE, so no exception can pass through it",
                page.strong(name)
            )?;
        }
        if let Some(total) = self.fde_count {
            let gap = if self.functions.is_empty() { "" } else { "\n" };
            let total = count(total, "function");
            writeln!(page, "{gap}{total} with unwind rules, {handlers} with an exception table")?;
        }
        Ok(())
    }
}

impl Lookup {
    fn write(&self, page: &mut Page<'_>, function: Option<&Function>) -> io::Result<()> {
        let mut step =
            |name: &str, text: String| writeln!(page, "{}{text}", page.strong(format!("{name:9}")));
        let place = match (&self.name, self.offset) {
            (Some(name), Some(offset)) => format!("{offset:#x} bytes into {name}"),
            _ => "in code that has no symbol".into(),
        };
        step("pc", format!("{:#x} is {place}", self.address))?;
        let search = match self.eh_frame_hdr {
            Some(index) => format!("a search of .eh_frame_hdr at {index:#x}"),
            None => "with no .eh_frame_hdr, a scan of .eh_frame".into(),
        };
        let Some(function @ Function { fde, from, to, .. }) = function else {
            return step(
                "FDE",
                format!("{search} finds none, so a throw here calls std::terminate"),
            );
        };
        step("FDE", format!("{search} finds the one at {fde:#x}, for {from:#x}..{to:#x}"))?;
        if let Some(rules) = &self.rules {
            step("rules", rules.to_string())?;
        }
        let (Some(lsda), Some(personality)) = (function.lsda, &function.personality) else {
            return step(
                "LSDA",
                "the FDE names none, so an exception passes on to the caller".into(),
            );
        };
        step("LSDA", format!("the FDE names the one at {lsda:#x}, which {personality} reads"))?;
        let handler = match &self.call_site {
            None => "no call site covers the pc, so a C++ throw here calls std::terminate".into(),
            Some(CallSite { from, to, target: None, .. }) => {
                format!("call site {from:#x}..{to:#x} has none: an exception passes on")
            }
            Some(CallSite { from, to, target: Some(target), actions }) => {
                let actions: Vec<_> = actions.iter().map(Action::to_string).collect();
                format!(
                    "call site {from:#x}..{to:#x} lands at {target:#x}: {}",
                    actions.join(", then ")
                )
            }
        };
        step("handler", handler)?;
        if function.call_sites.iter().any(|site| site.to == self.address) {
            let before = self.address.wrapping_sub(1);
            step("note", format!("if this is a return address, ask for its call: {before:#x}"))?;
        }
        Ok(())
    }
}

impl Function {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        let name = self.name.as_ref().map_or("(no symbol)".into(), Label::to_string);
        let kind = if self.signal_frame { ", a signal frame" } else { "" };
        writeln!(page, "{}  {:#x}..{:#x}{kind}", page.strong(name), self.from, self.to)?;
        for alias in &self.aliases {
            writeln!(page, "  The same code is also {alias}")?;
        }
        match self.lsda {
            None => writeln!(page, "  No exception table: exceptions pass on to the caller.")?,
            Some(_) if self.call_sites.is_empty() => {
                writeln!(
                    page,
                    "  Empty exception table: a C++ throw calls std::terminate (noexcept)."
                )?;
            }
            Some(lsda) => {
                let reader = self.personality.as_ref().map(|name| format!(", read by {name}"));
                writeln!(page, "  Exception table at {lsda:#x}{}:", reader.unwrap_or_default())?;
                let rows = self.call_sites.iter().flat_map(CallSite::rows);
                page.table(["from", "to", "target", "type"], rows)?;
            }
        }
        if !self.rules.is_empty() {
            writeln!(
                page,
                "  Unwind rules (the CFA is the caller's stack pointer before its call):"
            )?;
            let row = |r: &Rules| [format!("{:#x}", r.from), format!("{:#x}", r.to), r.to_string()];
            page.table(["from", "to", "rules"], self.rules.iter().map(row))?;
        }
        Ok(())
    }
}

impl CallSite {
    /// As in Java's table, there is a row for each type, in the order that they are tried.
    fn rows(&self) -> impl Iterator<Item = [String; 4]> {
        let target = self.target.map_or("-".into(), |target| format!("{target:#x}"));
        let passes = self.actions.is_empty().then(|| "none: passes on".to_owned());
        let types = self.actions.iter().map(Action::to_string).chain(passes);
        types.map(move |what| {
            [format!("{:#x}", self.from), format!("{:#x}", self.to), target.clone(), what]
        })
    }
}

impl fmt::Display for Personality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => name.fmt(f),
            None => write!(f, "the routine at {:#x}", self.address.unwrap_or_default()),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cleanup => write!(f, "cleanup"),
            Self::Catch { r#type } => write!(f, "catch {type}"),
            Self::CatchAll => write!(f, "catch ..."),
            Self::Specification { allows } => {
                let allows: Vec<_> = allows.iter().map(Label::to_string).collect();
                write!(f, "specification throw({})", allows.join(", "))
            }
        }
    }
}

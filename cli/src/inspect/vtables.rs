//! `underpin vtables`: each class's bases, their offsets, and its virtual functions. The field
//! names of the report are those of its JSON.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;
use underpin_elf::Text;
use underpin_objforge::rtti::{self, Library};

use super::label::Label;
use super::page::{Page, count};
use crate::failure::Result;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: super::Options,
    /// A class's name, mangled or not. Without it, every class that has a vtable is listed
    class: Option<OsString>,
}

#[derive(Serialize)]
struct Report {
    classes: Vec<Class>,
}

#[derive(Serialize)]
struct Class {
    name: Label,
    mangled: Label,
    /// Without RTTI, the bases are unknown.
    has_rtti: bool,
    /// The vtable has no symbol, so where it ends was worked out from its contents.
    inferred: bool,
    bases: Vec<Base>,
    tables: Vec<Table>,
}

#[derive(Serialize)]
struct Base {
    name: Label,
    offset: u64,
    /// 1 for a direct base, 2 for a base of that, and so on.
    depth: usize,
    r#virtual: bool,
    public: bool,
    /// Its RTTI is in another file, so its own bases are not listed.
    imported: bool,
}

#[derive(Serialize)]
struct Table {
    /// Where the pointer to this table is in an object.
    offset: u64,
    address: u64,
    slots: Vec<Slot>,
}

#[derive(Serialize)]
struct Slot {
    name: Option<Label>,
    symbol: Option<Label>,
    address: Option<u64>,
    pure: bool,
}

pub fn show(options: &Options) -> Result<()> {
    options.common.show(|elf| {
        let library = Library::new(*elf)?.indexed();
        let query = options.class.as_deref().map(OsStrExt::as_bytes);
        let mut classes = Vec::new();
        for class in library.classes() {
            let class = class?;
            let name = Label::cxx_type(class.name());
            let is_mangled =
                |query: &[u8]| query.strip_prefix(b"_ZTV").unwrap_or(query) == class.name();
            if query.is_none_or(|query| is_mangled(query) || name.answers_to(query)) {
                let read = Class::read(&class, name.clone());
                classes.push(read.map_err(|error| format!("class {name}: {error}"))?);
            }
        }
        if let (Some(query), true) = (query, classes.is_empty()) {
            let advice = "leave out the name to list those that have";
            return Err(
                format!("no class called {} has a vtable here; {advice}", Text(query)).into()
            );
        }
        classes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Report { classes })
    })
}

type Read<T> = std::result::Result<T, rtti::Error>;

impl Class {
    fn read(class: &rtti::Class<'_, '_>, name: Label) -> Read<Self> {
        let base = |base: rtti::Base<'_>| Base {
            name: Label::cxx_type(base.name),
            offset: base.offset,
            depth: base.depth,
            r#virtual: base.is_virtual,
            public: base.is_public,
            imported: base.is_imported,
        };
        let slot = |slot: rtti::Slot<'_, '_>| Slot {
            name: slot.symbol().map(Label::symbol),
            symbol: slot.symbol().map(Label::from),
            address: slot.address().map(|address| address.0),
            pure: slot.is_pure(),
        };
        let table = |table: rtti::Table<'_, '_>| {
            let slots = table.slots().map(|found| found.map(slot)).collect::<Read<_>>()?;
            Ok(Table { offset: table.offset(), address: table.address().0, slots })
        };
        Ok(Self {
            name,
            mangled: class.name().into(),
            has_rtti: class.has_type_info(),
            inferred: class.is_inferred(),
            bases: class.bases().map(|found| found.map(base)).collect::<Read<_>>()?,
            tables: class.tables().map(|found| table(found?)).collect::<Read<_>>()?,
        })
    }

    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        let note = if self.inferred { "  (no symbol: found from its RTTI)" } else { "" };
        writeln!(page, "{}{note}", page.strong(&self.name))?;
        if !self.has_rtti {
            writeln!(page, "  Built without RTTI, so its bases are unknown.")?;
        } else if !self.bases.is_empty() {
            writeln!(page, "  Bases:")?;
            page.table(["offset", "class"], self.bases.iter().map(Base::row))?;
        }
        for Table { offset, address, slots } in &self.tables {
            let size = count(slots.len(), "slot");
            writeln!(
                page,
                "  Vtable at {address:#x}, {size}, for the pointer at offset {offset}:"
            )?;
            let rows = slots.iter().enumerate().map(|(index, slot)| slot.row(index));
            page.table(["slot", "address", "function"], rows)?;
        }
        Ok(())
    }
}

impl Base {
    fn row(&self) -> [String; 2] {
        let indent = "  ".repeat(self.depth.saturating_sub(1));
        let access = if self.public { "" } else { "non-public " };
        let kind = if self.r#virtual { "virtual " } else { "" };
        let note = if self.imported { " (defined in another file)" } else { "" };
        [self.offset.to_string(), format!("{indent}{access}{kind}{}{note}", self.name)]
    }
}

impl Slot {
    fn row(&self, index: usize) -> [String; 3] {
        let function = match (&self.name, self.pure) {
            (Some(name), true) => format!("pure or deleted ({name})"),
            (Some(name), false) => name.to_string(),
            (None, true) => "empty".into(),
            (None, false) => "(no symbol)".into(),
        };
        [index.to_string(), self.address.map_or("-".into(), |at| format!("{at:#x}")), function]
    }
}

impl super::Report for Report {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        if self.classes.is_empty() {
            writeln!(page, "No class has a vtable in this file.")?;
        }
        for (index, class) in self.classes.iter().enumerate() {
            write!(page, "{}", if index == 0 { "" } else { "\n" })?;
            class.write(page)?;
        }
        Ok(())
    }
}

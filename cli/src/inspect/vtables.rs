//! `underpin vtables`: each class's bases, their offsets, and its virtual functions. The field
//! names of the report are those of its JSON.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;
use underpin_elf::Text;
use underpin_objforge::rtti::{self, Library};

use super::label::Label;
use super::listing::Listing;
use super::page::{Page, count};
use super::subject::{DebugOptions, Subject};
use super::{Cause, warning};
use crate::failure::Result;
use crate::input::Input;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: super::Options,
    /// A class's name, mangled or not. Without it, every class that has a vtable is listed
    class: Option<OsString>,
    #[command(flatten)]
    debug: DebugOptions,
}

const STRIPPED: &str = "has no symbol table, so a class is missed if it was built without RTTI, \
                        or if all its slots are empty";

#[derive(Serialize)]
struct Report<'a> {
    classes: Listing<'a, Class>,
    /// Whether the file has no full symbol table, so that some classes may not have been found.
    stripped: bool,
    #[serde(skip)]
    is_listing: bool,
}

#[derive(Serialize)]
struct Class {
    name: Label,
    mangled: Label,
    /// Without RTTI, the bases are unknown.
    has_rtti: bool,
    /// The vtable has no symbol, so where it ends was worked out from its contents.
    inferred: bool,
    /// Nor can it be told from one that a derived class uses while it builds this base.
    maybe_construction: bool,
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
    /// Where `name` is unknown because functions with the same code share the address, their names.
    shared_by: Vec<Label>,
}

pub fn show(options: &Options) -> Result<()> {
    let input = Input::open(&options.common.file)?;
    let subject = Subject::new(&input, &options.debug)?;
    warning::if_damaged(&input);
    let library = Library::new(subject.elf).map_err(|error| subject.failure(error))?;
    let library = subject.symbols().into_iter().fold(library, Library::with_symbols).indexed();
    let query = options.class.as_deref().map(OsStrExt::as_bytes);
    let stripped = subject.symbols().is_none();
    let classes = select(&library, query).map_err(|cause| subject.failure(cause))?;
    if let (Some(query), true) = (query, classes.is_empty()) {
        let doubt = if stripped { format!("\n  The file {STRIPPED}.") } else { String::new() };
        let (query, advice) = (Text(query), "leave out the name to list those that have");
        let cause = format!("no class called {query} has a vtable here; {advice}{doubt}");
        return Err(subject.failure(cause));
    }
    let classes = Listing::new(classes, |(name, class)| Ok(Class::read(class, name.clone())?));
    let report = Report { classes, stripped, is_listing: query.is_none() };
    options.common.print(subject.elf.machine(), &report)
}

/// The classes that `query` names, or all, in order of name. Each can be read.
fn select<'l, 'a>(
    library: &'l Library<'a>,
    query: Option<&[u8]>,
) -> std::result::Result<Vec<(Label, rtti::Class<'l, 'a>)>, Cause> {
    let mut classes = Vec::new();
    for class in library.classes().flatten() {
        let name = Label::cxx_type(class.name());
        let is_mangled =
            |query: &[u8]| query.strip_prefix(b"_ZTV").unwrap_or(query) == class.name();
        if query.is_none_or(|query| is_mangled(query) || name.answers_to(query)) {
            check(&class).map_err(|error| format!("class {name}: {error}"))?;
            classes.push((name, class));
        }
    }
    // A vtable that cannot be read matters only if it may be one that was asked for.
    if query.is_none() || classes.is_empty() {
        library.classes().try_for_each(|class| class.map(drop))?;
    }
    classes.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(classes)
}

fn check(class: &rtti::Class<'_, '_>) -> Read<()> {
    class.bases().try_for_each(|base| base.map(drop))?;
    class.tables().try_for_each(|table| table?.slots().try_for_each(|slot| slot.map(drop)))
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
        let table = |table: rtti::Table<'_, '_>| {
            let slots = table.slots().collect::<Read<Vec<_>>>()?;
            let mut uses = BTreeMap::new();
            slots.iter().for_each(|slot| *uses.entry(slot.address()).or_insert(0) += 1);
            let slots = slots
                .iter()
                .map(|it| Slot::read(class, &name, it, uses[&it.address()] > 1))
                .collect();
            Ok(Table { offset: table.offset(), address: table.address().0, slots })
        };
        let tables = class.tables().map(|found| table(found?)).collect::<Read<_>>()?;
        Ok(Self {
            name,
            mangled: class.name().into(),
            has_rtti: class.has_type_info(),
            inferred: class.is_inferred(),
            maybe_construction: class.may_be_construction_vtable(),
            bases: class.bases().map(|found| found.map(base)).collect::<Read<_>>()?,
            tables,
        })
    }

    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        let note = if self.inferred {
            "  (no symbol: found from its RTTI, and its end inferred)"
        } else {
            ""
        };
        writeln!(page, "{}{note}", page.strong(&self.name))?;
        if self.maybe_construction {
            writeln!(page, "  This may be a construction vtable, which a derived class uses.")?;
        }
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
    /// Functions with the same code may share an address, and a linker may keep any of their names.
    /// So the name of an address is the slot's only if no other function could be meant.
    fn read(
        class: &rtti::Class<'_, '_>,
        owner: &Label,
        slot: &rtti::Slot<'_, '_>,
        is_repeated: bool,
    ) -> Self {
        // A destructor has several symbols, and one name.
        let mut names = BTreeMap::new();
        for symbol in slot.symbols() {
            names.entry(Label::symbol(symbol)).or_insert(symbol);
        }
        let is_exact = slot.is_bound_by_name();
        let mut fitting = names.iter().filter(|it| is_exact || class.may_declare(it.1));
        // A destructor that adds nothing to its base's has the names of both.
        let is_destructor = |name: &Label| name.as_bytes().windows(3).any(|it| it == b"::~");
        let own = [owner.as_bytes(), b"::~"].concat();
        let own_destructor = fitting.clone().find(|it| it.0.as_bytes().starts_with(&own));
        let only_destructors = fitting.clone().all(|it| is_destructor(it.0));
        let certain = match (fitting.next(), fitting.next()) {
            (Some(only), None) if is_exact || slot.is_pure() || !is_repeated => Some(only),
            _ if only_destructors && !is_repeated => own_destructor,
            _ => None,
        };
        Self {
            name: certain.map(|(name, _)| name.clone()),
            symbol: certain.map(|(_, &symbol)| symbol.into()),
            address: slot.address().map(|address| address.0),
            pure: slot.is_pure(),
            shared_by: if certain.is_none() { names.into_keys().collect() } else { Vec::new() },
        }
    }

    fn row(&self, index: usize) -> [String; 3] {
        let function = match (&self.name, self.pure) {
            (Some(name), true) => format!("pure or deleted ({name})"),
            (Some(name), false) => name.to_string(),
            (None, _) if !self.shared_by.is_empty() => {
                let names = Vec::from_iter(self.shared_by.iter().take(4).map(Label::to_string));
                let more = if self.shared_by.len() > names.len() { "; and more" } else { "" };
                format!("(unknown: it has the same code as {}{more})", names.join("; "))
            }
            (None, true) => "empty".into(),
            (None, false) => "(no symbol)".into(),
        };
        [index.to_string(), self.address.map_or("-".into(), |at| format!("{at:#x}")), function]
    }
}

impl super::Report for Report<'_> {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        if self.classes.is_empty() {
            writeln!(page, "No class has a vtable in this file.")?;
        }
        for (index, class) in self.classes.iter().enumerate() {
            write!(page, "{}", if index == 0 { "" } else { "\n" })?;
            class?.write(page)?;
        }
        if self.stripped && self.is_listing {
            writeln!(page, "\nThe file {STRIPPED}.")?;
        }
        Ok(())
    }
}

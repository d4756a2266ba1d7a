//! `underpin tls`: each module's thread-local storage, and where it lies around the thread
//! pointer. The field names of the report are those of its JSON.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::Serialize;
use underpin_elf::{Dynamic, Elf, Machine, Relocation, RelocationKind, SymbolKind, Wanted};
use underpin_tls::layout::{StaticLayout, Variant};

use super::Cause;
use super::graph::{Found, Graph, Module};
use super::label::Label;
use super::page::{Page, count, signed_hex};
use super::subject::{DebugOptions, Subject};
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: super::Options,
    #[command(flatten)]
    debug: DebugOptions,
}

#[derive(Serialize)]
struct Report {
    /// 1 if the blocks lie above the thread pointer, 2 if below.
    variant: u8,
    /// The bytes that the ABI reserves between the thread pointer and the first block.
    tcb_size: u32,
    static_size: u64,
    static_align: u64,
    modules: Vec<Entry>,
    /// Those of the file itself.
    variables: Vec<Variable>,
    /// Whether it has no full symbol table, so that only the variables that it exports are known.
    stripped: bool,
    warnings: Vec<String>,
}

/// A module that has thread-local variables, or uses another's.
#[derive(Serialize)]
struct Entry {
    name: Label,
    path: Label,
    size: u64,
    initialised: u64,
    align: u64,
    /// Where its block starts, from the thread pointer, if it is loaded when the program starts.
    offset: Option<i64>,
    models: BTreeSet<&'static str>,
    /// Whether code reaches its block at a fixed distance from the thread pointer.
    needs_static_tls: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Variable {
    offset: u64,
    size: u64,
    name: Label,
    symbol: Label,
}

pub fn show(Options { common: options, debug }: &Options) -> Result<()> {
    let graph = Graph::of(&options.file)?;
    let subject = Subject::new(&graph.modules[0].input, debug)?;
    let root = subject.elf;
    let variant = match root.machine() {
        Machine::X86_64 | Machine::I386 => Variant::X86,
        Machine::AARCH64 => Variant::AARCH64,
        other => return Err(Failure::new(&options.file, format!("the TLS of {other} is unknown"))),
    };
    let fixed = reached_statically(&graph)?;
    let mut layout = StaticLayout::new(variant);
    let (mut modules, mut warnings) = (Vec::new(), Vec::new());
    for (index, module) in graph.modules.iter().enumerate() {
        let entry = Entry::new(module, &mut layout, fixed.contains(&index))?;
        // libc is in every process from the start, so its need is always met.
        if entry.needs_static_tls && !module.is_program()? && entry.name.as_bytes() != b"libc.so.6"
        {
            warnings.push(format!(
                "{} needs {} of static TLS (initial-exec): dlopen fails once the reserve is full",
                entry.name,
                count(entry.size, "byte")
            ));
        }
        warnings.extend(module.needs.iter().filter_map(|need| match &need.found {
            Found::Missing => Some(format!("{} is missing, so it is left out", need.name)),
            Found::Broken(why) => {
                Some(format!("{} cannot be loaded, so it is left out: {why}", need.name))
            }
            Found::New(..) | Found::Loaded(_) => None,
        }));
        modules.extend((entry.size > 0 || !entry.models.is_empty()).then_some(entry));
    }
    let (variant, tcb_size) = match variant {
        Variant::One { tcb_size } => (1, tcb_size),
        Variant::Two => (2, 0),
    };
    let report = Report {
        variant,
        tcb_size,
        static_size: layout.size(),
        static_align: layout.align(),
        modules,
        variables: variables(&subject).map_err(|cause| Failure::new(&options.file, cause))?,
        stripped: subject.symbols().is_none(),
        warnings,
    };
    options.print(root.machine(), &report)
}

impl Entry {
    fn new(module: &Module, layout: &mut StaticLayout, fixed: bool) -> Result<Self> {
        let path = module.input.path.as_path();
        let template = module.elf()?.tls_template().map_err(|error| Failure::new(path, error))?;
        let offset = template.map(|template| layout.place(&template)).transpose();
        let mut models: BTreeSet<_> = module.read(|table| {
            Ok(relocations(table)?
                .filter_map(|relocation| model(table.elf(), &relocation))
                .collect())
        })?;
        // The linker resolves a program's accesses to its own variables, and leaves no relocation.
        let local_exec = template.is_some() && module.is_program()?;
        models.extend(local_exec.then_some("local-exec"));
        Ok(Self {
            name: path.file_name().map_or(path, Path::new).into(),
            path: path.into(),
            size: template.map_or(0, |template| template.mem_size),
            initialised: template.map_or(0, |template| template.file_size),
            align: template.map_or(1, |template| template.align),
            offset: offset.map_err(|error| Failure::new(path, error))?,
            models,
            needs_static_tls: fixed || local_exec,
        })
    }
}

fn relocations(
    table: &Dynamic<'_>,
) -> std::result::Result<impl Iterator<Item = Relocation>, Cause> {
    Ok(table.relocations()?.chain(table.plt_relocations()?))
}

const INITIAL_EXEC: &str = "initial-exec";

/// The access model that leaves this relocation behind.
fn model(elf: &Elf<'_>, relocation: &Relocation) -> Option<&'static str> {
    // Local-dynamic code asks for offset 0 of its own block, then adds each variable's offset.
    let offset = || elf.word(relocation.address.offset(elf.class().word_size() as u64));
    match relocation.kind {
        RelocationKind::TlsModule if relocation.symbol == 0 && offset() == Ok(0) => {
            Some("local-dynamic")
        }
        RelocationKind::TlsModule => Some("general-dynamic"),
        RelocationKind::TlsDescriptor => Some("TLSDESC"),
        RelocationKind::TlsStatic | RelocationKind::TlsStaticNegated => Some(INITIAL_EXEC),
        _ => None,
    }
}

/// The modules whose variables some initial-exec access refers to, from any module.
fn reached_statically(graph: &Graph) -> Result<BTreeSet<usize>> {
    let definitions = graph.definitions()?;
    let mut reached = BTreeSet::new();
    for (index, module) in graph.modules.iter().enumerate() {
        module.read(|table| {
            let symbols = table.symbols()?;
            for found in relocations(table)?.filter(|r| model(table.elf(), r) == Some(INITIAL_EXEC))
            {
                let symbol = symbols.get(found.symbol)?;
                let definer = definitions(symbols.name(&symbol)?, Wanted::Default).first().copied();
                reached.extend(
                    definer.or((found.symbol == 0 || symbol.is_defined()).then_some(index)),
                );
            }
            Ok(())
        })?;
    }
    Ok(reached)
}

fn variables(subject: &Subject<'_>) -> std::result::Result<Vec<Variable>, Cause> {
    let mut variables = BTreeSet::new();
    for (name, symbol) in super::names::symbols_with(&subject.elf, subject.symbols())? {
        if symbol.kind() == SymbolKind::Tls && symbol.is_defined() && symbol.size() != 0 {
            let (offset, size) = (symbol.value(), symbol.size());
            variables.insert(Variable {
                offset,
                size,
                name: Label::symbol(name),
                symbol: name.into(),
            });
        }
    }
    Ok(variables.into_iter().collect())
}

impl super::Report for Report {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        if self.modules.is_empty() {
            writeln!(page, "No module has thread-local storage.")?;
        } else {
            writeln!(page, "{}", page.strong("Modules"))?;
            let row = |module: &Entry| {
                let models = Vec::from_iter(module.models.iter().copied()).join(", ");
                let [size, initialised, align] =
                    [module.size, module.initialised, module.align].map(|n| n.to_string());
                [module.name.to_string(), size, initialised, align, models]
            };
            let heading = ["module", "size", "initialised", "align", "access models"];
            page.table(heading, self.modules.iter().map(row))?;
            self.draw(page)?;
        }
        if !self.variables.is_empty() {
            writeln!(page, "\n{}", page.strong("Variables of the file itself"))?;
            let row =
                |v: &Variable| [format!("{:#x}", v.offset), v.size.to_string(), v.name.to_string()];
            page.table(["offset", "size", "name"], self.variables.iter().map(row))?;
        }
        if self.stripped && !self.modules.is_empty() {
            writeln!(page, "\nThe file has no symbol table: only exported variables have names.")?;
        }
        for (index, warning) in self.warnings.iter().enumerate() {
            let gap = if index == 0 { "\n" } else { "" };
            writeln!(page, "{gap}{} {warning}", page.alarm("warning:"))?;
        }
        Ok(())
    }
}

impl Report {
    /// Draws the blocks with the highest address at the top. Each line is the floor of the box
    /// above it.
    fn draw(&self, page: &mut Page<'_>) -> io::Result<()> {
        let size = count(self.static_size, "byte");
        let numeral = if self.variant == 1 { "I" } else { "II" };
        let facts = format!("variant {numeral}, {size}, aligned to {}", self.static_align);
        writeln!(
            page,
            "\n{} ({facts})",
            page.strong("Static layout, if all are loaded at start-up")
        )?;

        let blocks = self.modules.iter().filter_map(|module| {
            let text = format!("{}, {}", module.name, count(module.size, "byte"));
            Some((module.offset?, module.size as i64, text))
        });
        let tcb = (0, i64::from(self.tcb_size), "thread control block".to_owned());
        let mut blocks: Vec<_> = blocks.chain([tcb]).collect();
        blocks.sort_by_key(|block| -block.0);
        let mut boxes: Vec<(i64, String)> = Vec::new();
        for (start, size, text) in blocks {
            let gap = boxes.last().map_or(0, |above| above.0 - (start + size));
            boxes.extend(
                (gap > 0).then(|| (start + size, format!("padding, {}", count(gap, "byte")))),
            );
            boxes.push((start, text));
        }

        let width = boxes.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0);
        let line = "─".repeat(width + 2);
        writeln!(page, "{:12} ┌{line}┐", "")?;
        for (index, (start, text)) in boxes.iter().enumerate() {
            let (left, right) =
                if index + 1 == boxes.len() { ('└', '┘') } else { ('├', '┤') };
            let mark = if *start == 0 { page.strong(" <- thread pointer") } else { String::new() };
            let padding = " ".repeat(width - text.chars().count());
            writeln!(page, "{:12} │ {text}{padding} │", "")?;
            writeln!(page, "{:>12} {left}{line}{right}{mark}", signed_hex(*start))?;
        }
        Ok(())
    }
}

//! `underpin deps`: the dependency tree, why each file was chosen, and what is missing. The field
//! names of the report are those of its JSON.

use std::io;
use std::path::Path;

use serde::Serialize;
use underpin_elf::{Binding, Dynamic, Machine, RelocationKind, Wanted};

use super::graph::{Found, Graph, Module, Need, Rules};
use super::label::Label;
use super::page::{Page, count};
use super::{Cause, Options};
use crate::failure::{Failure, Result};
use crate::input::Input;

#[derive(Serialize)]
struct Report {
    /// In look-up order, starting with the file itself.
    modules: Vec<Entry>,
    missing_interpreter: Option<Label>,
    /// Why the interpreter cannot be loaded, if it is there.
    damaged_interpreter: Option<String>,
    missing_versions: Vec<MissingVersion>,
    missing_symbols: Vec<MissingSymbol>,
}

#[derive(Serialize)]
struct Entry {
    name: Label,
    path: Label,
    needs: Vec<Dependency>,
}

#[derive(Serialize)]
struct Dependency {
    name: Label,
    /// An index into `modules`; null if the library is missing.
    module: Option<usize>,
    /// Why that file was chosen; null if an earlier dependency chose it.
    reason: Option<String>,
    error: Option<String>,
    /// Whether the search ended at a file that cannot be loaded, rather than finding none.
    damaged: bool,
    tried: Vec<Candidate>,
}

#[derive(Serialize)]
struct Candidate {
    path: Label,
    reason: String,
}

#[derive(Serialize)]
struct MissingVersion {
    version: Label,
    library: Label,
    needed_by: Label,
}

#[derive(Serialize)]
struct MissingSymbol {
    name: Label,
    symbol: Label,
    version: Option<Label>,
    needed_by: Label,
}

/// Prints the report, and fails after it if anything is missing.
pub fn show(options: &Options) -> Result<()> {
    let graph = Graph::of(&options.file)?;
    let entry = |module: &Module| Entry {
        name: module.name.clone(),
        path: module.input.path.as_path().into(),
        needs: module.needs.iter().map(Dependency::new).collect(),
    };
    let machine = graph.modules[0].elf()?.machine();
    // Another architecture's interpreter is not expected on this machine.
    let interpreter = graph.interpreter.path.as_deref().filter(|_| machine == Machine::NATIVE);
    let damage = |path: &Path| Input::open(path).and_then(|it| super::linked(&it).map(drop)).err();
    let report = Report {
        modules: graph.modules.iter().map(entry).collect(),
        missing_interpreter: interpreter.filter(|path| !path.is_file()).map(Label::from),
        damaged_interpreter: (interpreter.filter(|path| path.is_file()))
            .and_then(|path| Some(damage(path)?.message)),
        missing_versions: missing_versions(&graph)?,
        missing_symbols: missing_symbols(&graph)?,
    };
    options.print(machine, &report)?;

    let unmet = |damaged| {
        let needs = report.modules.iter().flat_map(|module| &module.needs);
        needs.filter(|need| need.module.is_none() && need.damaged == damaged).count()
    };
    let tally = |verb: &str, kinds: &[(usize, &str)]| {
        let kinds: Vec<_> =
            kinds.iter().filter(|it| it.0 > 0).map(|it| count(it.0, it.1)).collect();
        (!kinds.is_empty()).then(|| format!("{verb} {}", kinds.join(", ")))
    };
    let damaged =
        [(report.damaged_interpreter.iter().len(), "interpreter"), (unmet(true), "library file")];
    let missing = [
        (report.missing_interpreter.iter().len(), "interpreter"),
        (unmet(false), "library file"),
        (report.missing_versions.len(), "version"),
        (report.missing_symbols.len(), "symbol"),
    ];
    let faults = [tally("cannot load", &damaged), tally("missing", &missing)];
    let faults: Vec<_> = faults.into_iter().flatten().collect();
    match faults.is_empty() {
        true => Ok(()),
        false => Err(Failure::new(&options.file, faults.join("; "))),
    }
}

impl Dependency {
    fn new(need: &Need) -> Self {
        let (reason, error) = match &need.found {
            Found::New(_, reason) => (Some(reason.clone()), None),
            Found::Loaded(_) => (None, None),
            Found::Broken(error) => (None, Some(error.clone())),
            Found::Missing => (None, Some("not found".into())),
        };
        let tried = need.tried.iter().cloned().map(|(path, reason)| Candidate { path, reason });
        let (name, module) = (need.name.clone(), need.found.module());
        let damaged = matches!(need.found, Found::Broken(_));
        Self { name, module, reason, error, damaged, tried: tried.collect() }
    }
}

fn missing_versions(graph: &Graph) -> Result<Vec<MissingVersion>> {
    fn all<T>(
        items: impl Iterator<Item = std::result::Result<T, underpin_elf::Error>>,
    ) -> std::result::Result<Vec<T>, Cause> {
        items.map(|item| Ok(item?)).collect()
    }
    let mut missing = Vec::new();
    // musl's loader ignores versions.
    for module in graph.modules.iter().filter(|_| graph.interpreter.rules != Rules::Musl) {
        for needed in module.read(|table| all(table.versions()?.needed()))? {
            let is_from =
                |need: &&Need| needed.library.map(Label::from).as_ref() == Some(&need.name);
            let library = module.needs.iter().find(is_from).and_then(|need| need.found.module());
            let Some(library) = library.map(|index| &graph.modules[index]) else { continue };
            let defined = library.read(|table| all(table.versions()?.defined()))?;
            // A library with no versions at all is accepted, as loaders accept it.
            if !needed.weak && !defined.is_empty() && defined.iter().all(|v| v.name != needed.name)
            {
                missing.push(MissingVersion {
                    version: needed.name.into(),
                    library: library.input.path.as_path().into(),
                    needed_by: module.name.clone(),
                });
            }
        }
    }
    Ok(missing)
}

fn missing_symbols(graph: &Graph) -> Result<Vec<MissingSymbol>> {
    let definitions = graph.definitions()?;
    let mut missing = Vec::new();
    for (index, module) in graph.modules.iter().enumerate() {
        module.read(|table| {
            let (symbols, versions) = (table.symbols()?, table.versions()?);
            for number in imports(table)? {
                let name = symbols.name(&symbols.get(number)?)?;
                let version = symbols.version(number)?.index().map(|at| versions.get(at));
                let version = version.transpose()?.map(|version| version.name);
                let wanted = match graph.interpreter.rules {
                    Rules::Musl => Wanted::Default,
                    _ => version.map_or(Wanted::Oldest, Wanted::Version),
                };
                let found = definitions(name, wanted);
                if found.iter().all(|&definer| definer == index) {
                    missing.push(MissingSymbol {
                        name: Label::symbol(name.to_bytes()),
                        symbol: name.into(),
                        version: version.map(Label::from),
                        needed_by: module.name.clone(),
                    });
                }
            }
            Ok(())
        })?;
    }
    Ok(missing)
}

/// The symbols that another module must define for this one's relocations to succeed.
fn imports(table: &Dynamic<'_>) -> std::result::Result<Vec<u32>, Cause> {
    let symbols = table.symbols()?;
    let mut imports = Vec::new();
    for relocation in table.relocations()?.chain(table.plt_relocations()?) {
        let symbol = symbols.get(relocation.symbol)?;
        let is_elsewhere = !symbol.is_defined() || relocation.kind == RelocationKind::Copy;
        if relocation.symbol != 0 && is_elsewhere && symbol.binding() != Binding::Weak {
            imports.push(relocation.symbol);
        }
    }
    imports.sort_unstable();
    imports.dedup();
    Ok(imports)
}

impl super::Report for Report {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        writeln!(page, "{}", page.strong(&self.modules[0].path))?;
        if self.modules[0].needs.is_empty() {
            writeln!(page, "  needs no libraries")?;
        }
        self.write_tree(page)?;
        if let Some(path) = &self.missing_interpreter {
            writeln!(page, "{} {path}", page.alarm("missing interpreter"))?;
        }
        if let Some(why) = &self.damaged_interpreter {
            writeln!(page, "{} {why}", page.alarm("damaged interpreter"))?;
        }
        for MissingVersion { version, library, needed_by } in &self.missing_versions {
            let missing = page.alarm("missing version");
            writeln!(page, "{missing} {version} in {library} (needed by {needed_by})")?;
        }
        for MissingSymbol { name, version, needed_by, .. } in &self.missing_symbols {
            let version =
                version.as_ref().map_or(String::new(), |name| format!(", version {name}"));
            let missing = page.alarm("missing symbol");
            writeln!(page, "{missing} {name}{version} (needed by {needed_by})")?;
        }
        Ok(())
    }
}

impl Report {
    /// A library's own needs are shown once, under the dependency that brought it in.
    fn write_tree(&self, page: &mut Page<'_>) -> io::Result<()> {
        let mut open = vec![(self.modules[0].needs.iter(), String::new())];
        while let Some((mut needs, indent)) = open.pop() {
            let Some(need) = needs.next() else { continue };
            let (branch, below) =
                if needs.len() == 0 { ("└─", "   ") } else { ("├─", "│  ") };
            write!(page, "{indent}{branch} {} ", need.name)?;
            let below = format!("{indent}{below}");
            open.push((needs, indent));
            match (need.module.map(|index| &self.modules[index]), &need.reason) {
                (Some(module), Some(reason)) => {
                    writeln!(page, "=> {} {}", module.path, page.faint(format!("({reason})")))?;
                    open.push((module.needs.iter(), below));
                }
                (Some(_), None) => writeln!(page, "{}", page.faint("(already loaded)"))?,
                (None, _) => {
                    writeln!(page, "=> {}", page.alarm(need.error.as_deref().unwrap_or_default()))?;
                    for Candidate { path, reason } in &need.tried {
                        writeln!(
                            page,
                            "{below}{}",
                            page.faint(format!("tried {path} ({reason})"))
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}

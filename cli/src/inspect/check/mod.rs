//! `underpin check`: whether a file's throws would be ours under `underpin run`, and if not, why and
//! what to do. The field names of the report are those of its JSON.

pub(super) mod role;

use std::ffi::CStr;
use std::io;
use std::path::Path;

use serde::Serialize;
use underpin_elf::{Elf, Machine};
use underpin_rtld::search::Reason;

use self::role::{Role, contains_ours};
use super::Options;
use super::graph::{Found, Graph, Module, Need, Rules};
use super::label::Label;
use super::page::Page;
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::run::{self, Kind};
use crate::runtime::{REPLACED, Runtime, UNWINDER};

const NOT_SERVED: &str = "not_served";
const LINK_WITH_OURS: &str = "link it again with -lunderpin_unwind";

#[derive(Serialize)]
struct Report {
    /// The ELF file that was examined.
    path: Label,
    ours: bool,
    /// Whether they are ours even without `underpin run`.
    already_ours: bool,
    /// Whether it or a library that it starts with can throw or catch.
    throws: bool,
    /// The shared unwinder that it gets without `underpin run`.
    unwinder: Option<Unwinder>,
    obstacles: Vec<Obstacle>,
    #[serde(skip)]
    is_script: bool,
}

#[derive(Serialize)]
struct Unwinder {
    path: Label,
    reason: String,
}

#[derive(Serialize)]
struct Obstacle {
    kind: &'static str,
    path: Label,
    reason: String,
    advice: String,
}

impl Obstacle {
    fn new(kind: &'static str, module: &Module, reason: &str, advice: &str) -> Self {
        let path = module.input.path.as_path().into();
        Self { kind, path, reason: reason.into(), advice: advice.into() }
    }
}

/// Prints the report, and fails after it if the answer is no.
pub fn show(options: &Options) -> Result<()> {
    let (binary, is_script) = run::binary_behind(&options.file)?;
    let graph = Graph::of(&binary)?;
    let report = Report::new(&graph, is_script)?;
    options.print(graph.modules[0].elf()?.machine(), &report)?;
    match report.ours {
        true => Ok(()),
        false => Err(Failure::new(&options.file, "not all of its throws would be Underpin's")),
    }
}

impl Report {
    fn new(graph: &Graph, is_script: bool) -> Result<Self> {
        let root = &graph.modules[0];
        let role =
            |it: &Module| Role::of(&it.elf()?).map_err(|why| Failure::new(&it.input.path, why));
        let roles = graph.modules.iter().map(role).collect::<Result<Vec<_>>>()?;
        let with = |wanted| graph.modules.iter().zip(&roles).filter(move |it| *it.1 == wanted);
        let is_ours = |module: &Module| module.elf().is_ok_and(|elf| contains_ours(&elf));
        let kind = launch_kind(graph)?;

        let provider = roles.iter().position(|&role| role == Role::Provider);
        let unwinder = provider.map(|index| Unwinder {
            path: graph.modules[index].input.path.as_path().into(),
            reason: reason_for(graph, index),
        });
        let provider = provider.map(|index| &graph.modules[index]);
        // A program that is not served may ignore the variable.
        let by_variable =
            unwinder.as_ref().is_some_and(|it| it.reason == Reason::LibraryPath.to_string());
        let is_replaced =
            |it: &Module| REPLACED.iter().any(|name| it.name.as_bytes() == name.as_bytes());
        let has_ours = match (provider, &kind) {
            (Some(provider), Kind::NamesUs) => is_replaced(provider) || is_ours(provider),
            (Some(_), Kind::Unserved(_)) if by_variable => false,
            (Some(provider), _) => is_ours(provider),
            (None, _) => with(Role::Private).any(|(module, _)| is_ours(module)),
        };

        let mut obstacles = missing_libraries(graph);
        match kind {
            _ if has_ours => {}
            // Nothing else matters until this is put right.
            Kind::Unserved(why) => obstacles = vec![unserved(root, &why)?],
            Kind::Foreign(_) => {
                obstacles = vec![unserved(root, &format!("it is for {}", root.elf()?.machine()))?];
            }
            kind => {
                obstacles.extend(newer_helpers(graph)?);
                // A run puts ours first for a program, but cannot for a library that is opened later.
                let can_come_first = root.is_program()? && matches!(kind, Kind::Served);
                let rival = provider.filter(|it| !is_replaced(it) && !can_come_first);
                let rival = rival.or(provider.filter(|&it| std::ptr::eq(it, root)));
                obstacles.extend(rival.map(|module| other_unwinder(module, root)));
            }
        }
        let is_served = obstacles.iter().all(|it| it.kind != NOT_SERVED);
        let private = with(Role::Private).map(|it| it.0).filter(|it| is_served && !is_ours(it));
        obstacles.extend(private.map(|module| {
            let reason = "it has its own copy of an unwinder, which cannot be swapped";
            let advice = match module.is_program().unwrap_or(false) {
                true => &format!("{LINK_WITH_OURS}, or without -static-libgcc"),
                false => "link it again without -static-libgcc",
            };
            Obstacle::new("static_unwinder", module, reason, advice)
        }));
        // What a library merely offers loses to the unwinder of the program that opens it.
        let can_lose = !root.is_program()? && provider.is_some_and(|it| !is_replaced(it));
        Ok(Self {
            path: root.input.path.as_path().into(),
            ours: obstacles.is_empty(),
            already_ours: has_ours && !can_lose && obstacles.is_empty(),
            throws: roles.iter().any(|&role| role != Role::None),
            unwinder,
            obstacles,
            is_script,
        })
    }
}

/// How `underpin run` would treat the file. A library is taken to be in a program of its own kind.
fn launch_kind(graph: &Graph) -> Result<Kind> {
    let root = &graph.modules[0];
    let (path, elf) = (&root.input.path, root.elf()?);
    if root.is_program()? {
        return Kind::of(path, &elf).map_err(|why| why.with_status(1));
    }
    if elf.machine() != Machine::NATIVE {
        return Ok(Kind::Unserved(format!("it is for {}", elf.machine())));
    }
    Ok(match graph.interpreter.rules == Rules::Musl {
        true => Kind::Unserved("it is for musl".into()),
        false => Kind::Served,
    })
}

/// Why the search chose the file of the module at `index`.
fn reason_for(graph: &Graph, index: usize) -> String {
    let mut needs = graph.modules.iter().flat_map(|module| &module.needs);
    let reason = needs.find_map(|need| match &need.found {
        Found::New(module, reason) if *module == index => Some(reason.clone()),
        _ => None,
    });
    reason.unwrap_or_else(|| "the file itself".into())
}

fn unserved(root: &Module, why: &str) -> Result<Obstacle> {
    let elf = root.elf()?;
    let is_glibcs = root.needs.iter().any(|need| need.name.as_bytes() == b"libc.so.6");
    let advice = match elf.machine() == Machine::NATIVE && (is_glibcs || root.needs.is_empty()) {
        true => LINK_WITH_OURS,
        false => &format!("build it for {} and glibc", Machine::NATIVE),
    };
    Ok(Obstacle::new(NOT_SERVED, root, why, advice))
}

fn other_unwinder(module: &Module, root: &Module) -> Obstacle {
    let advice = match std::ptr::eq(module, root) && root.is_program().unwrap_or(false) {
        true => LINK_WITH_OURS,
        false => "start the program with `underpin run --system-loader`, which loads ours first",
    };
    Obstacle::new("other_unwinder", module, "it offers another unwinder, ahead of ours", advice)
}

fn missing_libraries(graph: &Graph) -> Vec<Obstacle> {
    let needs = graph.modules.iter().flat_map(|it| it.needs.iter().map(move |need| (it, need)));
    let missing = needs.filter(|(_, need)| need.found.module().is_none());
    let describe = |(module, need): (_, &Need)| {
        let reason = format!("it needs {}, which cannot be loaded, and so not checked", need.name);
        let advice = match &need.found {
            Found::Broken(why) => &format!("replace or remove {why}"),
            _ => "set LD_LIBRARY_PATH; `underpin deps` shows where it was looked for",
        };
        Obstacle::new("missing_library", module, &reason, advice)
    };
    missing.map(describe).collect()
}

/// Each module that needs a symbol version of `libgcc_s.so.1` that ours lacks.
fn newer_helpers(graph: &Graph) -> Result<Vec<Obstacle>> {
    let file = Input::open(&Runtime::locate()?.file(UNWINDER)?)?;
    let ours = defined_versions(&file.path, file.bytes())?;
    let mut obstacles = Vec::new();
    for module in &graph.modules {
        let lacking = module.read(|table| {
            let is_libgcc = |name: &CStr| name.to_bytes() == UNWINDER.as_bytes();
            let mut needed = table.versions()?.needed().flatten();
            Ok(needed.find(|it| it.library.is_some_and(is_libgcc) && !ours.contains(&it.name)))
        })?;
        obstacles.extend(lacking.map(|version| {
            let reason =
                format!("it needs {} of {UNWINDER}, which ours lacks", Label::from(version.name));
            let advice = "use a newer Underpin, or build Underpin with that GCC";
            Obstacle::new("newer_libgcc", module, &reason, advice)
        }));
    }
    Ok(obstacles)
}

fn defined_versions<'a>(path: &Path, bytes: &'a [u8]) -> Result<Vec<&'a CStr>> {
    let read = || {
        let Some(table) = Elf::parse(bytes)?.dynamic()? else { return Ok(Vec::new()) };
        table.versions()?.defined().map(|version| Ok(version?.name)).collect()
    };
    read().map_err(|error: underpin_elf::Error| Failure::new(path, error))
}

impl super::Report for Report {
    fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        let (answer, detail) = match (self.ours, self.already_ours) {
            (true, true) => (page.strong("yes"), "its throws are Underpin's already"),
            (true, false) => {
                (page.strong("yes"), "under `underpin run`, its throws are Underpin's")
            }
            (false, _) => (page.alarm("no"), "not all of its throws would be Underpin's"),
        };
        writeln!(page, "{}: {answer}, {detail}", page.strong(&self.path))?;
        for Obstacle { path, reason, advice, .. } in &self.obstacles {
            writeln!(page, "  {path}: {reason}\n    What to do: {advice}")?;
        }
        if let Some(Unwinder { path, reason }) =
            self.unwinder.as_ref().filter(|_| !self.already_ours)
        {
            writeln!(
                page,
                "  Started plainly, it gets {path} {}",
                page.faint(format!("({reason})"))
            )?;
        }
        if self.is_script {
            writeln!(
                page,
                "  That is the script's interpreter. Check what the script starts too."
            )?;
        } else if self.ours && !self.throws {
            writeln!(
                page,
                "  Nothing that it starts with throws. Check the libraries that it opens too."
            )?;
        }
        Ok(())
    }
}

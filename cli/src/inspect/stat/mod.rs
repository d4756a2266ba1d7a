//! The report of `underpin stat`: what the processes counted, with names from their files.

mod text;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use underpin_elf::Elf;
use underpin_libgcc::counts::{Counts, Id, Reason, kind};

use super::check::role::Role;
use super::label::Label;
use super::names::Names;
use crate::input::Input;
use crate::runtime::INTERPRETER;

#[derive(Serialize)]
pub struct Report {
    status: Option<i32>,
    signal: Option<i32>,
    nanoseconds: u64,
    /// Whether any process reached the counts.
    counted: bool,
    throws: Total,
    backtraces: Total,
    types: Vec<Type>,
    functions: Vec<Function>,
    missed: Vec<Missed>,
    unrecorded: u64,
}

#[derive(Serialize)]
struct Total {
    count: u64,
    nanoseconds: u64,
}

#[derive(Serialize)]
struct Type {
    name: Label,
    count: u64,
}

#[derive(Serialize)]
struct Function {
    #[serde(flatten)]
    place: Place,
    count: u64,
}

/// A function; or, where it has no name, one call in it.
#[derive(Clone, Default, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    name: Option<Label>,
    /// `None` for code that is in no file.
    module: Option<Label>,
    /// Only where there is no name.
    address: Option<u64>,
}

impl Place {
    /// The last part of the module's path.
    fn file(&self) -> &[u8] {
        let path = self.module.as_ref().map_or(&[][..], Label::as_bytes);
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }
}

#[derive(Serialize)]
struct Missed {
    module: Option<Label>,
    kind: &'static str,
    reason: &'static str,
    /// How many frames. `None` where they were never seen.
    count: Option<u64>,
}

/// The shared records, sorted by kind.
#[derive(Default)]
struct Records {
    modules: BTreeMap<Id, Label>,
    types: BTreeMap<Label, u64>,
    /// Each frame is a module and an address in it.
    stacks: Vec<(Vec<[u64; 2]>, u64)>,
    misses: BTreeMap<(Id, Reason), u64>,
    unrecorded: u64,
}

impl Records {
    fn read(counts: &Counts) -> Self {
        let mut records = Self { unrecorded: counts.lost.load(Relaxed), ..Self::default() };
        for (id, count, mut text) in counts.records() {
            let (kind, contents) = (text.next(), Vec::from_iter(text));
            let words =
                Vec::from_iter(contents.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
            match (kind, &words[..]) {
                (Some(kind::MODULE), _) => {
                    let path = Path::new(OsStr::from_bytes(&contents));
                    let real = path.canonicalize().ok().filter(|_| path.is_absolute());
                    records.modules.insert(id, real.as_deref().unwrap_or(path).into());
                }
                (Some(kind::CXX_TYPE), _) => {
                    *records.types.entry(Label::cxx_type(&contents)).or_default() += count;
                }
                (Some(kind::CLASS), &[class]) => {
                    *records.types.entry(language(class)).or_default() += count
                }
                (Some(kind::STACK), _) => {
                    records.stacks.push((words.as_chunks().0.to_vec(), count))
                }
                (Some(kind::MISS), &[module, reason]) if reason < Reason::ALL.len() as u64 => {
                    records.misses.insert((module, Reason::ALL[reason as usize]), count);
                }
                _ => records.unrecorded += count,
            }
        }
        records
    }
}

/// What to call an exception that is not of a C++ type, from the class in its header.
fn language(class: u64) -> Label {
    // The ABI has the first letter in the highest byte. Newer releases of Rust have it in the lowest.
    match [class.to_be_bytes(), class.to_le_bytes()].contains(b"MOZ\0RUST") {
        true => b"Rust panic"[..].into(),
        false => [&b"exception of class "[..], &class.to_be_bytes()].concat()[..].into(),
    }
}

impl Report {
    pub fn new(counts: &Counts, status: ExitStatus, elapsed: Duration) -> Self {
        let records = Records::read(counts);
        // A file that has gone or been replaced since costs only names.
        let open = |(&id, path): (&Id, &Label)| {
            let path = Path::new(OsStr::from_bytes(path.as_bytes()));
            Some((
                id,
                Input::open(Some(path).filter(|path| path.is_absolute() && path.is_file())?)
                    .ok()?,
            ))
        };
        let inputs: Vec<_> = records.modules.iter().filter_map(open).collect();
        let files =
            inputs.iter().filter_map(|(id, input)| Some((*id, Elf::parse(input.bytes()).ok()?)));
        let files = BTreeMap::from_iter(files);

        let types = records.types.iter().map(|(name, &count)| Type { name: name.clone(), count });
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|it| Reverse(it.count));
        let [throws, backtraces] = [&counts.throws, &counts.backtraces].map(|total| Total {
            count: total.count.load(Relaxed),
            nanoseconds: total.nanoseconds.load(Relaxed),
        });
        Self {
            status: status.code(),
            signal: status.signal(),
            nanoseconds: elapsed.as_nanos() as u64,
            counted: !records.modules.is_empty() || throws.count + backtraces.count != 0,
            throws,
            backtraces,
            types,
            functions: functions(&records, &files),
            missed: missed(&records, &files),
            unrecorded: records.unrecorded,
        }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        super::write_json(out, self)
    }
}

/// Who threw: in each stack, the first function that does not only throw for others.
fn functions(records: &Records, files: &BTreeMap<Id, Elf<'_>>) -> Vec<Function> {
    let (mut names, mut places) = (BTreeMap::new(), BTreeMap::new());
    let mut look_up = |[module, address]: [u64; 2]| {
        let names = names.entry(module).or_insert_with(|| Names::new(files.get(&module)?).ok());
        let name = names.as_ref().and_then(|names| names.around(address));
        let name = name.map(|named| Label::bare_symbol(named.name));
        let module = records.modules.get(&module).cloned();
        Place { address: (name.is_none() && module.is_some()).then_some(address), name, module }
    };
    let mut totals = BTreeMap::<Place, u64>::new();
    for (frames, count) in &records.stacks {
        let mut thrower = Place::default();
        for (depth, &frame) in frames.iter().enumerate() {
            thrower = places.entry(frame).or_insert_with(|| look_up(frame)).clone();
            // Only a language's runtime calls the unwinder, so the first needs no name to be known.
            // In a stripped C++ library, the parts of its functions that throw have none.
            let is_runtime = depth == 0
                || [b"libstdc++", &b"libc++"[..]].iter().any(|it| thrower.file().starts_with(it));
            if !thrower.name.as_ref().map_or(is_runtime, throws_for_others) {
                break;
            }
        }
        *totals.entry(thrower).or_default() += count;
    }
    let mut functions =
        Vec::from_iter(totals.into_iter().map(|(place, count)| Function { place, count }));
    functions.sort_by_key(|it| Reverse(it.count));
    functions
}

fn throws_for_others(function: &Label) -> bool {
    const CXX: [&str; 5] = [
        "__cxa_",
        "_Unwind_",
        "__interceptor_",
        "std::rethrow_exception",
        "boost::throw_exception",
    ];
    const RUST: [&str; 12] = [
        "__rust",
        "rust_panic",
        "rust_begin_unwind",
        "panic_unwind::",
        "std::panic::",
        "std::panicking::",
        "std::sys::backtrace::",
        "core::panicking::",
        "core::option::expect_failed",
        "core::option::unwrap_failed",
        "core::result::unwrap_failed",
        "core::slice::index::slice_",
    ];
    let name = String::from_utf8_lossy(function.as_bytes());
    name.starts_with("std::") && name.contains("::__throw_")
        || CXX.iter().chain(&RUST).any(|start| name.starts_with(start))
}

fn missed(records: &Records, files: &BTreeMap<Id, Elf<'_>>) -> Vec<Missed> {
    // In a module of which nothing is cached, every other shortcut is missed too.
    let is_uncached =
        |&(module, reason): &(Id, Reason)| (reason == Reason::Uncached).then_some(module);
    let uncached = BTreeSet::from_iter(records.misses.keys().filter_map(is_uncached));
    let mut missed = Vec::new();
    for (&(module, reason), &count) in &records.misses {
        if reason <= Reason::Uncached || !uncached.contains(&module) {
            let (kind, reason) = explain(reason);
            let module = records.modules.get(&module).cloned();
            missed.push(Missed { module, kind, reason, count: Some(count) });
        }
    }
    // A program's own unwinder comes before the one that counts.
    let has_its_own = |elf: &Elf<'_>| match Role::of(elf) {
        Ok(Role::Provider) => matches!(elf.interpreter(), Ok(Some(_))),
        role => matches!(role, Ok(Role::Private)),
    };
    let is_our_loader = |id| records.modules[id].as_bytes().ends_with(INTERPRETER.as_bytes());
    for (id, _) in files.iter().filter(|(id, elf)| has_its_own(elf) && !is_our_loader(id)) {
        missed.push(Missed {
            module: records.modules.get(id).cloned(),
            kind: "static_unwinder",
            reason: "it has its own copy of an unwinder, so what that throws is not counted",
            count: None,
        });
    }
    missed.sort_by_cached_key(|it| (it.count.map(Reverse), it.module.clone(), it.kind));
    missed.dedup_by(|a, b| a.count.is_none() && (a.count, &a.module) == (b.count, &b.module));
    missed
}

fn explain(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::NoTables => {
            ("no_tables", "some of its code has no unwind tables, so walks end there")
        }
        Reason::Uncached => (
            "uncached",
            "nothing of it is cached, because one load of it cannot be told from the next",
        ),
        Reason::Evicted => (
            "read_again",
            "its tables are read again and again: the cache is full, or code keeps being replaced",
        ),
        Reason::Evaluated => (
            "evaluated",
            "it has unusual frames, such as realigned ones, whose rules are evaluated each time",
        ),
        Reason::OpaqueRoutine => (
            "other_runtime",
            "its personality routine is not known to be C++'s, so it is called for every frame",
        ),
        Reason::Asked => (
            "handler_asked",
            "whether its handlers match cannot be remembered, as for a thrown pointer",
        ),
    }
}

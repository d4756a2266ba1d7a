//! The cost of thread-local storage under our loader and under glibc's, in one host program.

#[path = "../tests/support/mod.rs"]
mod support;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use support::Model::{Descriptor, GeneralDynamic, InitialExec, LargeDescriptor, LocalDynamic};
use support::{Loader, copies};
use xtask::bench::{Side, Table, self_timed};
use xtask::paths::Scratch;

fn side(loader: Loader, case: &str, arguments: &[impl AsRef<OsStr>]) -> Side<'static> {
    self_timed(loader.case(case, arguments))
}

fn row(table: &Table, title: &str, case: &str, arguments: &[impl AsRef<OsStr>]) {
    let glibc = side(Loader::System, case, arguments);
    table.row(title, side(Loader::Linked, case, arguments), vec![Some(glibc)]);
}

fn access(later: &[PathBuf]) {
    let table =
        Table::new("TLS access: a call that returns a variable's address", "ns", &["glibc"]);
    let arguments = |function: &str, library: PathBuf, later: &[PathBuf]| {
        let files = [library].into_iter().chain(later.iter().cloned()).map(OsString::from);
        [function.into()].into_iter().chain(files).collect::<Vec<_>>()
    };
    for (name, model) in [
        ("General-dynamic", GeneralDynamic),
        ("Local-dynamic", LocalDynamic),
        ("Initial-exec", InitialExec),
        ("TLSDESC, small module", Descriptor),
        ("TLSDESC, large module", LargeDescriptor),
    ] {
        for (when, later) in [("", &[][..]), (", after 100 more dlopens", later)] {
            let arguments = arguments("value_address", model.variables(&[]), later);
            row(&table, &format!("{name}{when}"), "time_access", &arguments);
        }
    }
    let importer = GeneralDynamic.importer("host_value").build();
    let arguments = arguments("imported_address", importer, &[]);
    row(&table, "General-dynamic, the program's variable", "time_access", &arguments);
}

fn scaling(libraries: &[PathBuf]) {
    let table =
        Table::new("TLS scaling: the cost for each cycle, library or thread", "µs", &["glibc"]);
    row(&table, "Open, use from a new thread, close", "time_cycle", &libraries[..1]);
    for count in [100, 1000] {
        row(&table, &format!("{count} libraries"), "time_libraries", &libraries[..count]);
    }
    for (name, model) in [("general-dynamic", GeneralDynamic), ("initial-exec", InitialExec)] {
        for count in ["100", "1000"] {
            let arguments = [model.variables(&[]).into_os_string(), count.into()];
            row(&table, &format!("{count} threads, {name}"), "time_threads", &arguments);
        }
    }
    let initial_exec = [InitialExec.variables(&[])];
    row(
        &table,
        "Open initial-exec beside 40 busy threads",
        "time_open_beside_busy_threads",
        &initial_exec,
    );
    let library = [GeneralDynamic.library("many_destructors.c").build()];
    row(&table, "1000 destructors of 20,000", "time_destructors", &library);
    #[cfg(target_arch = "x86_64")]
    {
        let [ours, glibc] =
            [Loader::Interpreter, Loader::System].map(|it| side(it, "time_destructors", &library));
        table.row("1000 destructors of 20,000, interpreter", ours, vec![Some(glibc)]);
    }
}

fn main() {
    let folder = Scratch::new("bench-tls");
    let libraries = copies(&GeneralDynamic.variables(&[]), 1000, &folder);
    access(&libraries[..100]);
    scaling(&libraries);
}

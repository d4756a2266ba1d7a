//! gdb on a program that runs on `ld-underpin.so`.

use xtask::Run;

use super::cases::with_local;
use super::glibc::{Glibc, LOADER};
use super::installed::system;
use super::{interpreter, naming, program, witnessed};

/// gdb, told to run `commands` and to end. It must be able to load the `libthread_db` of `glibc`, so
/// it runs on the newer of that and the installed one.
pub fn gdb<'a>(glibc: &Glibc, commands: impl IntoIterator<Item = &'a str>) -> Run {
    let gdb = match &glibc.folder {
        Some(folder) if glibc.release() > Glibc::installed().release() => {
            Run::host(glibc.loader()).arg("--library-path").arg(folder).arg(system("gdb", "gdb"))
        }
        _ => Run::host(system("gdb", "gdb")),
    };
    let gdb = gdb.args(["-nx", "-batch"]);
    gdb.args(commands.into_iter().flat_map(|command| ["-ex", command]))
}

/// Through this release's own `libthread_db`: the program's, a start-up library's and opened ones'.
pub fn gdb_prints_thread_local_variables(glibc: &Glibc) {
    let program = program("locals.c").flag("-g").needs(with_local("needed_local").build());
    let opened = [
        with_local("opened_local").build(),
        with_local("static_local").flag("-ftls-model=initial-exec").build(),
    ];
    // Enough for the list of modules, and each thread's table, to grow.
    let scratch = xtask::paths::Scratch::new("locals");
    let other = with_local("other_local").build();
    let others: Vec<_> = (0..20).map(|copy| scratch.copy(&other, format!("{copy}.so"))).collect();

    let folder = glibc.folder.as_deref().unwrap_or("$pdir".as_ref()).display();
    let settings = format!("set libthread-db-search-path {folder}");
    let prints = ["program", "needed", "static", "opened"]
        .map(|name| format!("thread apply all -ascending -c -q print {name}_local"));
    let printed = |loader, program| {
        let commands = ["set auto-load safe-path /", &settings, "break stop", "run"];
        let run = gdb(glibc, commands.into_iter().chain(prints.iter().map(String::as_str)));
        let run = run.arg("--args").arg(program).args(&opened).args(&others);
        let outcome = witnessed(loader, run.outcome());
        let lines = outcome.stdout.lines().filter_map(|line| match line.split_once(" = ") {
            Some((name, value)) if name.starts_with('$') => Some(value),
            _ => line.contains("has not yet allocated storage").then_some("none"),
        });
        (lines.collect::<Vec<_>>().join(" "), outcome)
    };
    let expected = "101 201 401 301 102 202 402 302 104 204 404 304 103 203 none 303";
    let ours = naming(interpreter(), glibc.searched_by(program.clone()));
    for (values, outcome) in
        [printed(LOADER, glibc.linked(program)), printed("ld-underpin.so", ours)]
    {
        assert_eq!(values, expected, "{outcome:?}");
    }
}

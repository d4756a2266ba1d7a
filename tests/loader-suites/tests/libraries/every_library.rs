//! Every shared library of the system, each in a fresh process. Wherever glibc can open one, we
//! must too, and must bind each of its imports to the same place.

use crate::FOLDER;
use crate::support::{Runtime, check_each, is_the_hosts};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use xtask::Outcome;

fn libraries_in(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (kind, name) = (entry.file_type().unwrap(), entry.file_name());
        let name = name.to_string_lossy();
        if kind.is_dir() {
            libraries_in(&entry.path(), found);
        } else if kind.is_file() && (name.ends_with(".so") || name.contains(".so.")) {
            found.push(entry.path());
        }
    }
}

fn open(runtime: Runtime, library: &Path) -> Result<Outcome, String> {
    let run = runtime.host("print_bindings", &[library]).timeout(Duration::from_secs(60));
    let outcome = run.try_outcome().map_err(|_| format!("{runtime:?} did not end"))?;
    runtime.confirm(&outcome).map(|()| outcome)
}

fn bindings(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout.lines().filter(|line| line.starts_with("binding ")).collect()
}

fn compare(glibc: &Outcome, ours: &Outcome) -> Result<(), String> {
    // The loader supplies `dlopen` and the like itself, and our unwinder is another file.
    let ours_in = ["/libunderpin.so+", "/ld-underpin.so+", "/underpin/libgcc_s.so.1+"];
    let replaced = |line: &str| ours_in.iter().any(|file| line.contains(file));
    let (glibc, ours) = (bindings(glibc), bindings(ours));
    match glibc.iter().zip(&ours).find(|(glibc, ours)| glibc != ours && !replaced(ours)) {
        Some((glibc, ours)) => Err(format!("glibc has {glibc}, and we have {ours}")),
        None if glibc.len() != ours.len() => Err("the list of bindings is cut short".into()),
        None => Ok(()),
    }
}

#[test]
fn every_library_that_glibc_opens_is_opened_and_bound_alike() {
    let mut libraries = Vec::new();
    libraries_in(FOLDER.as_ref(), &mut libraries);
    let (opened, bound) = (AtomicUsize::new(0), AtomicUsize::new(0));
    check_each(&libraries, |library| {
        let glibc = match open(Runtime::System, library) {
            Ok(glibc) => glibc,
            Err(why) => {
                let why = why.lines().last().unwrap_or_default();
                println!("left out, as glibc cannot open it: {}: {why}", library.display());
                return Ok(());
            }
        };
        opened.fetch_add(1, Ordering::Relaxed);
        bound.fetch_add(bindings(&glibc).len(), Ordering::Relaxed);
        let check = |runtime| {
            let ours = open(runtime, library)?;
            // glibc binds its own libraries, lazily.
            if is_the_hosts(library) { Ok(()) } else { compare(&glibc, &ours) }
        };
        let result = Runtime::OURS.into_iter().try_for_each(check);
        result.map_err(|fault| format!("{}: {fault}", library.display()))
    });
    let (files, opened, bound) = (libraries.len(), opened.into_inner(), bound.into_inner());
    println!("glibc opens {opened} of {files} files, with {bound} bindings");
    // The rest are linker scripts, and plugins that need a host of their own.
    assert!(opened * 100 >= files * 85 && opened >= 500 && bound > opened);
}

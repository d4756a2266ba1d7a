//! The loader's modules import one way.

use std::path::{Path, PathBuf};

use xtask::paths;

/// The rows of the table in `docs/architecture.md`, lowest first.
const ROWS: [&[&str]; 7] = [
    &["arch", "conformance", "error", "search", "support"],
    &["glibc", "linux"],
    &["state"],
    &["initialise", "link", "map"],
    &["close", "fork", "open", "program"],
    &["dl"],
    &["hosted", "libc_support", "start"],
];

/// Two documented defaults name what is above them.
const DEFAULTS: [(&str, &str); 2] = [("state/embedder.rs", "dl"), ("dl/mod.rs", "hosted")];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn no_module_imports_from_a_row_above_its_own() {
    let root = paths::root().join("rtld/src");
    let row_of = |module: &str| ROWS.iter().position(|row| row.contains(&module));
    let mut imports = 0;
    for path in sources(&root).into_iter().filter(|path| !path.ends_with("lib.rs")) {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let own = row_of(file.split(['/', '.']).next().unwrap()).expect(file);
        let text = String::from_utf8(paths::read(&path)).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for rest in code.flat_map(|line| line.split("crate::").skip(1)) {
            let module = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let Some(row) = row_of(module).filter(|_| !DEFAULTS.contains(&(file, module))) else {
                continue;
            };
            // Only the embedders know Linux and glibc.
            let is_allowed = row <= own && (row != 1 || own == 1 || own == ROWS.len() - 1);
            assert!(is_allowed, "{file} imports {module}");
            imports += 1;
        }
    }
    assert!(imports > 200);
}

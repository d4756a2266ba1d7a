//! Building a packaging crate that came from a registry, not from a checkout of the workspace.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;

/// The project's libraries that a packaging crate can depend on.
const LIBRARIES: [&str; 5] =
    ["underpin-elf", "underpin-platform", "underpin-rtld", "underpin-tls", "underpin-unwind"];

/// A folder in which Cargo can build the crate whose source is in `package`.
///
/// In a checkout, that is the folder itself. A registry's copy must not be written to, so it is
/// copied. The copy uses the libraries that Cargo unpacked beside the original, where they are
/// there: while `cargo package` verifies a release, no registry has them yet.
pub fn buildable(package: &Path, out_dir: &Path) -> Result<PathBuf> {
    let was_packaged =
        package.join("Cargo.toml.orig").exists() || package.join(".cargo-checksum.json").exists();
    let (true, Some(unpacked), Some(name)) = (was_packaged, package.parent(), package.file_name())
    else {
        return Ok(package.to_owned());
    };
    let copy = out_dir.join(name);
    copy_tree(package, &copy)?;

    let mut manifest = fs::read_to_string(copy.join("Cargo.toml"))?;
    manifest += "\n[workspace]\n\n[patch.crates-io]\n";
    for library in LIBRARIES {
        // A registry's folders carry the version; those of `cargo vendor` do not.
        let folders = [format!("{library}-{}", env!("CARGO_PKG_VERSION")), library.to_owned()];
        if let Some(found) = folders.iter().map(|name| unpacked.join(name)).find(|at| at.is_dir()) {
            let path = found.to_str().ok_or_else(|| format!("{found:?} is not UTF-8"))?;
            let path = path.replace('\\', r"\\").replace('"', r#"\""#);
            manifest += &format!("{library}.path = \"{path}\"\n");
        }
    }
    fs::write(copy.join("Cargo.toml"), manifest)?;
    Ok(copy)
}

/// Copies contents only, since the originals may be read-only.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_tree(&from, &to)? } else { fs::write(to, fs::read(from)?)? }
    }
    Ok(())
}

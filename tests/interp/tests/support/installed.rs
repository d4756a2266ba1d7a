//! Copies of installed programs that name another interpreter.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use xtask::paths::Scratch;
use xtask::{Run, tool};

/// Copies `program` to `NAME/bin/` in `scratch`, with `interpreter` as its `PT_INTERP`.
///
/// Programs find their other files relative to themselves. So beside `bin/` there are links to
/// whatever is beside the original's folder.
pub fn copy_with(scratch: &Scratch, name: &str, program: &Path, interpreter: &Path) -> PathBuf {
    let real = fs::canonicalize(program).expect("the program exists");
    let file_name = program.file_name().expect("a program has a name");
    let copy = scratch.copy(&real, Path::new(name).join("bin").join(file_name));
    let prefix = real.ancestors().nth(2).expect("a program is two folders deep");
    for entry in fs::read_dir(prefix).expect("it is readable").flatten() {
        if entry.file_name() != "bin" {
            let link = scratch.join(name).join(entry.file_name());
            symlink(entry.path(), link).expect("the scratch folder is writable");
        }
    }
    let patchelf = Run::host(tool::require("patchelf", "patchelf"));
    patchelf.arg("--set-interpreter").arg(interpreter).arg(&copy).stdout();
    copy
}

/// A program in `/usr/bin`, whatever shadows it on `PATH`.
pub fn system(program: &str, package: &str) -> PathBuf {
    tool::require_file(Path::new("/usr/bin").join(program), package)
}

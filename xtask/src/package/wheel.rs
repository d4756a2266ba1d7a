//! The wheel. pip puts the command in the environment's `bin` and the run-time files in its
//! `lib/underpin`, as in the dist tree. The files in `site-packages` load the unwinder into Python.

use std::fs;
use std::path::{Path, PathBuf};

use super::{
    VERSION, copy_tree, files, least_glibc, old_glibc_flags, open_to_all, publish, template,
};
use crate::paths::{self, Scratch};
use crate::{Run, Target, tool};

/// The wheel, for any Python 3. Its platform tag comes from the files in it.
pub fn wheel() -> PathBuf {
    let scratch = Scratch::new("wheel");
    let (tree, root) = (scratch.join("tree"), scratch.join("root"));
    let [data, info] =
        ["data", "dist-info"].map(|it| root.join(format!("underpin-{VERSION}.{it}")));
    copy_tree(&tree);
    // Python has a copy of its own, since where `lib` is from `site-packages` depends on the install.
    let libraries = paths::output(root.join("underpin.libs"));
    paths::copy(&tree.join("lib/underpin/libgcc_s.so.1"), &libraries.join("libgcc_s.so.1"), 0o644);
    for (from, to) in [
        ("bin", data.join("scripts")),
        ("lib/underpin", paths::output(data.join("data/lib")).join("underpin")),
        ("share/doc/underpin", info.clone()),
    ] {
        fs::rename(tree.join(from), to).expect("both are in one new folder");
    }
    build_start(&libraries.join("start.so"));
    // Python reads these in order, and another may import a module that brings in an unwinder.
    for name in ["00-underpin.pth", "_underpin.py"] {
        paths::write(root.join(name), template(&format!("python/{name}")));
    }
    paths::write(info.join("METADATA"), template("python/METADATA"));
    let platform = format!("manylinux_2_{}_{}", least_glibc(&root), Target::CURRENT.name());
    let heading = "Wheel-Version: 1.0\nGenerator: underpin-xtask\nRoot-Is-Purelib: false";
    paths::write(info.join("WHEEL"), format!("{heading}\nTag: py3-none-{platform}\n"));
    open_to_all(&root);

    let packed = paths::output(scratch.join("packed"));
    let pack = Run::host(tool::require("wheel", "wheel (from PyPI or conda-forge)"))
        .arg("pack")
        .arg(&root);
    pack.arg("--dest-dir").arg(&packed).stdout();
    publish(&files(&packed)[0])
}

fn build_start(output: &Path) {
    let target_dir = paths::output("artefacts/python");
    let cargo = Run::cargo().args(["rustc", "--quiet", "--release", "--crate-type=cdylib"]);
    let cargo = cargo.args(["--package=underpin-python-start", "--target-dir"]).arg(&target_dir);
    let cargo =
        cargo.env("CARGO_PROFILE_RELEASE_PANIC", "abort").env("CARGO_PROFILE_RELEASE_LTO", "fat");
    let own = ["-nostartfiles", "-Wl,-z,defs,-z,shstk", "-ldl", "-lc"].map(String::from);
    let flags = old_glibc_flags().into_iter().chain(own).map(|flag| format!("-Clink-arg={flag}"));
    cargo.args(["--", "-Cstrip=symbols"]).args(flags).stdout();
    paths::copy(&target_dir.join("release/libunderpin_python_start.so"), output, 0o644);
}

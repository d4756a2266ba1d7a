//! Builds the run-time files, for the `underpin` binary to carry inside itself:
//! `cargo install` installs nothing but binaries.
//!
//! The packaging crates are build-dependencies so that Cargo fetches their source, and runs this
//! script again whenever it changes.

mod packaged;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use underpin_artefacts::Builder;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Recipe = fn(&Builder, &Path, &Path) -> std::result::Result<(), underpin_artefacts::Error>;

/// Each file for the Rust `target`, the source of its packaging crate, and its recipe.
fn files(target: &str) -> Vec<(&'static str, &'static str, Recipe)> {
    let mut files: Vec<(_, _, Recipe)> = vec![
        ("libgcc_s.so.1", underpin_libgcc::PACKAGE_DIR, Builder::libgcc_s),
        ("libunwind.so.1", underpin_libgcc::PACKAGE_DIR, Builder::libunwind),
        ("stat/libgcc_s.so.1", underpin_libgcc::PACKAGE_DIR, |builder, package, output| {
            builder.counting().libgcc_s(package, output)
        }),
        ("stat/libunwind.so.1", underpin_libgcc::PACKAGE_DIR, |builder, package, output| {
            builder.counting().libunwind(package, output)
        }),
    ];
    #[cfg(target_arch = "x86_64")]
    if target.starts_with("x86_64-") {
        files.push(("ld-underpin.so", underpin_interp::PACKAGE_DIR, Builder::interpreter));
    }
    for name in Builder::handover_files(target) {
        files.push((name, underpin_handover::PACKAGE_DIR, Builder::handover));
    }
    files
}

fn main() -> ExitCode {
    embed().map_or_else(
        |error| {
            eprintln!("cannot build Underpin's run-time files: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Writes `embedded.rs`: an array of names and contents.
fn embed() -> Result<()> {
    println!("cargo::rerun-if-env-changed=UNDERPIN_RUNTIME_DIR");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let cc = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let target = env::var("TARGET")?;
    let builder = Builder::new(out_dir.join("work"), &target, cc);
    builder.hardening().iter().for_each(|flag| println!("cargo::rustc-link-arg-bins={flag}"));

    // Whoever sets this installs the files there, so there is nothing to carry.
    let files =
        if env::var_os("UNDERPIN_RUNTIME_DIR").is_some() { Vec::new() } else { files(&target) };
    let mut entries = String::new();
    for (name, package, recipe) in &files {
        let package = packaged::buildable(Path::new(package), &out_dir)?;
        recipe(&builder, &package, &out_dir.join(name))?;
        entries += &format!("({name:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{name}\"))),");
    }
    if !files.is_empty() {
        entries += &format!("(\"NOTICE\", {:?}.as_bytes())", Builder::GCC_NOTICE);
    }
    Ok(fs::write(out_dir.join("embedded.rs"), format!("&[{entries}]"))?)
}

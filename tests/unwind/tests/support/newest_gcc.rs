//! Our `libgcc_s.so.1` beside that of GCC 16, which comes from conda-forge.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use xtask::{Fixture, Run, Target, dist, fixture_path, tool};

use super::Build;

fn libgcc_s() -> PathBuf {
    let (name, platform) = match Target::CURRENT {
        Target::X86_64 => ("libgcc-16", "--platform=linux-64"),
        Target::Aarch64 => ("libgcc-16-aarch64", "--platform=linux-aarch64"),
        port => panic!("there is no shared unwinder for {}", port.name()),
    };
    tool::conda_forge(name, &[platform, "--no-deps", "libgcc=16"]).join("lib/libgcc_s.so.1")
}

/// Each export as its type, its calling convention if that is special, and its name with its version.
fn exports(library: &Path) -> BTreeSet<String> {
    let readelf = Run::host(Target::CURRENT.gnu_tool("readelf")).args(["--wide", "--dyn-syms"]);
    let export = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let name = words.last().filter(|name| name.contains('@') && !words.contains(&"UND"))?;
        let special = if words.contains(&"[VARIANT_PCS]") { "variant " } else { "" };
        Some(format!("{} {special}{name}", words[3]))
    };
    readelf.arg(library).stdout().lines().filter_map(export).collect()
}

pub fn check_exports(library: &Path) {
    let (mut ours, theirs) = (exports(library), exports(&libgcc_s()));
    assert!(theirs.contains("FUNC __mulbitint3@@GCC_14.0.0"));
    ours.retain(|export| !export.ends_with("UNDERPIN_0.1"));
    assert_eq!(theirs.symmetric_difference(&ours).collect::<Vec<_>>(), [""; 0]);
}

pub fn check_arithmetic() {
    let program = Build::USUAL.apply(Fixture::program("newer")).link_arg("-Wl,--as-needed");
    let program = Run::new(program.source(fixture_path!("helpers/newer.cpp")).build());
    let program = program.arg(dist::libgcc_s()).arg(libgcc_s()).timeout(Duration::from_secs(300));
    let compared = program.stdout();

    let is_new = |export: &&String| (11..=16).any(|gcc| export.contains(&format!("@GCC_{gcc}.")));
    let is_arithmetic = |export: &&String| {
        !["__arm_", "__gcc_nested_", "__hardcfr_", "__strub_"].iter().any(|it| export.contains(it))
    };
    for export in exports(&libgcc_s()).iter().filter(is_new).filter(is_arithmetic) {
        assert!(compared.lines().any(|name| export.contains(&format!(" {name}@"))), "{export}");
    }
}

//! What `libgcc_s.so.1` and `libunderpin_unwind.a` contain, as binutils see it.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::path::Path;

use underpin_elf::Elf;
use xtask::{Run, Target, dist, paths};

/// Each symbol that `nm` lists, as its kind and its name with any version.
fn symbols(file: &Path, options: &[&str]) -> BTreeSet<(String, String)> {
    let listing = Run::host(Target::CURRENT.gnu_tool("nm")).args(options).arg(file).stdout();
    let symbol = |line: &str| {
        let mut words = line.split_whitespace().rev().map(str::to_owned);
        let name = words.next()?;
        Some((words.next()?, name))
    };
    listing.lines().filter_map(symbol).collect()
}

fn exports(library: &Path) -> BTreeSet<(String, String)> {
    symbols(library, &["--dynamic", "--defined-only"])
}

#[test]
fn exports_include_the_toolchains_and_our_extensions() {
    let (extensions, rest): (BTreeSet<_>, BTreeSet<_>) =
        exports(dist::libgcc_s()).into_iter().partition(|(_, name)| name.ends_with("UNDERPIN_0.1"));
    let system = exports(&Target::CURRENT.system_library("libgcc_s.so.1"));
    assert!(system.len() > 100);
    assert_eq!(system.difference(&rest).next(), None);

    let functions: Vec<_> = extensions.iter().filter(|(kind, _)| kind == "T").collect();
    assert!(functions.iter().any(|(_, name)| name == "underpin_unwind_diagnose@@UNDERPIN_0.1"));
    assert!(functions.iter().all(|(_, name)| name.contains("unw")));
}

/// For x86-64 this is in the suite `platforms`, since it needs conda-forge.
#[cfg(target_arch = "aarch64")]
#[test]
fn exports_and_arithmetic_are_those_of_gcc_16() {
    crate::support::newest_gcc::check_exports(dist::libgcc_s());
    crate::support::newest_gcc::check_arithmetic();
}

#[test]
fn shared_libraries_need_only_glibc_2_17() {
    for (file, soname) in
        [(dist::libgcc_s(), c"libgcc_s.so.1"), (dist::libunwind(), c"libunwind.so.1")]
    {
        let bytes = paths::read(file);
        let dynamic = Elf::parse(&bytes).unwrap().dynamic().unwrap().unwrap();
        assert_eq!(dynamic.soname().unwrap(), Some(soname));
        assert_eq!(dynamic.needed().map(Result::unwrap).collect::<Vec<_>>(), [c"libc.so.6"]);
        let minor =
            |name: &CStr| name.to_str().unwrap().split('.').nth(1).unwrap().parse::<u32>().unwrap();
        let needed =
            dynamic.versions().unwrap().needed().map(|version| minor(version.unwrap().name));
        assert!(needed.max().unwrap() <= 17);
    }
}

#[test]
fn none_of_gccs_unwinder_is_inside() {
    let private = |file: &Path| -> BTreeSet<_> {
        symbols(file, &["--defined-only"]).into_iter().filter(|(kind, _)| kind == "t").collect()
    };
    let mut gccs = private(&Target::CURRENT.system_library("libgcc_eh.a"));
    gccs.retain(|(_, name)| !name.contains("emutls"));
    assert!(gccs.iter().any(|(_, name)| name.starts_with("uw_update_context")));
    for file in [dist::libgcc_s(), dist::static_unwinder()] {
        let ours = private(file);
        assert!(!ours.is_empty(), "{} has no symbol table", file.display());
        assert_eq!(ours.intersection(&gccs).next(), None);
    }
}

#[test]
fn static_library_defines_only_the_unwinding_interface() {
    let name_of = |(_, name): (String, String)| name.split('@').next().unwrap().to_owned();
    let options = ["--defined-only", "--extern-only"];
    let defined: BTreeSet<_> =
        symbols(dist::static_unwinder(), &options).into_iter().map(name_of).collect();
    let mut expected: BTreeSet<_> = exports(dist::libgcc_s()).into_iter().map(name_of).collect();
    let parts =
        ["_Unwind_", "register_frame", "frame_state", "personality", "underpin_unwind_", "unw_"];
    expected.retain(|name| parts.iter().any(|part| name.contains(part)));
    // All the debugger probes of a program share this hidden symbol.
    expected.insert("_.stapsdt.base".to_owned());
    assert_eq!(defined, expected);
}

#[test]
fn cache_and_paths_take_a_fixed_size_and_none_of_the_file() {
    let bytes = paths::read(dist::libgcc_s());
    let segments = Elf::parse(&bytes).unwrap().segments();
    let data: Vec<_> = segments.loads().filter(|segment| segment.permissions.write).collect();
    let other_data = 16 << 10;
    assert!(
        data.iter().map(|segment| segment.mem_size).sum::<u64>()
            <= (2 << 20) + (256 << 10) + other_data
    );
    assert!(data.iter().map(|segment| segment.file_size).sum::<u64>() <= other_data);
}

//! The ELF model against real linker output, with readelf as the independent reader.

mod bad_input;
mod images;
mod lookup;
mod readelf;

use std::path::PathBuf;

use underpin_elf::{Dynamic, Elf};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path};

/// `sample.c` as a library, with further flags.
fn sample(flags: &[&str]) -> PathBuf {
    Fixture::library("libsample.so")
        .source(fixture_path!("sample.c"))
        .flags(["-O1", "-nostdlib", "-Wl,-soname,libsample.so,--build-id,--eh-frame-hdr"])
        .flags(flags)
        .link_arg(format!("-Wl,--version-script={}", fixture_path!("sample.map").display()))
        .build()
}

/// Both classes (and so REL and RELA), both hash tables, RELR and TLSDESC.
fn samples() -> Vec<PathBuf> {
    let styles: [&[&str]; 2] = [
        &["-Wl,--hash-style=gnu"],
        &["-Wl,--hash-style=sysv", "-Wl,-z,pack-relative-relocs", "-mtls-dialect=gnu2"],
    ];
    let of_class = |class| styles.map(|style| sample(&[&[class], style].concat()));
    ["-m64", "-m32"].into_iter().flat_map(of_class).collect()
}

fn dynamic(bytes: &[u8]) -> Dynamic<'_> {
    Elf::parse(bytes).unwrap().dynamic().unwrap().expect("the file has a dynamic table")
}

#[test]
fn links_without_an_allocator() {
    let scratch = Scratch::outside_checkout("no-allocator");
    scratch.copy(fixture_path!("no_allocator.rs"), "src/lib.rs");
    scratch.copy(paths::root().join("Cargo.lock"), "Cargo.lock");
    let manifest = format!(
        "[package]\nname = 'bare'\nedition = '2024'\n[lib]\ncrate-type = ['staticlib']\n\
         [dependencies]\nunderpin-elf.path = {:?}\n[profile.dev]\npanic = 'abort'\n",
        paths::root().join("elf")
    );
    scratch.write("Cargo.toml", manifest);
    let cargo = Run::host(env!("CARGO")).args(["build", "--offline", "--target-dir=out"]);
    cargo.dir(&*scratch).stdout();
    assert!(scratch.join("out/debug/libbare.a").exists());
}

//! Random class hierarchies, with virtual, private and repeated bases: every cast from every subobject,
//! and every handler for every class.
//!
//! libsupc++ gets a few of these wrong, and crashes on some. So the judge is a model of the standard's
//! rules. We must agree with it always, and libsupc++ nearly always.

mod model;
mod source;

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use xtask::{Compiler, Fixture, Run, fixture_path};

use crate::support::Runtime;

const CLASSES: usize = 7;

#[derive(Clone, Copy)]
struct Base {
    class: usize,
    is_virtual: bool,
    access: &'static str,
}

/// The direct bases of each class, in the order that they are declared.
type Hierarchy = Vec<Vec<Base>>;

fn hierarchy(mut seed: u64) -> Hierarchy {
    // SplitMix64.
    let mut below = |bound: usize| {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    };
    let bases = |derived: usize| {
        let mut bases = Vec::<Base>::new();
        for _ in 0..derived.min(below(4)) {
            let access = ["public", "public", "public", "protected", "private"][below(5)];
            let base = Base { class: below(derived), is_virtual: below(2) == 0, access };
            if bases.iter().all(|other| other.class != base.class) {
                bases.push(base);
            }
        }
        bases
    };
    (0..CLASSES).map(bases).collect()
}

/// The classes that a cast from `source` needs the runtime for: all but it and its bases.
fn targets(hierarchy: &Hierarchy, source: usize) -> impl Iterator<Item = usize> {
    fn derives(hierarchy: &Hierarchy, class: usize, from: usize) -> bool {
        class == from || hierarchy[class].iter().any(|base| derives(hierarchy, base.class, from))
    }
    (0..CLASSES).filter(move |&target| !derives(hierarchy, source, target))
}

fn compile(compiler: Compiler, seeds: Range<u64>, flags: &[&str]) -> PathBuf {
    let object =
        Fixture::object().compiler(compiler).flags(["-w", "-fPIC", "-I"]).flag(fixture_path!(""));
    object.flags(flags).generated("hierarchies.cpp", &source::program(seeds)).build()
}

fn check(seeds: Range<u64>, inputs: &[PathBuf]) {
    let expected: Vec<_> = seeds.flat_map(model::answers).collect();
    let [ours, theirs] = [Runtime::Ours, Runtime::Gcc]
        .map(|runtime| Run::new(runtime.program(inputs).build()).stdout());
    for (ours, expected) in ours.lines().zip(&expected) {
        assert_eq!(ours, expected);
    }
    assert_eq!(ours.lines().count(), expected.len());

    let theirs: HashSet<_> = theirs.lines().collect();
    let wrong = expected.iter().filter(|line| !theirs.contains(line.as_str())).count();
    println!(
        "of {} lines of answers, libsupc++ gets {wrong} wrong or crashes first",
        expected.len()
    );
    assert!(wrong * 40 < expected.len());
}

#[test]
fn casts_and_handlers_are_right_under_gcc() {
    check(0..50, &[compile(Compiler::Gcc, 0..50, &[])]);
}

#[test]
fn casts_and_handlers_are_right_under_clang() {
    check(100..200, &[compile(Compiler::Clang, 100..200, &[])]);
}

#[test]
fn casts_are_right_in_a_library_that_has_its_own_type_infos() {
    let casts = compile(Compiler::Clang, 200..250, &["-DONLY_CASTS", "-fvisibility=hidden"]);
    let library = Fixture::library("libcasts.so").link_arg(casts).build();
    check(200..250, &[compile(Compiler::Clang, 200..250, &["-DNO_CASTS"]), library]);
}

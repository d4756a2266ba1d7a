//! What the benchmarks of frozen segments share.

use std::hint::black_box;

use xtask::bench::{Side, looped};

/// The next number of a seeded sequence.
pub fn random(seed: &mut u64) -> u32 {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*seed >> 33) as u32
}

/// A side that runs `job` once, and drops its result.
pub fn milliseconds<'a, T>(job: impl Fn() -> T + 'a) -> Side<'a> {
    let mut nanoseconds = looped(1, move || drop(black_box(job())));
    Box::new(move || nanoseconds() / 1e6)
}

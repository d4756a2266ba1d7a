//! The one method by which every benchmark measures.
//!
//! A core's speed can drift twofold on a shared machine. So both sides run on the same core, in
//! turn, and the result is the median of the ratios of 21 pairs.

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Instant;
use std::{env, io, mem};

use crate::Run;

const PAIRS: usize = 21;

/// One contestant. Each call takes one sample and returns its cost, in the table's unit.
pub type Side<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// A side that runs a program whose last line of output is the cost that it measured itself.
pub fn self_timed(run: Run) -> Side<'static> {
    Box::new(move || {
        let output = run.stdout();
        let cost = output.lines().last().and_then(|line| line.trim().parse().ok());
        cost.unwrap_or_else(|| panic!("{:?} printed no figure: {output}", run.command()))
    })
}

/// A side that times a whole process, from start to exit, in microseconds.
pub fn whole_process(run: Run) -> Side<'static> {
    let mut command = run.command();
    command.stdin(Stdio::null()).stdout(Stdio::null());
    Box::new(move || {
        let start = Instant::now();
        let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let elapsed = start.elapsed();
        assert!(status.success(), "{command:?}: {status}");
        elapsed.as_secs_f64() * 1e6
    })
}

/// A side that calls `operation` `count` times, and gives the nanoseconds for each.
pub fn looped<'a>(count: u32, mut operation: impl FnMut() + 'a) -> Side<'a> {
    Box::new(move || {
        let start = Instant::now();
        (0..count).for_each(|_| operation());
        start.elapsed().as_secs_f64() * 1e9 / f64::from(count)
    })
}

/// The medians of a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// Our cost.
    pub ours: f64,
    /// The peer's cost.
    pub peer: f64,
    /// The peer's cost over ours, pair by pair: above 1, we are faster.
    pub speedup: f64,
}

/// Compares two sides on `cores` cores; more than one is for cases with threads.
pub fn compare(ours: &mut Side<'_>, peer: &mut Side<'_>, cores: usize) -> Comparison {
    pin(cores);
    // One unmeasured round fills the page cache. Then the sides take turns to go first.
    let mut pair = |round: usize| match round % 2 {
        0 => (ours(), peer()),
        _ => {
            let peer = peer();
            (ours(), peer)
        }
    };
    let pairs: Vec<_> = (0..=PAIRS).map(&mut pair).collect();
    pin(usize::MAX);
    let median = |of: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = pairs[1..].iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[PAIRS / 2]
    };
    Comparison { ours: median(|p| p.0), peer: median(|p| p.1), speedup: median(|p| p.1 / p.0) }
}

/// Confines this thread, and what it starts, to the last `cores` of those it could use at first.
fn pin(cores: usize) {
    static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
        // SAFETY: all zeroes is the empty set, the size given is the set's own, and each index is
        // below `CPU_SETSIZE`.
        unsafe {
            let mut set = mem::zeroed();
            libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
            (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        }
    });
    // SAFETY: as above.
    let result = unsafe {
        let mut set = mem::zeroed();
        ALLOWED.iter().rev().take(cores).for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set)
    };
    assert_eq!(result, 0, "cannot pin to a core: {}", io::Error::last_os_error());
}

/// A Markdown table of ratios, printed a row at a time. Words after the benchmark's name on the
/// command line select the rows that contain one of them.
#[derive(Debug)]
pub struct Table {
    peers: usize,
    cores: usize,
}

impl Table {
    /// Prints the heading.
    pub fn new(title: &str, unit: &str, peers: &[&str]) -> Self {
        let columns: String =
            peers.iter().map(|peer| format!(" {peer} ({unit}) | Speed-up |")).collect();
        println!("\n### {title}\n\n| Case | Underpin ({unit}) |{columns}");
        println!("|---|--:|{}", "--:|--:|".repeat(peers.len()));
        Self { peers: peers.len(), cores: 1 }
    }

    /// The same table, for rows that need several cores.
    #[must_use]
    pub fn on_cores(&self, cores: usize) -> Self {
        Self { cores, ..*self }
    }

    /// Whether the command line selects this row. Ask before an expensive set-up.
    pub fn wants(case: &str) -> bool {
        let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        words.is_empty() || words.iter().any(|word| case.contains(word))
    }

    /// Measures and prints a row. A peer is `None` where it is not installed or cannot run the case.
    pub fn row(&self, case: &str, mut ours: Side<'_>, peers: Vec<Option<Side<'_>>>) {
        assert_eq!(peers.len(), self.peers, "{case}: one side for each peer");
        if !Self::wants(case) {
            return;
        }
        let compared = |peer: Option<Side<'_>>| Some(compare(&mut ours, &mut peer?, self.cores));
        let results: Vec<_> = peers.into_iter().map(compared).collect();
        let first = results[0].unwrap_or_else(|| panic!("{case}: the first peer is required"));
        let cells = results.iter().map(|result| match result {
            Some(result) => format!(" {} | {}x |", figure(result.peer), figure(result.speedup)),
            None => " not run | |".to_owned(),
        });
        println!("| {case} | {} |{}", figure(first.ours), cells.collect::<String>());
    }
}

/// A figure with about three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [10.0, 100.0].into_iter().filter(|&bound| value < bound).count();
    format!("{value:.decimals$}")
}

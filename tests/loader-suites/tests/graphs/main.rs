//! Seeded graphs of libraries, with interposition, versions and cycles, opened and closed in random
//! orders. Every binding, and the order of initialisers, must be as under glibc.
//!
//! `UNDERPIN_SEEDS=100..500` runs other seeds. A failure leaves its graph under `target/graphs/`.

#[path = "../support/mod.rs"]
mod support;

mod generate;

use generate::{Library, Random, depends_on};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};
use support::{Runtime, check_each};
use xtask::paths;

const SCRIPTS_FOR_EACH_GRAPH: usize = 12;

fn seeds() -> Vec<u64> {
    // These include -Bsymbolic look-ups, cycles through the opened library, and survivors of a close.
    // In 142, a survivor uses RTLD_NEXT.
    let Ok(range) = env::var("UNDERPIN_SEEDS") else { return (30..54).chain([142]).collect() };
    let (start, end) = range.split_once("..").expect("UNDERPIN_SEEDS is START..END");
    (start.parse().unwrap()..end.parse().unwrap()).collect()
}

/// The trace, with each run of finalisers sorted. glibc's order among unrelated libraries follows
/// no rule that it promises, so [`check_finalisers`] judges ours instead.
fn normalised(trace: &str) -> Vec<&str> {
    let mut lines: Vec<_> = trace.lines().collect();
    let both_end = |a: &&str, b: &&str| a.starts_with("end ") && b.starts_with("end ");
    lines.chunk_by_mut(both_end).for_each(<[_]>::sort_unstable);
    lines
}

/// No library may end while one that needs it is still going, unless each needs the other.
fn check_finalisers(graph: &[Library], trace: &str) -> Result<(), String> {
    let mut going = Vec::new();
    for (event, library) in trace.lines().filter_map(|line| line.split_once(' ')) {
        match (event, library.parse::<usize>()) {
            ("start", Ok(library)) => going.push(library),
            ("end", Ok(library)) => {
                going.retain(|&other| other != library);
                let needs_it = |&&other: &&usize| {
                    graph[other].needs.contains(&library) && !depends_on(graph, library, other)
                };
                if let Some(other) = going.iter().find(needs_it) {
                    return Err(format!("lib{library} ended before lib{other}, which needs it"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn compare(glibc: &str, ours: &str) -> Result<(), String> {
    let (glibc, ours) = (normalised(glibc), normalised(ours));
    let Some(at) = (0..glibc.len().max(ours.len())).find(|&at| glibc.get(at) != ours.get(at))
    else {
        return Ok(());
    };
    let step = glibc[..at].iter().rfind(|line| line.starts_with("step "));
    Err(format!("line {}, in {step:?}: glibc {:?}, ours {:?}", at + 1, glibc.get(at), ours.get(at)))
}

#[test]
fn generated_graphs_bind_and_initialise_as_under_glibc() {
    let (seeds, starts) = (seeds(), AtomicUsize::new(0));
    check_each(&seeds, |&seed| {
        let (mut random, folder) = (Random(seed), paths::output(format!("graphs/{seed}")));
        let graph = generate::graph(&mut random);
        generate::build(&graph, &folder);
        for round in 0..SCRIPTS_FOR_EACH_GRAPH {
            let script = generate::script(&mut random, &graph);
            let run = |runtime: Runtime| runtime.host("follow_script", &script).dir(&folder);
            let (glibc, runtime) =
                (run(Runtime::System).stdout(), Runtime::OURS[round % Runtime::OURS.len()]);
            starts.fetch_add(glibc.matches("\nstart ").count(), Ordering::Relaxed);
            let ours = run(runtime).outcome();
            let verdict = (runtime.confirm(&ours))
                .and_then(|()| compare(&glibc, &ours.stdout))
                .and_then(|()| check_finalisers(&graph, &ours.stdout));
            verdict
                .map_err(|fault| format!("seed {seed}: {fault}\n  {:?}", run(runtime).command()))?;
        }
        fs::remove_dir_all(folder).map_err(|error| error.to_string())
    });
    assert!(starts.into_inner() > seeds.len() * SCRIPTS_FOR_EACH_GRAPH, "too few loads succeed");
}

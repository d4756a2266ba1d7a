//! Turns each `CASE` of the fixtures into a test.

use std::sync::{Arc, LazyLock};

use libtest_mimic::{Failed, Trial};
use xtask::{Compiler, Target, paths};

use super::{Build, Deployment, Executable, Program};

/// Built by the first test that needs it.
type Lazy = LazyLock<Executable, Box<dyn FnOnce() -> Executable + Send>>;

/// One test for each case of `program` in each deployment.
pub fn trials(program: Program, build: Build, deployments: &[Deployment]) -> Vec<Trial> {
    let lazy = |deployment| -> Arc<Lazy> {
        Arc::new(LazyLock::new(Box::new(move || program.executable(build, deployment))))
    };
    let mut trials = Vec::new();
    for &deployment in deployments {
        let (ours, system) = (lazy(deployment), lazy(deployment.reference()));
        for Case { name, compared } in cases_of(program) {
            let compared = compared && has_peer(program, build, &name);
            let title = format!("{program:?}::{}::{deployment:?}::{name}", build.name);
            let (ours, system) = (Arc::clone(&ours), Arc::clone(&system));
            trials.push(Trial::test(title, move || {
                let result = match compared {
                    true => ours.agrees_with(&system, &[&name]),
                    false => ours.output(&[&name]).map(drop),
                };
                result.map_err(Failed::from)
            }));
        }
    }
    trials
}

/// Whether the system's runtime can run a case that libgcc 12 on x86-64 can.
fn has_peer(program: Program, build: Build, case: &str) -> bool {
    const BROKEN_IN_GCC_16: [&str; 3] = [
        "address_may_be_filled_in_after_registration",
        "list_of_tables_is_one_registration",
        "table_registered_twice_stays_until_both_are_undone",
    ];
    // A later libgcc has names for processors that the one which we link does not know.
    const NEWER_IN_GCC_16: &str = "old_programs_find_the_cpu_type_and_subtype";
    let differs = BROKEN_IN_GCC_16.contains(&case) || case == NEWER_IN_GCC_16;
    // glibc for RISC-V starts a thread in a function that has no FDE, and ours says so.
    if case == "uncaught_exception_on_a_thread_terminates" && Target::tested() == Target::Riscv64 {
        return false;
    }
    match program {
        Program::LlvmJit | Program::LlvmCursor => Target::tested() == Target::X86_64,
        _ => build.compiler != Compiler::NewestGcc || !differs,
    }
}

struct Case {
    name: String,
    /// Whether libgcc can run it too.
    compared: bool,
}

fn cases_of(program: Program) -> Vec<Case> {
    let text: Vec<u8> = program.sources().iter().flat_map(paths::read).collect();
    let case = |line: &str| {
        let (kind, rest) = line.strip_prefix("CASE")?.split_once('(')?;
        let exists = kind != "_OURS_ON_X86_64" || Target::tested() == Target::X86_64;
        let name = rest.split_once(')')?.0.to_owned();
        exists.then_some(Case { name, compared: kind.is_empty() })
    };
    let cases: Vec<_> = String::from_utf8_lossy(&text).lines().filter_map(case).collect();
    assert!(!cases.is_empty(), "{program:?} has no cases");
    cases
}

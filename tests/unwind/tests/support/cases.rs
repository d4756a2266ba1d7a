//! Turns each `CASE` of the fixtures into a test.

use std::sync::{Arc, LazyLock};

use libtest_mimic::{Failed, Trial};
use xtask::{Target, paths};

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
        let is_llvms = matches!(program, Program::LlvmJit | Program::LlvmCursor);
        for Case { name, compared } in cases_of(program) {
            let compared = compared && !(is_llvms && Target::CURRENT == Target::Aarch64);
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

struct Case {
    name: String,
    /// Whether libgcc can run it too.
    compared: bool,
}

fn cases_of(program: Program) -> Vec<Case> {
    let text: Vec<u8> = program.sources().iter().flat_map(paths::read).collect();
    let case = |line: &str| {
        let (kind, rest) = line.strip_prefix("CASE")?.split_once('(')?;
        Some(Case { name: rest.split_once(')')?.0.to_owned(), compared: kind.is_empty() })
    };
    let cases: Vec<_> = String::from_utf8_lossy(&text).lines().filter_map(case).collect();
    assert!(!cases.is_empty(), "{program:?} has no cases");
    cases
}

//! The dist tree, away from where it was built.

use crate::support::{binutils, whose_runtime};
use xtask::paths::{self, Scratch};
use xtask::{Run, dist};

#[test]
fn works_wherever_it_is_copied() {
    let scratch = Scratch::new("moved");
    let tree = scratch.canonicalize().unwrap().join("a copy");
    Run::host("cp").arg("-r").arg(dist::whole()).arg(&tree).stdout();
    let link = scratch.join("link");
    std::os::unix::fs::symlink(tree.join("bin/underpin"), &link).unwrap();

    let runtime = tree.join("lib/underpin").display().to_string();
    let path = |of| Run::host(&link).args(["path", of]).stdout();
    assert_eq!(path("dir"), format!("{runtime}\n"));
    assert_eq!(path("interpreter"), format!("{runtime}/ld-underpin.so\n"));
    for mode in [&["run"][..], &["run", "--system-loader"]] {
        let output = Run::host(&link).args(mode).arg(whose_runtime()).stdout();
        assert!(output.starts_with(&format!("caught\n{}", path("unwinder"))), "{output}");
    }
}

#[test]
fn tree_that_glibc_cannot_load_from_leaves_the_program_working() {
    let scratch = Scratch::new("odd-path");
    for name in ["a:b", "$LIB", &"long".repeat(60)] {
        Run::host("cp").arg("-r").arg(dist::whole()).arg(scratch.join(name)).stdout();
        let run = Run::host(scratch.join(name).join("bin/underpin")).arg("run");
        let outcome = run.arg(whose_runtime()).outcome();
        assert_eq!(outcome.stdout, Run::new(whose_runtime()).stdout());
        assert!(outcome.stderr.contains("runs as it is: glibc cannot load from"), "{outcome:?}");
    }
}

/// One unmarked file would turn the shadow stack off for its process. Our code has no `endbr64`.
#[test]
fn every_file_is_marked_for_the_shadow_stack_and_nothing_else() {
    let files = Run::host("find").arg(dist::whole()).args(["-type", "f"]).stdout();
    let files =
        Vec::from_iter(files.lines().filter(|file| paths::read(file).starts_with(b"\x7fELF")));
    assert!(files.len() >= 12, "{files:?}");
    for file in files {
        let notes = binutils("readelf", &["--notes"], file);
        assert!(notes.contains("x86 feature: SHSTK"), "{file}: {notes}");
    }
}

#[test]
fn binary_taken_out_of_its_tree_says_so() {
    let scratch = Scratch::new("alone");
    let outcome =
        Run::host(scratch.copy(dist::cli(), "bin/underpin")).args(["run", "true"]).outcome();
    assert_eq!(outcome.status.code(), Some(125));
    assert!(outcome.stderr.contains("must stay in the tree it came with"), "{outcome:?}");
}

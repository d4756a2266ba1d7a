//! Whole processes, on copies of one program that differ only in their interpreter.

#[path = "../tests/support/mod.rs"]
mod support;

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::support::installed::{copy_with, system};
use crate::support::interpreter;
use xtask::bench::{self, Side, Table};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist, fixture_path, tool};

const LIBRARIES: u64 = 100;
const SYMBOLS: u64 = 1000;
const MANY: &str = "100 libraries of 1,000 symbols";

/// A program whose libraries each define `SYMBOLS` functions, and point to as many at random.
fn many_libraries() -> PathBuf {
    let folder = tool::prepared("many-libraries", |folder| {
        let mut seed = 1u64;
        let mut random = |bound| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % bound
        };
        let scratch = Scratch::new("many-libraries");
        let output = |name: &str| folder.join(name);
        let mut link = Run::host("cc").arg(scratch.write("main.c", "int main(void) { return 0; }"));
        link = link.args(["-Wl,--no-as-needed,-rpath,$ORIGIN/../lib", "-L"]).arg(output("lib"));
        ["bin", "lib"]
            .iter()
            .for_each(|name| fs::create_dir(output(name)).expect("it is writable"));
        for library in 0..LIBRARIES {
            let mut text = String::from(".section .note.GNU-stack, \"\", @progbits\n");
            for symbol in 0..SYMBOLS {
                let name = format!("library_{library}_function_{symbol}");
                let other = format!("library_{}_function_{}", random(LIBRARIES), random(SYMBOLS));
                let _ =
                    writeln!(text, ".text; .globl {name}; .type {name}, @function; {name}: ret");
                let _ = writeln!(text, ".section .data.rel.ro, \"aw\"; .balign 8; .quad {other}");
            }
            let build = Run::host("cc").arg("-shared").arg(scratch.write("library.s", text));
            build.arg("-o").arg(output(&format!("lib/lib{library}.so"))).stdout();
            link = link.arg(format!("-l{library}"));
        }
        link.arg("-o").arg(output("bin/many")).stdout();
    });
    folder.join("bin/many")
}

/// Ours, then glibc's. Both are edited alike, and reach their interpreter through one link.
fn copies(scratch: &Scratch, program: &Path) -> [PathBuf; 2] {
    let name = program.file_name().expect("a program has a name").display();
    // As it would be installed: a linker leaves its output in the page cache in small pieces.
    let installed = scratch.write("installed/ld-underpin.so", paths::read(interpreter()));
    fs::set_permissions(&installed, fs::Permissions::from_mode(0o755)).expect("it is ours");
    scratch.copy(dist::libgcc_s(), "installed/libgcc_s.so.1");
    [("a", &*installed), ("b", "/lib64/ld-linux-x86-64.so.2".as_ref())].map(|(side, loader)| {
        let link = scratch.join(format!("{name}-{side}.so"));
        symlink(fs::canonicalize(loader).expect("it exists"), &link).expect("it is writable");
        copy_with(scratch, &format!("{name}-{side}"), program, &link)
    })
}

/// The mean of enough runs to take a few milliseconds.
fn timed(run: Run, count: u32) -> Side<'static> {
    let mut once = bench::whole_process(run);
    Box::new(move || (0..count).map(|_| once()).sum::<f64>() / f64::from(count))
}

fn main() {
    type Find = fn() -> PathBuf;
    let cases: [(&str, Find, &[&str], u32); 5] = [
        (MANY, many_libraries, &[], 1),
        ("clang --version", || system("clang-19", "clang-19"), &["--version"], 1),
        ("gdb --version", || system("gdb", "gdb"), &["--version"], 1),
        ("python3 -c pass", || system("python3", "python3"), &["-c", "pass"], 1),
        ("ls", || system("ls", "coreutils"), &["/"], 10),
    ];
    let scratch = Scratch::new("startup");
    let meter = Fixture::program("resident").source(fixture_path!("resident_memory.c")).build();
    let mut memory = String::new();
    let table = Table::new("Starting a program", "µs", &["glibc"]);
    for (case, find, arguments, count) in cases {
        if !Table::wants(case) {
            continue;
        }
        let copies = copies(&scratch, &find());
        let [ours, peer] =
            copies.each_ref().map(|copy| timed(Run::new(copy).args(arguments), count));
        table.row(case, ours, vec![Some(peer)]);

        let [mut ours, mut peer] =
            copies.map(|copy| bench::self_timed(Run::new(&meter).arg(copy).args(arguments)));
        let bench::Comparison { ours, peer, .. } = bench::compare(&mut ours, &mut peer, 1);
        let (more, share) = (ours - peer, 100.0 * (ours / peer - 1.0));
        let _ = writeln!(memory, "| {case} | {ours} | {peer} | {more:+} ({share:+.1}%) |");
    }
    println!("\n### Resident memory at exit\n");
    println!("| Case | Underpin (KiB) | glibc (KiB) | Difference |\n|---|--:|--:|--:|");
    print!("{memory}");
}

//! The unwinder on glibc 2.17 and 2.28, under programs from GCC 16, and beside that GCC's libgcc_s.
//! All of those come from conda-forge.

mod support;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use support::Deployment::Preload;
use support::cases::trials;
use support::{Build, Plugins, Program, newest_gcc};
use xtask::paths::{self, Scratch};
use xtask::{Compiler, dist, tool};

/// Programs that run on the glibc of a sysroot, with GCC 16's libstdc++.
fn on_glibc(name: &'static str) -> Build {
    let package = name.replace("glibc-", "sysroot_linux-64=");
    let root = tool::conda_forge(name, &["--no-deps", &package]);
    let folder = root.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let link_flags = [
        format!("-Wl,--dynamic-linker={}/ld-linux-x86-64.so.2", folder.display()),
        format!("-Wl,--disable-new-dtags,-rpath,{}", folder.display()),
        "-ldl".to_owned(),
        "-lrt".to_owned(),
    ];
    let link_flags = Vec::from_iter(link_flags.map(|flag| &*flag.leak())).leak();
    Build { name, compiler: Compiler::NewestGcc, flags: &["-O2", "-std=gnu++17"], link_flags }
}

fn check_linked_by(gcc: &Path) {
    let folder = Scratch::new("libgcc");
    let library = folder.join("libgcc_s.so.1");
    let linked = dist::builder(gcc).libgcc_s(&paths::root().join("unwind/libgcc"), &library);
    linked.unwrap_or_else(|error| panic!("{error}"));
    newest_gcc::check_exports(&library);
    let program =
        Program::Language.executable(Build::USUAL, Preload).with_files([("LD_PRELOAD", library)]);
    program.output(&["catch_by_base"]).unwrap_or_else(|error| panic!("{error}"));
}

fn main() -> ExitCode {
    let check = |name: &str, body: fn()| {
        Trial::test(name, move || {
            body();
            Ok(())
        })
    };
    let mut groups = vec![vec![
        check("exports_are_those_of_gcc_16", || newest_gcc::check_exports(dist::libgcc_s())),
        check("gcc_9_links_the_same_exports", || {
            let home =
                tool::conda_forge("gcc-9", &["gcc_impl_linux-64=9", "sysroot_linux-64=2.17"]);
            check_linked_by(&home.join("bin/x86_64-conda-linux-gnu-gcc"));
        }),
        check("gcc_16_links_the_same_exports", || check_linked_by(&tool::newest_gcc("gcc"))),
        check("arithmetic_agrees_with_gcc_16", newest_gcc::check_arithmetic),
    ]];
    for build in ["glibc-2.17", "glibc-2.28"].map(on_glibc) {
        use Program::{Helpers, Interface, Language, NewerHelpers, OldGlibc, Reload};
        let programs =
            [Language, Interface, Reload(Plugins::SameBuildId), Helpers, NewerHelpers, OldGlibc];
        groups.extend(programs.map(|program| trials(program, build, &[Preload])));
        groups.push(vec![Trial::test(format!("libunwind_runs_on_{}", build.name), move || {
            let program = OldGlibc.executable(build, Preload);
            let program = program.with_files([("LD_PRELOAD", dist::libunwind().to_owned())]);
            Ok(program
                .output(&["warm_throw_in_start_up_modules_asks_the_loader_nothing"])
                .map(drop)?)
        })]);
    }
    // That glibc's `pthread_once` is not reset by an exception, under any unwinder.
    let can_run = |trial: &Trial| {
        trial.name() != "Language::glibc-2.17::Preload::exception_resets_pthread_once"
    };
    let trials = groups.into_iter().flatten().filter(can_run).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

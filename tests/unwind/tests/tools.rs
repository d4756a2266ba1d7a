//! The same evidence from clang's code, and with other linkers and run-time libraries.

mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use support::Deployment::{Archive, Interpreter, LibraryPath, Newest, Preload, Static, System};
use support::cases::trials;
use support::{Build, Plugins, Program, generator, libunwind, routes, rust_library};
use xtask::{Compiler, Fixture, Run, dist, fixture_path, paths, tool};

const fn clang(name: &'static str, flags: &'static [&'static str]) -> Build {
    Build { name, compiler: Compiler::Clang, flags, link_flags: &[] }
}

const CLANG: [Build; 4] = [
    clang("clang_O2", &["-O2"]),
    clang("clang_O0", &["-O0"]),
    clang("clang_Os_frame_pointers", &["-Os", "-fno-omit-frame-pointer"]),
    // Each basic block gets an FDE and a call-site table of its own, and pads have their own base.
    clang("clang_block_sections", &["-O1", "-fbasic-block-sections=all"]),
];

fn main() -> ExitCode {
    // `-fuse-ld=lld` looks for a plain `ld.lld`, which Debian keeps in this folder.
    tool::require_file("/usr/lib/llvm-19/bin/ld.lld", "lld-19");
    tool::require("ld.mold", "mold");
    let lld: &[_] = &["-B/usr/lib/llvm-19/bin", "-fuse-ld=lld"];
    let lld = Build { name: "lld", link_flags: lld, ..Build::USUAL };
    let mold = Build { name: "mold", link_flags: &["-fuse-ld=mold"], ..Build::USUAL };

    // Naming libgcc_s puts it ahead of the libunwind that comes with libc++.
    tool::require_file("/usr/lib/llvm-19/include/c++/v1/cxxabi.h", "libc++abi-19-dev");
    tool::require_file("/usr/lib/llvm-19/lib/libc++.so", "libc++-19-dev");
    let libcxx = clang("clang_libcxx", &["-O2", "-stdlib=libc++"]);
    let with_libunwind = Build { name: "clang_libcxx_libunwind", ..libcxx };
    let libcxx = Build { link_flags: &["-Wl,--no-as-needed", "-lgcc_s"], ..libcxx };

    let mut groups =
        vec![generator::trials(100..116, &CLANG), generator::trials(200..204, &[libcxx])];
    groups
        .extend([CLANG[0], CLANG[1]].map(|build| trials(Program::Language, build, &[LibraryPath])));
    for build in [lld, mold] {
        for program in [Program::Language, Program::Interface, Program::Rust] {
            groups.push(trials(program, build, &[Archive, Static]));
        }
        groups.push(vec![Trial::test(
            format!("{}_takes_the_static_library_twice", build.name),
            move || {
                let program = build
                    .apply(Fixture::program("bare"))
                    .source(fixture_path!("interface/bare.cpp"));
                let program =
                    program.link_args(build.link_flags).link_arg(xtask::dist::static_unwinder());
                Ok([Archive, Static]
                    .iter()
                    .try_for_each(|way| way.link(program.clone()).output(&[]).map(drop))?)
            },
        )]);
    }
    groups.extend([
        routes::trials(100..106, &[CLANG[0], CLANG[2], libcxx]),
        generator::trials(204..208, &[with_libunwind]),
        trials(Program::Language, Build::USUAL, &[Newest]),
        trials(Program::Reload(Plugins::NoBuildId), Build::USUAL, &[Newest]),
        trials(Program::Reload(Plugins::SameBuildId), libcxx, &[LibraryPath]),
        trials(Program::Reload(Plugins::Patched), Build::USUAL, &[LibraryPath, Interpreter]),
        trials(Program::LlvmCursor, Build::USUAL, &[LibraryPath]),
        trials(Program::LlvmJit, Build::USUAL, &[LibraryPath, Preload]),
        vec![
            Trial::test("several_runtimes_share_a_process", move || several_runtimes(libcxx)),
            Trial::test("gdb_steps_over_a_throw_to_the_handler", gdb_steps_over_a_throw),
            Trial::test("c_cleanups_run_under_llvms_unwinder", || {
                under_llvms_unwinder(&["interposed/other_unwinder.cpp", "interface/c_frames.c"])
            }),
            Trial::test("glibc_traces_frames_that_llvms_unwinder_has", || {
                let jit = ["interposed/llvm_jit.cpp", "support/jit.cpp", "arch/x86_64/registers.S"];
                under_llvms_unwinder(&jit)
            }),
        ],
    ]);
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit_code()
}

/// The program keeps LLVM's own library, because an old-style rpath comes before `LD_LIBRARY_PATH`.
fn under_llvms_unwinder(sources: &[&str]) -> Result<(), Failed> {
    let program = Build::USUAL.apply(Fixture::program("other-unwinder")).flag("-fexceptions");
    let program = sources.iter().fold(program, |program, name| program.source(fixture_path!(name)));
    let program = program.needs(libunwind()).link_arg("-Wl,--disable-new-dtags");
    let ours = LibraryPath.link(program.clone());
    assert!(ours.output(&[])?.contains("llvm-19/lib/libunwind"));
    Ok(ours.agrees_with(&System.link(program), &[])?)
}

/// libstdc++ as a library, a private copy of it, libc++abi, and Rust.
fn several_runtimes(libcxx: Build) -> Result<(), Failed> {
    let part =
        |build: Build| build.library("part.so", &["runtimes/part.cpp"]).link_args(build.link_flags);
    let private = part(Build::USUAL).link_args(["-static-libstdc++", "-Wl,--exclude-libs,ALL"]);
    let parts = [part(Build::USUAL), private, part(libcxx)].map(|part| part.build());
    let parts = parts.each_ref().map(|part| part.to_str().expect("the path is UTF-8"));
    let program = Build::USUAL.apply(Fixture::program("several")).flag("-fexceptions");
    let program = program.source(fixture_path!("runtimes/several.c")).link_arg(rust_library());
    for way in [LibraryPath, Newest] {
        let ours = way.link(program.clone());
        let output = ours.output(&parts)?;
        assert!(output.contains("caught: error") && output.contains("caught as foreign"));
        ours.agrees_with(&way.reference().link(program.clone()), &parts)?;
    }
    Ok(())
}

fn gdb_steps_over_a_throw() -> Result<(), Failed> {
    let source = fixture_path!("interface/stepping.cpp");
    let text = String::from_utf8(paths::read(&source))?;
    let line = 1 + text.lines().position(|line| line.ends_with("// the call")).ok_or("no call")?;
    let program =
        Build::gcc("O0", &["-O0", "-g"]).apply(Fixture::program("stepping")).source(source);
    let program = program.link_arg(System.witness());
    for program in [program.clone(), program.link_arg(dist::static_unwinder())] {
        let setup = [
            format!("set env LD_LIBRARY_PATH {}", dist::libgcc_dir().display()),
            format!("break {line}"),
        ];
        // The first throw finds nothing in the cache, and the last finds everything.
        let steps = ["run", "next", "continue", "continue 30", "next", "continue"];
        let commands =
            setup.iter().map(String::as_str).chain(steps).flat_map(|command| ["-ex", command]);
        let gdb = Run::host(tool::require("gdb", "gdb")).args(["--batch", "--nx"]).args(commands);
        let outcome = gdb.arg(program.build()).outcome();
        assert_eq!(outcome.stdout.matches("// the handler").count(), 2, "{outcome:?}");
        assert!(outcome.stderr.contains("unwinder: underpin"), "{outcome:?}");
    }
    Ok(())
}

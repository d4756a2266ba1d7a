//! Programs that need a `main` of their own.

use crate::support::{Build, Deployment, Executable, rustc};
use xtask::paths::Scratch;
use xtask::{Fixture, Target, dist, fixture_path};

const LATE_PLUGIN: [&str; 2] = ["reload/plugin_frame.S", "reload/late_plugin.cpp"];

#[track_caller]
fn assert_agree(ours: &Executable, system: &Executable) {
    ours.agrees_with(system, &[]).unwrap_or_else(|error| panic!("{error}"));
}

fn rust_program(folder: &Scratch, deployment: Deployment) -> Executable {
    let program = folder.join(format!("{deployment:?}"));
    let mut rustc = rustc("rust/program.rs", &program);
    rustc = rustc.arg(format!("-Clink-arg={}", deployment.witness().display()));
    if deployment.is_static() {
        rustc = rustc.arg("-Ctarget-feature=+crt-static");
    }
    if matches!(deployment, Deployment::Archive | Deployment::Static) {
        rustc = rustc.arg("-L").arg(dist::static_unwinder().parent().unwrap());
        rustc = rustc.arg("-lstatic:+whole-archive=underpin_unwind");
    }
    rustc.stdout();
    deployment.adopt(program)
}

#[test]
fn rust_program_panics_and_traces_however_it_is_linked() {
    let folder = Scratch::new("rust-program");
    let system = rust_program(&folder, Deployment::System);
    assert!(
        system.output(&[]).unwrap().starts_with("4 frames of descend\ndropped 0, panicking: true")
    );
    for deployment in [Deployment::LibraryPath, Deployment::Archive, Deployment::Static] {
        assert_agree(&rust_program(&folder, deployment), &system);
    }
}

/// The program names no unwinding function, so an archive would give it nothing.
#[test]
fn static_library_is_taken_however_it_is_named() {
    let program =
        Build::USUAL.apply(Fixture::program("bare")).source(fixture_path!("interface/bare.cpp"));
    let (file, folder) = (dist::static_unwinder(), dist::static_unwinder().parent().unwrap());
    for way in [Deployment::Archive, Deployment::Static] {
        let twice = program.clone().link_arg("-L").link_arg(folder).link_arg("-lunderpin_unwind");
        let trimmed = program.clone().link_arg("-Wl,--gc-sections,--exclude-libs,ALL");
        for program in [program.clone(), twice, trimmed] {
            assert_eq!(way.link(program).output(&[]).unwrap(), "terminated\n");
        }
    }
    let late = program
        .link_arg(Deployment::Static.witness())
        .link_args(["-static", "-lstdc++", "-lgcc_eh"]);
    assert!(late.link_arg(file).try_build().unwrap_err().contains("multiple definition"));
}

#[test]
fn plugin_that_brought_the_unwinder_in_is_replaced() {
    let host = Build::USUAL.apply(Fixture::program("late")).source(fixture_path!("reload/late.c"));
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let plugins = Build::USUAL.plugins(&LATE_PLUGIN, &[build_id]);
        let link = |way: Deployment| way.link(host.clone()).with_files(plugins.clone());
        assert_agree(&link(Deployment::LibraryPath), &link(Deployment::System));
    }
}

#[test]
fn c_program_exits_threads_and_traces() {
    let program = Build::USUAL.apply(Fixture::program("plain")).flag("-fexceptions");
    let program = program.source(fixture_path!("interface/plain.c"));
    let program = program.source(fixture_path!("interface/c_frames.c"));
    for way in [Deployment::LibraryPath, Deployment::Static, Deployment::StaticPie] {
        assert_agree(&way.link(program.clone()), &way.reference().link(program.clone()));
    }
}

#[test]
fn plugin_with_its_own_cpp_runtime_is_unloaded() {
    let host =
        Build::USUAL.apply(Fixture::program("unload")).source(fixture_path!("reload/unload.c"));
    let plugins = Build::USUAL.plugins(&LATE_PLUGIN, &["-static-libstdc++"]);
    let link = |way: Deployment| way.link(host.clone()).with_files(plugins.clone());
    assert_agree(&link(Deployment::LibraryPath), &link(Deployment::System));
}

#[test]
fn plugin_that_hides_its_last_page_throws() {
    let host =
        Build::USUAL.apply(Fixture::program("unload")).source(fixture_path!("reload/unload.c"));
    let plugins = Build::USUAL.plugins(&["reload/guarded_plugin.cpp"], &["-Wl,-z,now"]);
    let link = |way: Deployment| way.link(host.clone()).with_files(plugins.clone());
    assert_agree(&link(Deployment::LibraryPath), &link(Deployment::System));
}

#[test]
fn wrapper_of_the_personality_routine_sees_every_call() {
    let program = Build::USUAL.apply(Fixture::program("wrapped"));
    let program = program.source(fixture_path!("interposed/wrap.cpp"));
    let program = program.link_arg("-Wl,--wrap=__gxx_personality_v0");
    for way in [Deployment::LibraryPath, Deployment::Static] {
        assert_agree(&way.link(program.clone()), &way.reference().link(program.clone()));
    }
}

#[test]
fn interposer_of_raise_exception_sees_rethrows() {
    let program = Build::USUAL.apply(Fixture::program("interposer"));
    let program = program.source(fixture_path!("interposed/raise.cpp"));
    assert_agree(&Deployment::LibraryPath.link(program.clone()), &Deployment::System.link(program));
}

#[test]
fn no_more_stack_is_used_than_under_libgcc() {
    let program = Build::USUAL.apply(Fixture::program("stack-use"));
    let program = program.source(fixture_path!("cfi/stack_use.cpp"));
    let program = program.source(fixture_path!("support/jit.cpp"));
    let registers = format!("arch/{}/registers.S", Target::CURRENT.name());
    let program = program.source(fixture_path!(registers));
    // Lazy binding saves the vector registers on the stack, which would hide all the rest.
    let sides = [Deployment::LibraryPath, Deployment::System]
        .map(|way| way.link(program.clone()).env("LD_BIND_NOW", "1"));
    let jobs = [
        "throw",
        "backtrace",
        "backtrace_in_a_signal_handler",
        "throw_past_an_expression",
        "backtrace_past_an_expression",
    ];
    let bytes = |side: &Executable, job| side.output(&[job]).unwrap().trim().parse().unwrap();
    let used = jobs.map(|job| (job, sides.each_ref().map(|side| bytes(side, job))));
    println!("{used:?}");
    assert!(used.iter().all(|(_, [ours, libgccs]): &(_, [u32; 2])| ours <= libgccs));
}

#[test]
fn unknown_runtime_gets_every_call_that_libgcc_makes() {
    let client = Build::USUAL.apply(Fixture::program("client")).flag("-rdynamic");
    let client = client.source(fixture_path!("runtimes/client.cpp"));
    let in_program = client.clone().source(fixture_path!("runtimes/stand_in.cpp"));
    let in_library =
        client.needs(Build::USUAL.library("libstand_in.so", &["runtimes/stand_in.cpp"]).build());
    let at_fixed_addresses = in_library.clone().flag("-fno-pie").link_arg("-no-pie");
    for program in [in_program, in_library, at_fixed_addresses] {
        let ours = Deployment::LibraryPath.link(program.clone());
        assert!(ours.output(&[]).unwrap().matches("actions 1 ").count() > 30);
        assert_agree(&ours, &Deployment::System.link(program));
    }
}

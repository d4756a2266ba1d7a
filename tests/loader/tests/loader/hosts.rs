//! Whole programs around the loader: C and C++ ones, with threads and with too little memory.

use std::path::{Path, PathBuf};

use crate::support::{Script, Whose, host, library, quiet};
use xtask::{Run, dist};

fn thrower() -> PathBuf {
    library("thrower", "thrower.cpp").build()
}

fn with_static_runtime() -> PathBuf {
    library("standalone", "thrower.cpp")
        .link_args(["-static-libgcc", "-static-libstdc++", "-Wl,--exclude-libs,ALL"])
        .build()
}

fn passes_under_both_unwinders(program: &Path, plugins: &[PathBuf]) {
    let run = Run::new(program).args(plugins);
    assert_eq!(run.stdout(), "libgcc_s is the system's\n");
    assert_eq!(run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).stdout(), "libgcc_s is ours\n");
}

#[test]
fn c_host_unloads_a_plugin_and_keeps_its_libstdcxx() {
    passes_under_both_unwinders(&host("c_host.c", Whose::Underpin).build(), &[thrower()]);
}

#[test]
fn threads_open_throw_and_close_at_once() {
    let plugins = [thrower(), library("second", "thrower.cpp").build()];
    passes_under_both_unwinders(&host("cxx_host.cpp", Whose::Underpin).build(), &plugins);
}

#[test]
fn host_with_a_static_libgcc_unwinds_through_plugins() {
    let program = host("cxx_host.cpp", Whose::Underpin)
        .link_args(["-static-libgcc", "-static-libstdc++", "-rdynamic"])
        .build();
    assert_eq!(Run::new(program).arg(thrower()).stdout(), "libgcc_s is the system's\n");
}

#[test]
fn plugin_with_a_static_libgcc_finds_its_own_frames() {
    // SAFETY: the fixture is sound, and the type is its function's.
    unsafe {
        let plugin = underpin_rtld::Library::new(with_static_runtime()).unwrap();
        assert_eq!(plugin.get::<extern "C" fn() -> i32>("catch_inside").unwrap()(), 1);
    }
}

#[test]
fn rust_panic_passes_through_a_plugin_and_runs_its_destructors() {
    extern "C-unwind" fn fail() {
        std::panic::resume_unwind(Box::new(7));
    }
    type CallThrough = unsafe extern "C-unwind" fn(*mut i32, extern "C-unwind" fn());
    let mut destroyed = 0;
    // SAFETY: the fixture is sound, and the type is its function's.
    let payload = unsafe {
        let plugin = underpin_rtld::Library::new(thrower()).unwrap();
        let (call_through, count) =
            (*plugin.get::<CallThrough>("call_through").unwrap(), &raw mut destroyed);
        std::panic::catch_unwind(|| call_through(count, fail)).unwrap_err()
    };
    assert_eq!((payload.downcast_ref(), destroyed), (Some(&7), 1));
}

#[test]
fn loaded_code_asks_us_about_itself() {
    let plugin = library("introspect", "introspect.c")
        .link_arg("-Wl,--disable-new-dtags,-rpath,/somewhere")
        .build();
    let script = Script::new(&[&plugin], "open i @introspect; call i at_start; call i now");
    script.both_print("ok, ok");
}

#[test]
fn plugins_see_a_fixed_programs_copies_and_function_addresses() {
    let plugin = library("interposed", "interposed.c").build();
    for whose in [Whose::Glibc, Whose::Underpin] {
        let program = host("fixed_host.c", whose).flags(["-fno-pie", "-no-pie"]).build();
        assert_eq!(Run::new(program).arg(&plugin).stdout(), "done\n");
    }
}

#[test]
fn the_loader_works_when_it_is_itself_opened_by_dlopen() {
    let run = Run::new(host("late_host.c", Whose::Glibc).build()).arg(dist::capi()).arg(thrower());
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn running_out_of_memory_at_any_point_rolls_back() {
    let (counter, unique) = (
        library("counter", "counter.c").build(),
        library("a", "unique.cpp").link_arg("-Wl,--as-needed").build(),
    );
    let top = library("top", "indirect.c").needs(&counter).needs(&unique).build();
    let run = Run::new(host("no_memory.c", Whose::Underpin).build()).args([top, counter, unique]);
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn the_extras_work_from_c() {
    let run = Run::new(host("extras.c", Whose::Underpin).build())
        .arg(library("counter", "counter.c").build());
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn the_hosts_collectors_and_profilers_see_what_we_load() {
    let observer = |name, binding| {
        library(name, "observer.c").flag(format!("-DOBSERVE={name}")).link_arg(binding).build()
    };
    let transcript = |whose, binding, flags: &[&str]| {
        let program = host("observer.c", whose).flags(["-DPROGRAM", "-DOBSERVE=own"]).flags(flags);
        let program = program.needs(observer("linked", binding)).link_arg(binding).build();
        let libraries = [quiet("a").build(), quiet("b").build(), observer("opened", binding)];
        Run::new(program).args(libraries).stdout()
    };
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro"] {
        for &whose in Whose::ALL {
            assert_eq!(transcript(whose, binding, &[]), "3 3 3", "{whose:?} {binding}");
        }
        // Our own imports are then the program's PLT entries, which must not lead back to us.
        let fixed =
            transcript(Whose::Underpin, binding, &["-DTAKES_ADDRESS", "-fno-pic", "-no-pie"]);
        assert_eq!(fixed, "3 3 3", "{binding}");
    }
}

#[test]
fn a_rust_hosts_own_imports_see_what_we_load() {
    use std::ffi::c_void;
    unsafe extern "C" {
        fn dladdr(address: *mut c_void, info: &mut [usize; 4]) -> i32;
    }
    // SAFETY: the fixture is sound, and `Dl_info` is four pointers.
    unsafe {
        let plugin = underpin_rtld::Library::new(quiet("seen").build()).unwrap();
        let (function, mut info) = (plugin.get::<*mut c_void>("who").unwrap().as_ptr(), [0; 4]);
        assert_eq!((dladdr(function, &mut info), info[3]), (1, function.addr()));
    }
}

#[test]
fn what_was_learnt_of_the_hosts_libraries_goes_when_it_unloads_one() {
    let (a, b, other) = (quiet("a").build(), quiet("b").build(), quiet("o").build());
    let user = |calls| quiet("u").flag(format!("-DCALLS={calls}")).build();
    let folder = xtask::paths::Scratch::new("later");
    let (x, y) = (folder.copy(user("only_a"), "libx.so"), folder.copy(user("only_b"), "liby.so"));
    let commands = "system-open a @a; try x @x; system-open g @a global; open x @x; call x call_u
        close x; system-close a; system-close g; mapped @a; system-open b @b global
        system-open o @o global; try x @x; open y @y; call y call_u";
    let transcript = Script::new(&[&a, &b, &other, &x, &y], commands).transcript(Whose::Underpin);
    assert_eq!(transcript, "refused, a, unmapped, refused, b");
}

#[test]
fn two_copies_of_the_loader_both_show_what_they_load() {
    let folder = xtask::paths::Scratch::new("two-loaders");
    let loaders = ["one.so", "two.so"].map(|name| folder.copy(dist::capi(), name));
    let plugins =
        ["thrower1", "thrower2", "thrower3"].map(|name| library(name, "thrower.cpp").build());
    let run = Run::new(host("two_loaders.c", Whose::Glibc).build()).args(loaders).args(plugins);
    assert_eq!(run.stdout(), "3 plugins\n");
}

#[test]
fn default_and_next_reach_what_glibc_has_opened() {
    let a = quiet("a").build();
    Script::new(&[&a], "system-open a @a; next who; system-open a @a global; next who")
        .both_print("undefined, a");
    for &whose in Whose::ALL {
        let asking = library("asking", "asking.c").needs(&a);
        let ours = |it: xtask::Fixture| it.flag("-DUNDERPIN").flag("-I").flag(dist::include_dir());
        let asking = if whose == Whose::Underpin { ours(asking) } else { asking }.build();
        let commands =
            "system-open s @asking; call s next_who; call s next_from_host; call s default_who";
        assert_eq!(
            Script::new(&[&asking], commands).transcript(whose),
            "a, undefined, asking",
            "{whose:?}"
        );
    }
}

#[test]
fn redirected_imports_survive_what_glibc_opens_and_closes() {
    let definer = library("definer", "private_dladdr.c").flag("-DDEFINES").build();
    let asker = library("asker", "private_dladdr.c").needs(definer).link_arg("-Wl,-z,lazy").build();
    let run = Run::new(host("changing_host.c", Whose::Glibc).build()).arg(dist::capi());
    assert_eq!(run.arg(quiet("a").build()).arg(asker).stdout(), "done\n");
}

#[test]
fn a_plugin_that_brings_the_cxx_runtime_can_replace_its_operator_new() {
    let plugin = library("new", "weak_new.cpp").flag("-O0").build();
    Script::new(&[&plugin], "open n @new; call n who_allocates").both_print("the plugin");
}

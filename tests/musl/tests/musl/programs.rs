//! Real programs, built from Debian's sources.

use std::fs;
use std::path::Path;
use std::time::Duration;

use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, debian, fixture_path, tool};

use crate::support::{for_musl, on_both};

fn with_c_files(fixture: Fixture, folder: &Path) -> Fixture {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|file| file.extension() == Some("c".as_ref())).collect();
    files.retain(|file| !file.ends_with("luac.c"));
    files.sort();
    files.into_iter().fold(for_musl(fixture), Fixture::source)
}

#[test]
fn lua_passes_the_tests_of_two_c_modules() {
    let (source, scratch) = (debian::source("bookworm", "lua5.4").join("src"), Scratch::new("lua"));
    let lua = with_c_files(Fixture::program("lua"), &source);
    let lua = lua.flag("-DLUA_USE_LINUX").link_arg("-rdynamic").build();
    // LuaFileSystem's tests look at the folder above their own.
    let work = paths::output(scratch.join("work"));
    let (lpeg, lfs) =
        (debian::source("bookworm", "lua-lpeg"), debian::source("bookworm", "lua-filesystem"));
    for (name, folder, tests, ending) in [
        ("lpeg.so", lpeg.clone(), lpeg.join("test.lua"), "OK\n"),
        ("lfs.so", lfs.join("src"), lfs.join("tests/test.lua"), "Ok!\n"),
    ] {
        let module = with_c_files(Fixture::library(name), &folder).flag("-I").flag(&source).build();
        let output = on_both(&lua, |run| {
            let run = run.env("LUA_CPATH", module.with_file_name("?.so"));
            run.env("LUA_PATH", lpeg.join("?.lua")).arg(&tests).dir(&work)
        });
        assert!(output.ends_with(ending), "{output}");
    }
}

#[test]
fn sqlite_shell_loads_extensions() {
    let source = debian::source("bookworm", "sqlite3");
    let generated = tool::prepared("sqlite3-amalgamation", |folder| {
        tool::require("tclsh", "tcl");
        let step =
            |program: &Path| Run::host(program).dir(folder).timeout(Duration::from_secs(600));
        step(&source.join("configure")).arg("--disable-tcl").stdout();
        step(&tool::require("make", "make")).args(["sqlite3.c", "shell.c"]).stdout();
    });
    let shell = for_musl(Fixture::program("sqlite3")).source(generated.join("shell.c"));
    let shell = shell.source(generated.join("sqlite3.c")).build();
    let load = ["rot13", "percentile"].map(|name| {
        let extension =
            for_musl(Fixture::library(&format!("{name}.so"))).flag("-I").flag(&generated);
        let extension = extension.source(source.join(format!("ext/misc/{name}.c"))).build();
        format!(".load '{}'\n", extension.display())
    });
    let script = load.concat() + &fs::read_to_string(fixture_path!("extensions.sql")).unwrap();
    let output = on_both(&shell, |run| run.arg("-bail").stdin(script.clone()));
    assert_eq!(output, "4\nHaqrecva\n50000.5\n100000\n");
}

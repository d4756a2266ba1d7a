//! The `elf/tst-tls*` programs of Debian's glibc-source, built outside glibc's tree.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{Glibc, directly};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path, tool};

/// Each program that runs, without its prefix, and the libraries that it is linked with.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("-dlinfo", &[]),
    ("-manydynamic", &[]),
    ("1", &[]),
    ("3", &["mod1"]),
    ("4", &[]),
    ("5", &[]),
    ("9", &[]),
    ("10", &["mod8", "mod7"]),
    ("11", &["mod10", "mod9"]),
    ("12", &["mod12", "mod11"]),
    ("13", &[]),
    ("14", &["mod14a"]),
    ("15", &[]),
    ("16", &[]),
    ("17", &[]),
    ("18", &[]),
    ("19", &[]),
    ("20", &[]),
    ("21", &[]),
    ("align", &["align-lib"]),
    ("align-extern", &[]),
];

/// The programs that do not, and why.
const EXCLUDED: &[(&[&str], &str)] = &[
    (
        &["-allocation-failure-static", "1-static", "1-static-non-pie", "2-static", "9-static"],
        "statically linked, so no interpreter takes part",
    ),
    (&["align-static", "align-extern-static"], "likewise"),
    (&["6", "7", "8"], "they read a field of glibc's private struct link_map"),
    (&["-surplus"], "it checks a constant in glibc's private headers, and loads nothing"),
    (
        &["-ie", "-ie-dlmopen"],
        "they expect dlopen to fail at exactly glibc's reserve of static TLS, and ours is larger",
    ),
];

/// Libraries that have a source file of their own name, each after those that it is linked with.
const LIBRARIES: &str = "mod1 mod2 mod3:mod2 mod5 mod6 mod7 mod8:mod7 mod9 mod10:mod9 mod11 \
    mod12:mod11 mod13 mod13a:mod13 mod14a mod14b mod15a mod15b mod16a mod16b 19mod2 19mod3 \
    19mod1:19mod2,19mod3 20mod-bad align-lib";
/// The two graphs of `tst-tls20`, by their libraries' numbers. `bad` has an undefined symbol.
const GOOD_GRAPH: &str = "1 0:1 3 4 2:3,4 8 6:8 7:8 5:6,7 13 12:13 10:12 11 9:10,11 17 18 19 \
    16:18,19 15:16,17 14:15";
const BAD_GRAPH: &str = "0:bad 2 1:2,bad 4:bad 5:bad 3:4,5 9:bad 7:9 8 6:7,8 14 12:14,bad 13 \
    11:12,13 10:11";

fn graph(text: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    text.split_whitespace().map(|node| match node.split_once(':') {
        Some((name, needs)) => (name, needs.split(',').collect()),
        None => (node, Vec::new()),
    })
}

struct Tree {
    sources: PathBuf,
    /// Stand-ins for the headers of glibc's test framework.
    headers: PathBuf,
    libraries: BTreeMap<String, PathBuf>,
}

impl Tree {
    fn unpack() -> Self {
        let sources = tool::prepared("glibc-tests", |folder| {
            let package = tool::unpacked(&["glibc-source"]).join("usr/src/glibc");
            let files = fs::read_dir(package).unwrap().flatten().map(|file| file.path());
            let archive = files.filter(|file| file.extension().is_some_and(|it| it == "xz"));
            let tar = Run::host("tar").args(["--strip-components=2", "--wildcards", "-xf"]);
            tar.args(archive).arg("*/elf/tst-tls*").dir(folder).stdout();
        });
        let headers = tool::prepared("glibc-test-headers", |folder| {
            let include = "#include <glibc_support.h>\n";
            for header in ["check", "support", "test-driver", "xdlfcn", "xthread"] {
                paths::write(folder.join(format!("support/{header}.h")), include);
            }
            paths::write(folder.join("array_length.h"), include);
            let main = "int main(void) { return do_test(); }\n";
            paths::write(folder.join("support/test-driver.c"), [include, main].concat());
        });
        Self { sources, headers, libraries: BTreeMap::new() }
    }

    fn configure(&self, fixture: Fixture, source: &str, needs: &[impl AsRef<str>]) -> Fixture {
        let fixture =
            fixture.flags(["-O2", "-w", "-D_GNU_SOURCE", "-pthread", "-I"]).flag(&self.headers);
        let fixture = fixture.flag("-I").flag(fixture_path!("")).source(self.source(source));
        needs.iter().fold(fixture, |fixture, name| fixture.needs(&self.libraries[name.as_ref()]))
    }

    fn source(&self, name: &str) -> PathBuf {
        self.sources.join(format!("tst-tls{name}.c"))
    }

    fn add(&mut self, name: &str, source: &str, flags: &[String], needs: &[impl AsRef<str>]) {
        let library = Fixture::library(&format!("tst-tls{name}.so")).flags(flags);
        self.libraries.insert(name.to_owned(), self.configure(library, source, needs).build());
    }

    fn add_numbered(&mut self, name: &str, number: &str, needs: &[String]) {
        let flags = ["NAME=tls_global", "SETTER=set_value", "GETTER=get_value"];
        self.add(name, "-manydynamicmod", &flags.map(|flag| format!("-D{flag}_{number}")), needs);
    }

    fn build_libraries(&mut self) {
        const NONE: &[String] = &[];
        for (name, needs) in graph(LIBRARIES) {
            self.add(name, name, NONE, &needs);
        }
        for source in ["mod17a", "mod18a"] {
            (0..20).for_each(|n| {
                self.add(&format!("{source}{n}"), source, &[format!("-DN={n}")], NONE)
            });
        }
        self.add("mod17b", "mod17b", NONE, &Vec::from_iter((0..20).map(|n| format!("mod17a{n}"))));

        let hundred: Vec<_> = (0..100).map(|n| format!("-manydynamic{n:02}mod")).collect();
        for (number, name) in hundred.iter().enumerate() {
            self.add_numbered(name, &format!("{number:02}"), NONE);
        }
        self.add("21mod", "21mod", NONE, &hundred);
        for (text, suffix) in [(GOOD_GRAPH, "dep"), (BAD_GRAPH, "dep-bad")] {
            let name = |node: &str| match node {
                "bad" => "20mod-bad".to_owned(),
                _ => format!("-manydynamic{node}mod-{suffix}"),
            };
            for (node, needs) in graph(text) {
                self.add_numbered(&name(node), node, &Vec::from_iter(needs.into_iter().map(name)));
            }
        }
    }

    fn is_program(source: &Path) -> bool {
        let name = source.file_name().unwrap().to_str().unwrap();
        name.ends_with(".c") && !["mod", "-lib", "-vars"].iter().any(|part| name.contains(part))
    }
}

#[test]
fn every_program_is_run_or_has_a_reason_not_to_be() {
    let tree = Tree::unpack();
    let files = fs::read_dir(&tree.sources).unwrap().flatten().map(|file| file.path());
    let mut present: Vec<_> = files.filter(|file| Tree::is_program(file)).collect();
    let excluded = EXCLUDED.iter().flat_map(|(names, _)| *names);
    let known = PROGRAMS.iter().map(|(name, _)| name).chain(excluded);
    let mut known: Vec<_> = known.map(|name| tree.source(name)).collect();
    present.sort();
    known.sort();
    assert_eq!(present, known);
}

#[test]
fn programs_pass_on_every_release() {
    let (mut tree, folder) = (Tree::unpack(), Scratch::new("tst-tls"));
    tree.build_libraries();
    for library in tree.libraries.values() {
        symlink(library, folder.join(library.file_name().unwrap())).unwrap();
    }
    let releases = [Glibc::installed(), Glibc::from_conda("2.39"), Glibc::from_debian("trixie")];
    for &(name, needs) in PROGRAMS {
        let program = tree.configure(Fixture::program("test"), name, needs).link_arg("-rdynamic");
        let variables = (name == "align-extern").then(|| tree.source("align-vars"));
        let program = variables.into_iter().fold(program, Fixture::source).build();
        let program = folder.copy(program, format!("tst-tls{name}"));
        let libraries = [folder.to_path_buf()];
        // glibc's own loader shows that the program was built right.
        releases[0].select(Run::new(&program), &libraries).stdout();
        for glibc in &releases {
            glibc.select(directly().arg(&program), &libraries).stdout();
        }
    }
}

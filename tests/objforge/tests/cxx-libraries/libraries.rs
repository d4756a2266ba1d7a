//! Debian's libraries, each put to work through generated traits and then checked against them.

use std::path::{Path, PathBuf};

use underpin_bind::Bind;
use xtask::{Fixture, Target, tool};

use crate::program::{Program, Standard, bind, fixture, generate};

fn installed(file: &str, package: &str) -> PathBuf {
    tool::require_file(Path::new("/usr/lib/x86_64-linux-gnu").join(file), package)
}

/// Runs the fixture `name` with a shared `library`. It checks its traits against `file`.
fn run(name: &str, library: &str, file: PathBuf, bind: Bind) -> String {
    let link = format!("-l{library}");
    let driver = Standard::Gnu.driver().source(fixture(&format!("{name}.cc"))).link_arg(&link);
    let (source, flags) = (fixture(&format!("{name}.rs")), [&link, "-lstdc++"]);
    Program::build(&source, &generate(&bind), &driver.build(), &flags).run().arg(file).stdout()
}

#[test]
fn leveldb_sorts_filters_and_stores_through_rust() {
    let classes = ["EnvWrapper", "Comparator", "FilterPolicy", "DB", "Iterator"];
    let others =
        ["env", "comparator", "filter_policy"].map(|it| format!("--include=leveldb/{it}.h"));
    let bind = bind("leveldb/db.h", &[]).flags(others);
    let bind = classes.iter().fold(bind, |bind, class| bind.class(format!("leveldb::{class}")));
    // Only the archive has names for the library's own classes.
    let named = Fixture::library("libnamed.so").link_arg("-Wl,--whole-archive");
    let named = named.link_arg(installed("libleveldb.a", "libleveldb-dev"));
    assert_eq!(
        run("leveldb", "leveldb", named.link_arg("-Wl,--no-whole-archive").build(), bind),
        r#"get: Some("1234") None
5000 keys, from key 4999 to key 0000
compared on leveldb's thread, filtered, tables seen: [true, true, true]
check leveldb::EnvWrapper: 23 of 23 agree, passes
check leveldb::InternalKeyComparator: 6 of 6 agree, passes
check leveldb::InternalFilterPolicy: 5 of 5 agree, passes
check leveldb::DBImpl: 12 of 12 agree, passes
check leveldb::Block::Iter: 11 of 11 agree, passes
"#
    );
}

#[test]
fn tinyxml2_is_visited_and_printed() {
    let bind = bind("tinyxml2.h", &["tinyxml2::XMLPrinter"]).skip("Print").one_thread();
    assert_eq!(
        run("tinyxml2", "tinyxml2", installed("libtinyxml2.so", "libtinyxml2-dev"), bind),
        r#"shop item tea secret
<shop id="1"><item>TEA</item><secret>KEY</secret></shop>
check tinyxml2::XMLPrinter: 7 of 10 agree, the rest have no symbol
check tinyxml2::XMLPrinter: 12 of 16 agree, the rest have no symbol
"#
    );
}

#[test]
fn box2d_collides_casts_and_draws() {
    let classes =
        ["b2ContactListener", "b2ContactFilter", "b2RayCastCallback", "b2Draw", "b2CircleShape"];
    assert_eq!(
        run(
            "box2d",
            "box2d",
            installed("libbox2d.so", "libbox2d-dev"),
            bind("box2d/box2d.h", &classes).one_thread()
        ),
        "1 contact, the ray hit at 2.0
circle of 0.5 below, circle of 0.5 above, polygon of 4
check b2CircleShape: 6 of 8 agree, the rest have no symbol
check b2PolygonShape: 6 of 8 agree, the rest have no symbol
check b2ContactFilter: 1 of 3 agree, the rest have no symbol
"
    );
}

#[test]
fn xerces_reads_a_rust_stream_into_a_rust_handler() {
    let classes = ["DefaultHandler", "Attributes", "InputSource", "BinInputStream"];
    let bind = bind(fixture("xerces.h"), &[]).one_thread();
    let bind = classes.iter().fold(bind, |bind, class| bind.class(format!("xercesc::{class}")));
    assert_eq!(
        run("xerces", "xerces-c", installed("libxerces-c.so", "libxerces-c-dev"), bind),
        r##"#start a["1", "2"] #note b[] "Zürich"; error at line 0; 0 streams left
#start a[] "\n" b[]; error at line 2; 0 streams left
check xercesc_3_2::DefaultHandler: 72 of 72 agree, passes
check xercesc_3_2::MemBufInputSource: 11 of 11 agree, passes
check xercesc_3_2::BinMemInputStream: 6 of 6 agree, passes
"##
    );
}

fn streambuf(standard: Standard, library: &str, mangled: &str) {
    let bind = bind("streambuf", &["std::streambuf"]).flags(standard.flags()).one_thread();
    let driver = standard.driver().source(fixture("streambuf.cc")).build();
    let library = Target::CURRENT.system_library(library);
    let flags = [&["-O"], standard.libraries()].concat();
    let program = Program::build(&fixture("streambuf.rs"), &generate(&bind), &driver, &flags);
    let output = program.run_checked().arg(library).arg(mangled).stdout();
    let work = r#"["a total ", "of 1'234", "'567\n", "and a ta", "il"]
sum 500500
"#;
    assert_eq!(output, format!("{work}check {mangled}: 14 of 14 agree, passes\n"));
}

#[test]
fn libstdcxx_imbues_writes_and_reads_a_streambuf() {
    let class = "St15basic_streambufIcSt11char_traitsIcEE";
    streambuf(Standard::Gnu, "libstdc++.so.6", class);
}

#[test]
fn libcxx_imbues_writes_and_reads_a_streambuf() {
    let class = "NSt3__115basic_streambufIcNS_11char_traitsIcEEEE";
    streambuf(Standard::Llvm, "libc++.so.1", class);
}

//! `dlopen` and `dlsym` beside glibc's, from two builds of one C program.

#[path = "../tests/support/mod.rs"]
mod support;

use std::env;

use xtask::Run;
use xtask::bench::{Side, Table, self_timed};
use xtask::paths::{self, Scratch};

use crate::support::{Whose, host, quiet};

/// Each with the Debian package that has it.
const LIBRARIES: [(&str, &str); 6] = [
    ("libz.so.1", "zlib1g"),
    ("libsqlite3.so.0", "libsqlite3-0"),
    ("libcrypto.so.3", "libssl3"),
    ("libpython3.11.so.1.0", "libpython3.11"),
    ("libxml2.so.2", "libxml2"),
    ("libLLVM.so.19.1", "libllvm19"),
];

fn timer(whose: Whose, arguments: &[&str]) -> Side<'static> {
    self_timed(run(whose, arguments))
}

fn run(whose: Whose, arguments: &[&str]) -> Run {
    // Both link libunderpin.so, so that both have its libraries and search its folder first.
    let program = host("timer.c", whose).flag("-O2").link_arg("-Wl,-z,now");
    let program = if whose == Whose::Glibc { program.needs(xtask::dist::capi()) } else { program };
    Run::new(program.build()).args(arguments)
}

fn row(table: &Table, case: &str, arguments: &[&str]) {
    table.row(case, timer(Whose::Underpin, arguments), vec![Some(timer(Whose::Glibc, arguments))]);
}

fn main() {
    let arguments: Vec<_> = env::args().collect();
    #[cfg(feature = "peers")]
    if let [_, job, name] = &arguments[..]
        && job == "--dlopen-rs"
    {
        return first_open_with_dlopen_rs(name);
    }

    let table = Table::new("First dlopen in a fresh process", "µs", &["glibc", "dlopen-rs"]);
    for (name, package) in LIBRARIES {
        xtask::tool::require_file(
            format!("/usr/lib/{}-linux-gnu/{name}", env::consts::ARCH),
            package,
        );
        let peer = Run::new(&arguments[0]).args(["--dlopen-rs", name]);
        let peer =
            (cfg!(feature = "peers") && peer.outcome().status.success()).then(|| self_timed(peer));
        let [ours, glibc] =
            [Whose::Underpin, Whose::Glibc].map(|whose| timer(whose, &["open", name]));
        table.row(&format!("dlopen {name}"), ours, vec![Some(glibc), peer]);
    }

    let table = Table::new("dlsym", "ns", &["glibc"]);
    let sqlite = |job, names: &[&'static str]| [&[job, "libsqlite3.so.0"], names].concat();
    let own = [
        "sqlite3_open",
        "sqlite3_prepare_v2",
        "sqlite3_step",
        "sqlite3_column_text",
        "sqlite3_close",
    ];
    row(&table, "dlsym, the library's own", &sqlite("own", &own));
    let mangled = [
        "own",
        "libstdc++.so.6",
        "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_appendEPKcm",
        "_ZNSt6thread4joinEv",
    ];
    row(&table, "dlsym, C++ names", &mangled);
    row(&table, "dlsym, a dependency's", &sqlite("own", &["malloc", "getpid", "fopen"]));
    row(&table, "dlsym, RTLD_DEFAULT", &sqlite("default", &own));
    let of_libc = sqlite("default", &["malloc", "strlen", "fopen"]);
    row(&table, "dlsym, RTLD_DEFAULT, libc's", &of_libc);
    row(&table, "dlsym, missing", &sqlite("missing", &["no_such_symbol", "sqlite3_absent"]));

    let table = Table::new("Opening and closing many libraries, each", "µs", &["glibc"]);
    let [missing, beside] =
        ["100 libraries, past 200 missing folders", "1 library, beside 1000 of glibc's"];
    row(&table, "libLLVM, already open", &["again", "libLLVM.so.19.1", "", "0"]);
    if Table::wants(&format!("100 libraries, 1000 libraries, {missing}, {beside}")) {
        let folder = Scratch::new("many");
        let plugin = paths::read(
            xtask::Fixture::library("plugin").source(xtask::fixture_path!("counter.c")).build(),
        );
        (0..1000).for_each(|number| drop(folder.write(number.to_string(), &plugin)));
        let prefix = format!("{}/", folder.display());
        for count in ["100", "1000"] {
            row(&table, &format!("{count} libraries"), &["many", &prefix, count]);
        }
        let path: String = (0..200).map(|number| format!("{prefix}gone/{number}:")).collect();
        let [ours, glibc] = [Whose::Underpin, Whose::Glibc].map(|whose| {
            self_timed(
                run(whose, &["many", "", "100"]).env("LD_LIBRARY_PATH", path.clone() + &prefix),
            )
        });
        table.row(missing, ours, vec![Some(glibc)]);
        let other = quiet("other").build();
        row(&table, beside, &["again", other.to_str().unwrap(), &prefix, "1000"]);
    }
}

/// The same measurement as `timer.c`'s, in a fresh copy of this program.
#[cfg(feature = "peers")]
fn first_open_with_dlopen_rs(name: &str) {
    let start = std::time::Instant::now();
    let library = dlopen_rs::ElfLibrary::dlopen(name, dlopen_rs::OpenFlags::RTLD_NOW);
    let cost = start.elapsed();
    std::mem::forget(library.expect("dlopen-rs opens the library"));
    println!("{}", cost.as_secs_f64() * 1e6);
}

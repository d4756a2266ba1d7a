//! `ld-underpin.so` on three releases of glibc, and under glibc's own TLS tests.

#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod suite;

use std::path::Path;

use crate::support::installed::system;
use crate::support::{Glibc, assert_refused, directly};

/// Real work by installed programs, after proof that they run on this `version` of glibc.
fn runs_installed_programs(glibc: &Glibc, version: &str) {
    let python = "import ctypes, sqlite3, ssl, threading, os
threading.Thread(target=print, args=[sqlite3.connect('').execute('select 6 * 7').fetchone()]).start()";
    let output = |program: &Path, arguments: &[&str]| {
        let ours = glibc.select(directly().arg(program), &[]).args(arguments).stdout();
        assert_eq!(ours, glibc.select(glibc.reference(program), &[]).args(arguments).stdout());
        ours
    };
    let getconf = system("getconf", "libc-bin");
    assert_eq!(output(&getconf, &["GNU_LIBC_VERSION"]), format!("glibc {version}\n"));
    assert_eq!(output(&system("python3", "python3"), &["-c", python]), "(42,)\n");
    assert_eq!(output(&system("perl", "perl"), &["-MPOSIX", "-e", "print floor 4.5"]), "4");
    assert_eq!(output(&system("bash", "bash"), &["-c", "echo ~root $(echo sub)"]), "/root sub\n");
}

macro_rules! release {
    ($module:ident, $version:literal, $glibc:expr) => {
        mod $module {
            use super::Glibc;

            crate::test_each_case!($glibc);

            #[test]
            fn runs_installed_programs() {
                super::runs_installed_programs(&$glibc, $version);
            }
        }
    };
}

release!(glibc_2_36, "2.36", Glibc::from_debian("bookworm"));
release!(glibc_2_39, "2.39", Glibc::from_conda("2.39"));
release!(glibc_2_41, "2.41", Glibc::from_debian("trixie"));

#[test]
fn older_release_is_refused_by_its_version() {
    let run = directly().arg(system("true", "coreutils"));
    assert_refused(&Glibc::from_conda("2.34").select(run, &[]), &["cannot use glibc 2.34 ("]);
}

#[test]
fn libc_and_helper_of_different_releases_are_refused() {
    let libc = Glibc::from_conda("2.39").folder.unwrap().join("libc.so.6");
    let helper = Glibc::from_debian("trixie").folder.unwrap();
    let run = directly().arg("--preload").arg(libc).arg("--library-path").arg(helper);
    let run = run.arg(system("true", "coreutils"));
    assert_refused(&run, &["cannot use glibc 2.39 (", "is not where it is expected"]);
}

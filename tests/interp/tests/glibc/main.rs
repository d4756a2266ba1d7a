//! `ld-underpin.so` and `libunderpin.so` on five releases of glibc, and under glibc's own TLS tests.

#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod hosted;
mod suite;

use std::path::Path;

use xtask::tool;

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
    // Debian 12's builds of getconf, python3, perl and bash need 2.36.
    let is_older = version == "2.34";
    let its_own =
        glibc.folder.as_ref().filter(|_| is_older).map(|it| it.join("../usr/bin/getconf"));
    let getconf = its_own.unwrap_or_else(|| system("getconf", "libc-bin"));
    assert_eq!(output(&getconf, &["GNU_LIBC_VERSION"]), format!("glibc {version}\n"));
    if is_older {
        return assert_eq!(output(&system("sqlite3", "sqlite3"), &["", "select 6 * 7"]), "42\n");
    }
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

            crate::test_each_case!($glibc, debugger: gdb_prints_thread_local_variables);

            #[test]
            fn hosted_loader_serves_threads_forks_and_throws() {
                crate::hosted::serves_threads_forks_and_throws(&$glibc);
            }

            #[test]
            fn hosted_loader_follows_this_glibcs_policies() {
                crate::hosted::follows_this_glibcs_policies(&$glibc);
            }
        }
    };
}

release!(glibc_2_34, "2.34", Glibc::from_conda("2.34"));
release!(glibc_2_36, "2.36", Glibc::from_debian("bookworm"));
release!(glibc_2_39, "2.39", Glibc::from_conda("2.39"));
release!(glibc_2_41, "2.41", Glibc::from_debian("trixie"));
release!(glibc_2_43, "2.43", Glibc::from_debian("forky"));

/// The cases that use `dl*`, libc's own loads, or its check for forged streams.
mod glibc_2_34_unfixed {
    crate::test_each_case!(
        super::Glibc::without_fix_for_hook(),
        cases:
        position_independent_program_starts_and_exits_in_order,
        threads_get_fresh_variables_on_every_kind_of_stack,
        dl_functions_have_their_meaning,
        libc_loads_its_own_modules,
        exceptions_and_destructors_keep_their_order,
        preloaded_wrappers_come_first,
        libc_frees_its_memory_for_a_leak_checker
    );
}

#[test]
fn older_release_is_refused_by_its_version() {
    let run = directly().arg(tool::glibc_sysroot("2.28").join("usr/bin/getconf"));
    assert_refused(&Glibc::from_conda("2.28").select(run, &[]), &["cannot use glibc 2.28 ("]);
}

#[test]
fn tunable_that_feigns_privilege_is_refused() {
    let run = directly().arg(system("true", "coreutils"));
    let run = run.env("GLIBC_TUNABLES", "glibc.rtld.enable_secure=1");
    assert_refused(&Glibc::from_debian("trixie").select(run, &[]), &["glibc.rtld.enable_secure"]);
}

#[test]
fn libc_and_helper_of_different_releases_are_refused() {
    let libc = Glibc::from_conda("2.39").folder.unwrap().join("libc.so.6");
    let helper = Glibc::from_debian("trixie").folder.unwrap();
    let run = directly().arg("--preload").arg(libc).arg("--library-path").arg(helper);
    let run = run.arg(system("true", "coreutils"));
    assert_refused(&run, &["cannot use glibc 2.39 (", "is not where it is expected"]);
}

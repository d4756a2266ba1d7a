//! Runs one C host under glibc's loader and under ours, and checks which did the loading.

#![allow(dead_code, reason = "each binary uses a part")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;
use xtask::{Fixture, Outcome, Run, dist, fixture_path};

/// What loads the libraries, and what unwinds through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// glibc and libgcc.
    System,
    /// Our loader and libgcc.
    OurLoader,
    /// Our loader and our unwinder.
    OurLoaderAndUnwinder,
    /// The same, with our loader as the program's interpreter, behind the plain `dlopen`.
    OurInterpreter,
}

impl Runtime {
    /// Those with our loader.
    pub const OURS: [Self; 3] = [Self::OurLoader, Self::OurLoaderAndUnwinder, Self::OurInterpreter];

    /// Runs one of the commands in `fixtures/host/host.h`.
    pub fn host(self, command: &str, arguments: &[impl AsRef<OsStr>]) -> Run {
        static HOST: LazyLock<PathBuf> = LazyLock::new(|| {
            let host = Fixture::program("host").flags(["-O1", "-pthread", "-I"]);
            let host = host.flag(dist::include_dir()).link_arg("-rdynamic").needs(dist::capi());
            let sources = ["main.c", "real.c", "bindings.c", "script.c"];
            sources.iter().fold(host, |h, file| h.source(fixture_path!("host").join(file))).build()
        });
        let with_our_unwinder = |run: Run| run.env("LD_LIBRARY_PATH", dist::libgcc_dir());
        let run = match self {
            Self::System => Run::new(&*HOST).env("PLAIN_DLOPEN", "1"),
            Self::OurLoader => Run::new(&*HOST),
            Self::OurLoaderAndUnwinder => with_our_unwinder(Run::new(&*HOST)),
            Self::OurInterpreter => with_our_unwinder(Run::new(dist::interpreter()).arg(&*HOST))
                .env("PLAIN_DLOPEN", "1"),
        };
        run.arg(command).args(arguments)
    }

    /// Checks that a run succeeded, that glibc loaded only what is its to load, and that the
    /// process had the intended unwinder.
    ///
    /// # Errors
    /// Says which of those is not so.
    pub fn confirm(self, outcome: &Outcome) -> Result<(), String> {
        let lines = outcome.stderr.lines();
        let loaded: Vec<_> = lines.filter_map(|line| line.strip_prefix("dlopen knows ")).collect();
        let has_our_unwinder = loaded.iter().any(|path| path.ends_with("underpin/libgcc_s.so.1"));
        if !outcome.status.success() {
            Err(format!("{self:?} failed with {}:\n{}", outcome.status, outcome.stderr))
        } else if has_our_unwinder == matches!(self, Self::System | Self::OurLoader) {
            Err(format!("{self:?} had the wrong unwinder: {loaded:?}"))
        } else if matches!(self, Self::OurLoader | Self::OurLoaderAndUnwinder)
            && let Some(path) = loaded.iter().find(|path| !is_the_hosts(path.as_ref()))
        {
            Err(format!("{self:?} left {path} to glibc"))
        } else {
            Ok(())
        }
    }
}

/// Whether a library is part of glibc, or is one that the host is linked with.
pub fn is_the_hosts(path: &Path) -> bool {
    const STEMS: &str = "ld-linux-x86-64 libBrokenLocale libanl libc libc_malloc_debug libdl libm \
                         libmvec libnsl libnss_compat libnss_dns libnss_files libnss_hesiod \
                         libpthread libresolv librt libthread_db libutil libgcc_s libunderpin";
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    STEMS.split(' ').any(|stem| name.split('.').next() == Some(stem))
}

/// Runs a command under every runtime, each of which must print `expected`.
#[track_caller]
pub fn assert_prints(command: &str, arguments: &[impl AsRef<OsStr>], expected: &str) {
    for runtime in [Runtime::System].into_iter().chain(Runtime::OURS) {
        let run = runtime.host(command, arguments);
        let outcome = run.outcome();
        if let Err(fault) = runtime.confirm(&outcome) {
            panic!("{:?}: {fault}", run.command());
        }
        assert_eq!(outcome.stdout, expected, "{:?}", run.command());
    }
}

/// Checks every item, on all cores, and then fails with every fault that was found.
#[track_caller]
pub fn check_each<T: Sync>(items: &[T], check: impl Fn(&T) -> Result<(), String> + Sync) {
    let (next, faults) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let fault = check(item).err();
                    faults.lock().expect("no holder panics").extend(fault);
                }
            });
        }
    });
    let faults = faults.into_inner().expect("no holder panics");
    assert!(
        faults.is_empty(),
        "{} of {} failed:\n{}",
        faults.len(),
        items.len(),
        faults.join("\n")
    );
}

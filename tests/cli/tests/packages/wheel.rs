//! The wheel, in a venv and in a conda environment.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use crate::assert_command_works;
use crate::support::{MODES, newer_libgcc, underpin};
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, Target, dist, fixture_path, package, tool};

static WHEEL: LazyLock<PathBuf> = LazyLock::new(package::wheel);

/// Throws in a library, then lists the unwinders that are mapped. With `again`, a child does it.
const SCRIPT: &str = "
import ctypes, os, subprocess, sys
if sys.argv[2:] == ['again']:
    sys.exit(subprocess.call([sys.executable, '-I', sys.argv[0], sys.argv[1]]))
throw = ctypes.CDLL(sys.argv[1]).whose_unwinder
throw.restype = ctypes.c_char_p
print(throw().decode())
paths = {line.split(None, 5)[-1].strip() for line in open('/proc/self/maps')}
print(*sorted(path for path in paths if os.path.basename(path).startswith('libgcc_s')))
";

struct Environment {
    scratch: Scratch,
    prefix: PathBuf,
}

impl Environment {
    fn new(name: &str, create: Run) -> Self {
        let scratch = Scratch::outside_checkout(name);
        let prefix = scratch.canonicalize().unwrap().join("env");
        create.arg(&prefix).timeout(Duration::from_secs(900)).stdout();
        scratch.write("throw.py", SCRIPT);
        Self { scratch, prefix }
    }

    fn venv() -> Self {
        let python = tool::require_file("/usr/bin/python3", "python3-venv");
        Self::new("venv", Run::host(python).args(["-m", "venv"]))
    }

    fn python(&self) -> PathBuf {
        self.prefix.join("bin/python")
    }

    fn pip(&self) -> Run {
        Run::host(self.python()).args(["-m", "pip", "--disable-pip-version-check"])
    }

    fn install(&self) {
        self.pip().args(["install", "--no-index"]).arg(&*WHEEL).stdout();
    }

    /// `before` is what starts Python.
    fn throw(&self, before: Run, library: &Path) -> Run {
        before.arg(self.python()).arg(self.scratch.join("throw.py")).arg(library)
    }

    /// With `is_alone`, no other libgcc may even be mapped. conda's stays if it is newer than ours.
    fn assert_whole_life(&self, is_alone: bool) {
        let throw = || self.throw(Run::host("env"), &thrower().build());
        let before = throw().stdout();
        assert!(before.starts_with("another\n"), "{before}");
        let files = package::files(&self.prefix);

        self.install();
        assert_command_works(&self.prefix);
        for outcome in [throw().outcome(), throw().arg("again").outcome()] {
            let unwinder = outcome.stdout.strip_prefix("Underpin\n").unwrap_or_default();
            assert!(!is_alone || !unwinder.contains(" /"), "{outcome:?}");
            assert!(unwinder.contains("/underpin.libs/libgcc_s.so.1"), "{outcome:?}");
            assert_eq!(outcome.stderr, "");
        }
        assert_eq!(throw().env("UNDERPIN_PYTHON", "0").stdout(), before);

        self.pip().args(["uninstall", "--yes", "underpin"]).stdout();
        assert_eq!(throw().stdout(), before);
        let is_ours = |file: &PathBuf| {
            file.strip_prefix(&self.prefix).unwrap().to_string_lossy().contains("underpin")
        };
        let left: Vec<_> = package::files(&self.prefix).into_iter().filter(is_ours).collect();
        assert!(
            left.is_empty() && files.iter().all(|file| file.symlink_metadata().is_ok()),
            "{left:?}"
        );
    }
}

fn thrower() -> Fixture {
    Fixture::library("libthrower.so").source(fixture_path!("traced_throw.cc"))
}

#[test]
fn serves_a_venv_until_it_is_turned_off_or_removed() {
    Environment::venv().assert_whole_life(true);
}

/// conda's Python finds conda's libgcc through an `RPATH`, which `LD_LIBRARY_PATH` cannot beat.
#[test]
fn serves_a_conda_environment_until_it_is_turned_off_or_removed() {
    let micromamba = Run::host(tool::require("micromamba", "micromamba (from conda-forge)"));
    let create = micromamba.args(["create", "-qy", "-c", "conda-forge", "pip", "libstdcxx"]);
    Environment::new("conda", create.clone().args(["python=3.13", "-p"])).assert_whole_life(false);

    let environment = Environment::new("conda", create.args(["python=3.15", "-p"]));
    environment.assert_whole_life(false);
    environment.install();
    // A thread that ends is unwound by glibc, which opens libgcc by name.
    let source = "#include <cstdio>\n#include <pthread.h>\n#include <thread>
        struct Guard { ~Guard() { std::puts(\"cleaned\"); } };
        extern \"C\" void run() { std::thread([] { Guard guard; pthread_exit(0); }).join(); }";
    let library = Fixture::library("libexit.so").generated("exit.cc", source).build();
    let python = Run::host(environment.python()).arg("-c");
    let script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).run()";
    assert_eq!(python.arg(script).arg(library).stdout(), "cleaned\n");
    // With this, Python has generated code before it reads any `.pth` file.
    let traced = Run::host("env").env("PYTHONPERFSUPPORT", "1");
    let mut child = environment.throw(traced, &thrower().build()).command();
    let child = child.stdout(Stdio::piped()).spawn().unwrap();
    let symbols = format!("/tmp/perf-{}.map", child.id());
    let output = child.wait_with_output().unwrap();
    std::fs::remove_file(symbols).unwrap();
    assert!(output.stdout.starts_with(b"another\n"), "{output:?}");
}

#[test]
fn serves_libcxx_and_never_adds_a_second_unwinder_or_hides_a_newer_one() {
    let (environment, library) = (Environment::venv(), thrower().build());
    environment.install();
    let throw = |before| environment.throw(before, &library).stdout();

    let libcxx = thrower().compiler(Compiler::Clang).flag("-stdlib=libc++").build();
    assert!(environment.throw(Run::host("env"), &libcxx).stdout().starts_with("Underpin\n"));

    let system = Target::CURRENT.system_library("libgcc_s.so.1").canonicalize().unwrap();
    let preloaded = throw(Run::host("env").env("LD_PRELOAD", &system));
    assert_eq!(preloaded, format!("another\n{}\n", system.display()));
    let ours = dist::libgcc_s().canonicalize().unwrap();
    for mode in MODES {
        assert_eq!(throw(underpin(mode)), format!("Underpin\n{}\n", ours.display()));
    }

    let python =
        Run::host(environment.python()).env("LD_LIBRARY_PATH", newer_libgcc().parent().unwrap());
    let script = "import ctypes; print(ctypes.CDLL('libgcc_s.so.1').__future_helper(), \
                  'underpin.libs/libgcc_s' in open('/proc/self/maps').read())";
    assert_eq!(python.args(["-c", script]).stdout(), "0 True\n");
}

#[test]
fn platform_tag_is_the_one_that_auditwheel_finds() {
    assert!(WHEEL.to_str().unwrap().ends_with("-py3-none-manylinux_2_17_x86_64.whl"), "{WHEEL:?}");
    let auditwheel = Run::host(tool::require("auditwheel", "auditwheel (from conda-forge)"));
    let report = auditwheel.arg("show").arg(&*WHEEL).stdout().replace('\n', " ");
    assert!(report.contains("platform tag: \"manylinux_2_17_x86_64\""), "{report}");
}

//! Installed programs do real work on `ld-underpin.so`, with the same output and status as on
//! glibc's loader.

#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod tools;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::installed::{copy_with, system};
use crate::support::{debian, directly, interpreter};
use xtask::paths::Scratch;
use xtask::{Outcome, Run, fixture_path, tool};

/// Does `work` with each way to run a program, in a folder of its own. Returns what they agree on.
#[track_caller]
fn agreed_between(ways: [Run; 2], work: impl Fn(Run) -> Outcome) -> Outcome {
    let [expected, ours] = ways.map(|run| {
        let folder = Scratch::new("work");
        work(run.dir(&*folder).env("HOME", &*folder))
    });
    assert_eq!(ours, expected);
    ours
}

/// With the interpreter as a command.
#[track_caller]
fn agreed(program: &Path, work: impl Fn(Run) -> Outcome) -> Outcome {
    agreed_between([Run::new(program), directly().arg(program)], work)
}

/// With a copy that names the interpreter, for a program that finds itself.
#[track_caller]
fn agreed_as_copy(program: &Path, work: impl Fn(Run) -> Outcome) -> Outcome {
    let scratch = Scratch::new("copy");
    let copy = Run::new(copy_with(&scratch, "ours", program, interpreter()));
    let listing = copy.clone().env("LD_TRACE_LOADED_OBJECTS", "1").env("UNDERPIN_TRACE", "1");
    assert!(listing.outcome().stderr.contains("underpin: map "), "the copy is not ours to start");
    agreed_between([Run::new(program), copy], work)
}

#[track_caller]
fn prints(program: &Path, arguments: &[&str], expected: &str) {
    let outcome = agreed(program, |run| run.args(arguments).outcome());
    assert!(outcome.status.success() && outcome.stdout.contains(expected), "{outcome:?}");
}

#[test]
fn coreutils() {
    let tool = |name| system(name, "coreutils");
    prints(&tool("ls"), &["-l", "/usr/include/linux"], " root root ");
    prints(&tool("date"), &["-ud", "@1000000000"], "2001");
    prints(&tool("factor"), &["340282366920938463463374607431768211455"], " 67280421310721");
    prints(&tool("id"), &["root"], "uid=0(root)");
    let lines: String = (0..300_000).map(|n| format!("{}\n", n * 7919 % 300_000u64)).collect();
    let sort = |run: Run| run.args(["-n", "--parallel=4"]).stdin(&*lines).outcome();
    assert!(agreed(&tool("sort"), sort).stdout.starts_with("0\n1\n2\n"));
    assert_eq!(agreed(&tool("ls"), |run| run.arg("/absent").outcome()).status.code(), Some(2));
}

#[test]
fn bash() {
    let script = "f() { (($1 < 2)) && echo $1 || echo $(($(f $(($1 - 1))) + $(f $(($1 - 2))))); }
        trap 'echo signal' USR1; kill -USR1 $$; f 8 | tr 1 x; kill -TERM $$";
    let outcome = agreed(&system("bash", "bash"), |run| run.args(["-c", script]).outcome());
    assert_eq!((outcome.signal(), &*outcome.stdout), (Some(15), "signal\n2x\n"));
}

#[test]
fn perl() {
    let script = "use threads; use List::Util 'sum'; use Digest::SHA 'sha1_hex'; use POSIX;
        my @threads = map { my $n = $_; threads->create(sub { sum 1..$n }) } 1..8;
        print join(' ', map { $_->join } @threads), ' ', sha1_hex(''), strftime('%Y', gmtime 0)";
    prints(&system("perl", "perl"), &["-e", script], "28 36 da39a3ee");
}

#[test]
fn git() {
    let outcome = agreed(&system("git", "git"), |run| {
        let run = run.args(["-c", "user.name=A", "-c", "user.email=a@example.org"]);
        let date = "2001-01-01T00:00:00Z";
        let run = run.env("GIT_AUTHOR_DATE", date).env("GIT_COMMITTER_DATE", date);
        run.clone().arg("init").stdout();
        let run = run.args(["--work-tree", "/usr/include/linux"]);
        run.clone().args(["add", "--all"]).stdout();
        run.clone().args(["commit", "--quiet", "--message", "Add headers"]).stdout();
        run.clone().args(["pack-objects", "--all", "--threads=4", "pack"]).stdout();
        run.args(["grep", "--threads=4", "--count", "ioctl", "HEAD"]).outcome()
    });
    assert!(outcome.stdout.contains("HEAD:fs.h:"), "{outcome:?}");
}

#[test]
fn sqlite3() {
    let script = "create table t as with recursive n(x) as
            (select 1 union all select x + 1 from n where x < 100000) select x from n;
        pragma threads = 4; create index i on t(-x); select sum(x), sqrt(max(x) * 10) from t;";
    prints(&system("sqlite3", "sqlite3"), &["data.db", script], "5000050000|1000.0");
}

#[test]
fn python3() {
    let script =
        "import concurrent.futures as f, ctypes, decimal, hashlib, multiprocessing as m, zlib
digest = lambda n: hashlib.sha256(zlib.compress(bytes(n))).hexdigest()
print(list(f.ThreadPoolExecutor(4).map(digest, range(0, 800000, 100000))))
print(m.Pool(2).map(abs, [-1, -2]), ctypes.CDLL('libm.so.6').abs(-3), decimal.Decimal(1) / 8)";
    prints(&system("python3", "python3"), &["-c", script], "[1, 2] 3 0.125");
}

#[test]
fn cpython_passes_its_own_tests() {
    // The tests must be of the same revision as the interpreter, so both are unpacked.
    let root = tool::unpacked(&[
        "libpython3.11-testsuite",
        "libpython3.11-stdlib",
        "libpython3.11-minimal",
        "python3.11-minimal",
    ]);
    // Debian's binary package leaves these out.
    tool::prepared("cpython-sqlite3-tests", |_| {
        let (downloads, get) = (Scratch::new("apt"), ["source", "--download-only", "python3.11"]);
        let source = debian::fetch(&downloads, ("deb-src", "bookworm"), &get, ".orig.tar");
        let tar = Run::host("tar").args(["--strip-components=2", "--wildcards", "-xf"]).arg(source);
        tar.arg("*/Lib/test/test_sqlite3").dir(root.join("usr/lib/python3.11")).stdout();
    });
    let tests =
        ["test_threading", "test_threading_local", "test_ctypes", "test_import", "test_sqlite3"];
    // As a copy, so that the interpreters that the tests start are on our loader too.
    let scratch = Scratch::new("cpython");
    let python = copy_with(&scratch, "ours", &root.join("usr/bin/python3.11"), interpreter());
    // Some of the tests need SIGINT, which a shell's background job ignores.
    let run = Run::host("env").arg("--default-signal").arg(python);
    let run = run.dir(&*scratch).timeout(Duration::from_secs(600));
    let maps = run.clone().args(["-c", "print(open('/proc/self/maps').read())"]).stdout();
    assert!(maps.contains("/ld-underpin.so"), "{maps}");
    let output = run.args(["-m", "test", "-j2"]).args(tests).stdout();
    assert!(output.contains("All 5 tests OK"), "{output}");
}

#[test]
fn node() {
    let script = "const { Worker } = require('worker_threads');
        const self = require('child_process').execFileSync(process.execPath, ['-p', '6 * 7']);
        const code = `require('worker_threads').parentPort.postMessage(
            require('crypto').createHash('md5').update(require('zlib').gzipSync('a')).digest().length)`;
        new Worker(code, { eval: true }).on('message', (n) => console.log(n, +self));";
    let outcome =
        agreed_as_copy(&system("node", "nodejs"), |run| run.args(["-e", script]).outcome());
    assert_eq!(outcome.stdout, "16 42\n");
}

#[test]
fn gdb() {
    // Each error is a C++ exception, and the last command runs its Python.
    let commands = ["print absent", "print 6 * 7", "info address puts", "python print(2 ** 70)"];
    let arguments = commands.iter().flat_map(|command| ["-ex", command]);
    let libc = Run::host("cc").arg("-print-file-name=libc.so.6").stdout();
    let work = |run: Run| {
        run.args(["-batch", "-readnever"]).args(arguments.clone()).arg(libc.trim()).outcome()
    };
    let outcome = agreed(&system("gdb", "gdb"), work);
    assert!(outcome.stdout.starts_with("$1 = 42\n") && outcome.stderr.contains("No symbol"));
}

#[test]
fn cc1plus() {
    let compiler = PathBuf::from(Run::host("c++").arg("-print-prog-name=cc1plus").stdout().trim());
    let source = Run::host("c++").arg("-E").arg(fixture_path!("cxx_plugin.cpp")).stdout();
    let work = |run: Run| {
        run.args(["-quiet", "-fpreprocessed", "-O2", "-o", "-"]).stdin(&*source).outcome()
    };
    assert!(agreed(&compiler, work).stdout.contains("__cxa_throw"));
}

#[test]
fn clang() {
    let work = |run: Run| {
        run.args(["-O2", "-S", "-o", "-"]).arg(fixture_path!("cxx_plugin.cpp")).outcome()
    };
    let outcome = agreed_as_copy(&system("clang-19", "clang-19"), work);
    assert!(outcome.stdout.contains("__cxa_throw"), "{outcome:?}");
}

#[test]
fn rustc() {
    let sysroot = PathBuf::from(Run::host("rustc").args(["--print", "sysroot"]).stdout().trim());
    let compile = |source: &'static str| {
        move |run: Run| run.args(["-O", "--emit=asm", "-o", "-", "-"]).stdin(source).outcome()
    };
    let rustc = sysroot.join("bin/rustc");
    let good = agreed_as_copy(&rustc, compile("fn main() { println!(\"hello there\"); }"));
    assert!(good.stdout.contains("hello there"), "{good:?}");
    // It unwinds to report a fatal error.
    assert_eq!(agreed_as_copy(&rustc, compile("fn main() {")).status.code(), Some(1));
}

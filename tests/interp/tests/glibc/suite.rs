//! The tests of the `elf/` and `dlfcn/` folders of Debian's glibc-source. Their own Makefiles build
//! them, with the general rules of `fixtures/glibc_tests.mk`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::glibc::LOADER;
use crate::support::{Glibc, interpreter};
use xtask::{Run, dist, fixture_path, paths, tool};

/// Tests and a reason. A `*` stands for any text.
type Exclusions = &'static [(&'static str, &'static str)];

const LEFT_OUT: Exclusions = &[
    ("*static*", "no interpreter takes part"),
    (
        "check-* tst-relro-* tst-glibcelf tst-ldconfig-* tst-pldd tst-preload-pthread-libc",
        "they examine glibc's own files and programs",
    ),
    (
        "tst-_dl_addr_inside_object tst-create_format1 tst-dl-hash tst-dl-hwcaps_split tst-dl-is_dso \
         tst-dl_find_object* tst-dlinfo-phdr tst-link-map-contiguous-* tst-stringtable tst-tls-surplus",
        "they use glibc's private functions or data",
    ),
    (
        "*-container tst-env-setuid* tst-dlopen-sgid *-mem *valgrind*",
        "they need glibc's test container, a second group, or its scripts for mtrace and valgrind",
    ),
    ("tst-audit*", "the interpreter has no auditors, and says so"),
    (
        "list-tunables tst-glibc-hwcaps-mask tst-glibc-hwcaps-prepend tst-ifunc-fault-* tst-rtld-help \
         tst-rtld-load-self tst-trace* tst-unused-dep*",
        "they check options or messages of glibc's ld.so as a command",
    ),
    (
        "tst-dlmopen1 tst-dlmopen2 tst-dlmopen4 tst-single_threaded",
        "they expect at most 16 namespaces, each with its own libc and its own list for debuggers",
    ),
    (
        "tst-bz15311 tst-bz28937",
        "they expect one order of finalisers in a cycle, where any is right",
    ),
    ("tst-dso-ordering9", "it links 120 programs, for permutations of a case that is run"),
    ("tst-p_align3", "it expects a library for smaller pages to be refused, and we load it"),
    ("tst-recursive-tls", "it expects a first use of TLS to call malloc"),
    ("tst-tls8", "it expects a library to get its old module id again"),
    ("tst-tls-ie*", "they expect dlopen to fail at exactly glibc's reserve of static TLS"),
];

/// Of the others, what is also left out with the hosted loader.
const LEFT_OUT_IN_A_HOST: Exclusions = &[
    ("circleload1 neededtest*", "they look for our libraries in glibc's list of link maps"),
    ("tst-dlopen-nodelete-reloc", "it expects a unique symbol to keep its library loaded"),
    ("tst-rec-dlopen", "its malloc would be calling our dlsym, which calls malloc"),
];

/// What glibc's Makefiles and tests include from the rest of its tree.
const SHARED_HEADERS: &str = "include/array_length include/dso_handle include/intprops \
    include/libc-diag include/libc-pointer-arith include/scratch_buffer sysdeps/generic/ifunc-sel \
    sysdeps/generic/tst-file-align sysdeps/generic/tst-stack-align sysdeps/x86_64/stackguard-macros";
/// Those for which `glibc_support.h` stands in.
const PRIVATE_HEADERS: &str = "config ldsodefs misc/sys/auxv stackinfo tls";

/// `sed` scripts, and the files that they change.
const EDITS: [(&str, &str); 4] = [
    // Two private fields of `struct link_map`, for which `glibc_support.h` has functions.
    (
        r"s/(\w+)->l_type == lt_loaded/was_opened(\1)/; /include\/link.h/d",
        "circleload1.c loadtest.c neededtest.c neededtest2.c neededtest3.c neededtest4.c unload.c unload2.c",
    ),
    (r"s/\(\(struct link_map \*\) (\w+)\)->l_tls_modid/module_id(\1)/", "tst-tls6.c tst-tls7.c"),
    // Our detail follows glibc's words.
    (
        r#"s/(TEST_COMPARE_STRING \()message/\1strndupa (message, strcspn (message, ";"))/"#,
        "tst-dlopenfail.c tst-dlopenfail-2.c",
    ),
    // The older of glibc's two ways to sort is not its default.
    ("/dynamic_sort=1/d", "dso-sort-tests-1.def"),
];

fn unpack(tree: &Path) {
    let package = tool::unpacked(&["glibc-source"]).join("usr/src/glibc");
    let files = fs::read_dir(package).unwrap().flatten().map(|file| file.path());
    let archive = files.filter(|file| file.extension().is_some_and(|it| it == "xz"));
    let headers = || SHARED_HEADERS.split_whitespace().map(|name| format!("{name}.h"));
    let others = "dlfcn elf scripts support test-skeleton.c o-iterator.mk libof-iterator.mk";
    let members = others.split(' ').map(str::to_owned).chain(headers());
    let tar = Run::host("tar").args(["--strip-components=1", "--wildcards", "-xf"]).args(archive);
    tar.args(members.map(|name| format!("glibc-2.??/{name}"))).dir(tree).stdout();

    for header in headers().map(|name| tree.join(name)) {
        paths::write(tree.join("headers").join(header.file_name().unwrap()), paths::read(&header));
    }
    let empty = PRIVATE_HEADERS.split(' ').map(|name| format!("headers/{name}.h"));
    // The last is one case of 200 libraries, which only measures the speed of sorting.
    let unused = ["Makeconfig", "Rules", "build/libc.so", "elf/dso-sort-tests-2.def"];
    empty.chain(unused.map(str::to_owned)).for_each(|name| paths::write(tree.join(name), ""));
    for (script, files) in EDITS {
        Run::host("sed")
            .args(["-Ei", script])
            .args(files.split(' '))
            .dir(tree.join("elf"))
            .stdout();
    }
    for folder in ["dlfcn", "elf", "support"] {
        paths::output(tree.join("build").join(folder));
    }
    symlink(tool::require("env", "coreutils"), tree.join("build/support/test-run-command"))
        .unwrap();
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, rest)) => name
            .strip_prefix(start)
            .is_some_and(|name| (0..=name.len()).any(|skipped| matches(rest, &name[skipped..]))),
        None => pattern == name,
    }
}

/// Each test is a folder and a name.
type Tests = BTreeSet<(&'static str, String)>;

fn without(exclusions: Exclusions, tests: &Tests) -> Tests {
    let mut kept = tests.clone();
    for pattern in exclusions.iter().flat_map(|(patterns, _)| patterns.split_whitespace()) {
        assert!(tests.iter().any(|(_, name)| matches(pattern, name)), "no test is {pattern}");
        kept.retain(|(_, name)| !matches(pattern, name));
    }
    kept
}

struct Tree {
    root: PathBuf,
    _lock: fs::File,
}

impl Tree {
    const FOLDERS: [&str; 2] = ["dlfcn", "elf"];

    fn new() -> Self {
        // Results are kept, so other rules need another folder.
        let inputs =
            ["glibc_tests.mk", "glibc_support.h", "hosted_dl.c"].map(|name| fixture_path!(name));
        let recipe = (inputs.map(paths::read), EDITS, SHARED_HEADERS, PRIVATE_HEADERS);
        let root = tool::prepared(&format!("glibc-tests-{:x}", paths::hash(recipe)), unpack);
        Self { _lock: paths::lock(&root), root }
    }

    fn built(&self, name: &str) -> PathBuf {
        self.root.join("build").join(name)
    }

    fn make(&self, folder: &str) -> Run {
        let make = Run::host(tool::require("make", "make")).args(["-s", "-j2", "-f"]);
        let make = make.arg(fixture_path!("glibc_tests.mk")).dir(self.root.join(folder));
        make.arg(format!("fixtures={}", fixture_path!("").display()))
            .arg(format!("hosted={}", dist::capi().display()))
            .arg(format!("--old-file={}", self.built("elf/ld.so").display()))
            .timeout(Duration::from_secs(1200))
    }

    fn tests(&self) -> Tests {
        let names = |folder| self.make(folder).arg("list").stdout();
        let tests = |folder| {
            Vec::from_iter(names(folder).split_whitespace().map(|it| (folder, it.to_owned())))
        };
        Self::FOLDERS.into_iter().flat_map(tests).collect()
    }

    /// Those of `tests` that fail on this `loader` and `glibc`.
    fn failures(&self, tests: &Tests, loader: &Path, glibc: &Glibc, variant: &str) -> Tests {
        let remove = |folder: &str, is_stale: &dyn Fn(&Path) -> bool| {
            let files = fs::read_dir(self.built(folder)).unwrap().flatten().map(|file| file.path());
            files.filter(|file| is_stale(file)).for_each(|file| fs::remove_file(file).unwrap());
        };
        remove("", &|file| file.is_symlink());
        remove("elf", &|file| file.ends_with("ld.so"));
        symlink(loader, self.built("elf/ld.so")).unwrap();
        let libraries = glibc.folder.iter().flat_map(|it| fs::read_dir(it).unwrap().flatten());
        for file in libraries.map(|file| file.path()).chain([dist::capi().to_owned()]) {
            let name = file.file_name().unwrap().to_str().unwrap();
            if name.contains(".so.") || file == dist::capi() {
                symlink(&file, self.built(name)).unwrap();
            }
        }
        for folder in Self::FOLDERS {
            remove(folder, &|file| {
                file.extension().is_some_and(|it| it == "out" || it == "status")
            });
            let names = tests.iter().filter(|test| test.0 == folder).map(|test| &*test.1);
            let chosen = format!("chosen={}", Vec::from_iter(names).join(" "));
            self.make(folder).args(["run", &chosen, &format!("variant={variant}")]).stdout();
        }
        let status = |(folder, name): &(_, _)| self.built(&format!("{folder}/{name}.out.status"));
        tests.iter().filter(|test| paths::read(status(test)) != b"0\n").cloned().collect()
    }

    #[track_caller]
    fn assert_pass(&self, tests: &Tests, loader: &Path, glibc: &Glibc, variant: &str) {
        let failures = self.failures(tests, loader, glibc, variant);
        let place = self.built("");
        assert!(
            failures.is_empty(),
            "{failures:?} on {loader:?}, {glibc:?}; output is in {place:?}"
        );
        println!("{} {variant}tests pass on {loader:?} with {:?}", tests.len(), glibc.folder);
    }
}

#[test]
fn glibcs_own_tests_pass() {
    let (tree, installed) = (Tree::new(), Glibc::installed());
    let (tests, system_loader) =
        (without(LEFT_OUT, &tree.tests()), Path::new("/lib64").join(LOADER));
    // glibc's own loader shows that they were built right.
    tree.assert_pass(&tests, &system_loader, &installed, "");
    tree.assert_pass(&tests, interpreter(), &installed, "");

    let mut hosted = without(LEFT_OUT_IN_A_HOST, &tests);
    // Only a program that opens a library has this variant.
    hosted.retain(|(folder, name)| tree.built(&format!("{folder}/hosted-{name}")).exists());
    assert!(tests.len() > 190 && hosted.len() > 90, "{} and {}", tests.len(), hosted.len());
    tree.assert_pass(&hosted, &system_loader, &installed, "hosted-");

    // A later release no longer passes all of this one's tests.
    for glibc in
        [Glibc::from_conda("2.39"), Glibc::from_debian("trixie"), Glibc::from_debian("forky")]
    {
        let its_loader = glibc.folder.as_ref().unwrap().join(LOADER);
        let outdated = tree.failures(&tests, &its_loader, &glibc, "");
        assert!(outdated.len() < 10, "{outdated:?}");
        tree.assert_pass(&(&tests - &outdated), interpreter(), &glibc, "");
        tree.assert_pass(&(&hosted - &outdated), &its_loader, &glibc, "hosted-");
    }
}

//! A class in Rust must do all that its twin in C++ does.

use std::sync::LazyLock;

use underpin_bind::Bind;
use xtask::tool;

use crate::program::{Program, Standard, bind, fixture, generate};

fn ledger() -> Bind {
    bind(fixture("ledger.h"), &["bank::Audited", "bank::Box<int>"]).skip("sum").skip("sealed")
}

static BINDINGS: LazyLock<String> = LazyLock::new(|| generate(&ledger()));

/// Checks what ledger.rs has printed.
pub fn assert_twins_agree(output: &str) {
    let [cxx, rust, pairs] = output.split("----\n").collect::<Vec<_>>()[..] else {
        panic!("{output}");
    };
    assert_eq!(rust, cxx);
    assert!(cxx.starts_with("Account\nAuditor\n<Ada has 999>"), "{cxx}");
    let owner = "x".repeat(80);
    assert!(cxx.ends_with(&format!("Twin of {owner}\n~Auditor\n~Account of {owner}\n")), "{cxx}");

    // The second time, the last constructor throws.
    let expected = r#"Account
Auditor
"> Grace Brewster Murray Hopper has 5" 42 9
Receipt()
~Receipt 7
Pair 9
~Auditor
~Account of Grace Brewster Murray Hopper
Account
Auditor
~Account of Grace Brewster Murray Hopper
refused
check bank::Twin: "#;
    assert!(pairs.starts_with(expected), "{pairs}");
    assert_eq!(pairs.matches(" agree, passes\n").count(), 2, "{pairs}");
}

fn run(standard: Standard, bindings: &str, flags: &[&str]) {
    let driver = standard.driver().source(fixture("ledger.cc")).flag("-std=c++17").build();
    let program = Program::build(
        &fixture("ledger.rs"),
        bindings,
        &driver,
        &[flags, standard.libraries()].concat(),
    );
    assert_twins_agree(&program.run_checked().arg(driver).stdout());
}

#[test]
fn twins_agree_under_libstdcxx() {
    run(Standard::Gnu, &BINDINGS, &[]);
}

#[test]
fn twins_agree_under_libcxx_when_optimised() {
    let bindings = generate(&ledger().flags(Standard::Llvm.flags()));
    run(Standard::Llvm, &bindings, &["--cfg=libcxx", "-O"]);
}

#[test]
fn clang_16_gives_the_same_traits() {
    let older = generate(&ledger().clang(tool::require("clang++-16", "clang-16")));
    let traits = |source: &str| {
        let (rust, code) = source.split_once("global_asm!").unwrap();
        let suffix = code.split_once(".Lunderpin_bind").unwrap().1.lines().next().unwrap();
        rust.replace(suffix, "")
    };
    assert_eq!(traits(&older), traits(&BINDINGS));
}

#[test]
fn the_traits_say_what_the_header_does() {
    for part in [
        "layout(size = 60, align = 32), constructed)]\n    pub trait Account: Send + Sync {",
        "layout(size = 73, align = 32, bases = [0, 64]), constructed)]",
        "symbol = \"_ZNK4bank7Account4nameEv\", noexcept, inherit",
        "symbol = \"_ZN4bank7Account4postENS_5EntryE\")]\n        unsafe fn post(&self, entry: Entry) -> Entry;",
        "unsafe fn receipt<'r>(&self, out: cxx::Out<'r, Receipt>, copy: *mut Receipt)",
        "unsafe fn match_(&self) -> *mut ffi::c_void;",
        "unsafe fn new(refuses: bool);",
        "// Left out: precise() const: Rust cannot pass long double",
    ] {
        assert!(BINDINGS.contains(part), "{part}");
    }
    assert_eq!(BINDINGS.matches("noexcept,").count(), 1);
}

#[test]
fn misuse_does_not_compile() {
    let prelude = "use underpin_objforge::{Slot, cxx};\ninclude!(env!(\"BINDINGS\"));\n";
    let errors = |code: &str| Program::errors(&format!("{prelude}{code}"), &BINDINGS);
    let class = "#[cxx::class(\"It\": Box_int, Auditor)] struct It; impl Box_int for It {}\n";

    let typed = errors(&format!(
        "{class} impl Auditor for It {{}}
        #[cxx::class(\"Counted\": Box_int)] struct Counted(std::rc::Rc<u8>);
        impl Box_int for Counted {{}}
        fn moves(it: std::pin::Pin<&mut cxx::Object<It>>) {{ it.get_mut(); }}
        fn main() {{}}"
    ));
    let built = errors(&format!(
        "{class} impl Auditor for It {{}}
        fn main() {{ unsafe {{
            cxx::Object::new(It);
            cxx::Object::construct(std::pin::pin!(Slot::new()), <dyn Box_int>::new(), || It);
            let swapped = (<dyn Auditor>::new(false), <dyn Box_int>::new());
            cxx::Object::construct(std::pin::pin!(Slot::new()), swapped, || It);
        }} }}"
    ));
    for message in ["`Rc<u8>` cannot be sent", "cannot be unpinned"] {
        assert!(typed.contains(message), "{message}: {typed}");
    }
    for message in [
        "use `construct`, not `new`",
        "needs a constructor, and none was given",
        "one constructor for each base, in order",
        "no one C++ function to inherit for `Auditor::approve`",
    ] {
        assert!(built.contains(message), "{message}: {built}");
    }
}

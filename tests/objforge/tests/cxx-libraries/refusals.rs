//! What cannot be expressed, and other mistakes.

use underpin_bind::Bind;
use xtask::paths::Scratch;

use crate::program::{bind, fixture, generate};

#[track_caller]
fn assert_refused(bind: Bind, parts: &[&str]) -> String {
    let message = bind.generate().expect_err("it must be refused").to_string();
    for part in parts {
        assert!(message.contains(part), "{part}: {message}");
    }
    message
}

fn refused(classes: &[&str]) -> Bind {
    bind(fixture("refused.h"), classes)
}

#[test]
fn every_member_that_cannot_be_expressed_is_named() {
    let reasons = [
        "Odd::print(const char *, ...): it is variadic. With `--skip print`",
        "Odd::precise(): Rust cannot pass long double",
        "Odd::point(a pointer to a member): Rust cannot pass",
        "Odd::set(Flags): Flags cannot be passed by value: low is a bit-field",
        "Odd::pack(): Packed cannot be passed by value: second is not where C would put it",
        "Odd::tag(Nothing): Nothing cannot be passed by value: it is empty",
        "Odd::make(): Declared is only declared",
        "Odd::take(Handle): Handle cannot be passed by value: its copying or its destruction",
        "Odd::last: it is final",
    ];
    let message = assert_refused(refused(&["Odd"]), &reasons);
    assert!(message.contains("refused.h: ") && message.lines().count() == 1 + reasons.len());

    let names = ["print", "precise", "point", "set", "pack", "tag", "make", "take", "last"];
    let rest = generate(&names.into_iter().fold(refused(&["Odd"]), Bind::skip));
    let fine = "fine(&self, flags: *mut Flags, declared: *mut Declared, number: *mut ffi::c_void)";
    assert!(rest.contains(fine), "{rest}");
}

#[test]
fn one_overload_can_be_skipped_and_the_other_overridden() {
    let source = generate(&refused(&["Utf8"]).skip("reset(long double)"));
    assert_eq!(source.matches("overrides(Coder_State::reset_").count(), 2, "{source}");
    assert_eq!(source.matches(", opaque)]").count(), 1, "{source}");
}

#[test]
fn every_class_that_cannot_be_expressed_is_named() {
    assert_refused(
        refused(&["Below", "Flags", "Declared", "int", "Hidden"]),
        &[
            "Below: Base is a virtual base of Side",
            "Flags: it has no virtual function",
            "Declared: the header declares it, but does not define it",
            "int: it is not a class",
            "Hidden: Hidden has no name outside its own file",
        ],
    );
    assert_refused(
        refused(&["Sealed", "Covariant"]).skip("absent"),
        &[
            "Sealed: it is final",
            "Covariant::copy(): its covariant result moves the pointer",
            "absent: there is no such function to skip",
        ],
    );
}

#[test]
fn an_override_that_clang_does_not_describe_is_refused() {
    let message = assert_refused(
        refused(&["Quieter", "Assigned"]),
        &["Quiet: its override _ZN5Quiet4copyEv is", "Assigned: its override _ZN8AssignedaSERKS_"],
    );
    assert_eq!(message.lines().count(), 3, "{message}");
}

#[test]
fn what_the_target_cannot_do_is_refused() {
    assert!(generate(&refused(&["Wide"])).contains("argument7: i64"));
    let wide = refused(&["Wide"]).flags(["--target=aarch64-linux-gnu"]);
    assert_refused(wide, &["Wide::make(long, long, long, long, long, long, long): on aarch64"]);
    assert!(generate(&refused(&["Paired"])).contains("by_member(&self, argument1: AlignedMember)"));
    let paired = refused(&["Paired"]).flags(["--target=aarch64-linux-gnu"]);
    let message = assert_refused(paired, &["by_member(AlignedMember): ", "by_type(AlignedType): "]);
    assert!(!message.contains("whole"), "{message}");
    assert_refused(
        refused(&["Base"]).flags(["-m32"]),
        &["only ELF targets for x86-64 and aarch64"],
    );
    let relative = refused(&["Base"]).flags(["-fexperimental-relative-c++-abi-vtables"]);
    assert_refused(relative, &["relative vtables are not supported"]);
}

#[test]
fn other_mistakes_name_the_file_and_the_cause() {
    assert_refused(bind("absent.h", &["Base"]), &["absent.h: ", "'absent.h' file not found"]);
    assert_refused(bind("a\n\"b.h", &["Base"]), &["a\\n\"b.h: C++ cannot include a path that"]);
    assert_refused(refused(&["Bsae"]), &["unknown type name 'Bsae'"]);
    assert_refused(refused(&["Base"]).clang("/absent/clang"), &["/absent/clang: No such file"]);
}

#[test]
fn an_untidy_header_and_other_flags_give_the_same_traits() {
    let scratch = Scratch::new("untidy");
    let text = "struct Größe {\n virtual int a(int) noexcept;\n virtual int a(long) const;\n};\n";
    let traits = |name: &str, text: &str, flags: &[&str]| {
        let source = generate(&bind(scratch.write(name, text), &["Größe"]).flags(flags));
        let lines = source.lines().filter(|line| line.contains("symbol") || line.contains(" fn "));
        lines.collect::<Vec<_>>().join("\n")
    };
    let plain = traits("plain.h", text, &[]);
    assert!(
        plain.contains("\"_ZN7Größe1aEi\", noexcept, inherit)]\n        unsafe fn a_int("),
        "{plain}"
    );
    assert!(plain.contains("\"_ZNK7Größe1aEl\", inherit)]"), "{plain}");
    let untidy = format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"));
    assert_eq!(traits("a 'b' $c#.h", &untidy, &["-std=c++11", "-Wall", "-Werror", "-g"]), plain);
    assert_eq!(traits("plain.h", text, &["-std=c++20", "-fno-rtti", "-flto", "-O3"]), plain);
}

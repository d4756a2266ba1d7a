//! When initialisers and finalisers run, and when a library goes.

use crate::support::{Script, Whose, library, node};
use xtask::paths::Scratch;

#[test]
fn dependencies_start_first_and_end_last() {
    // Otherwise the others would be bound to the first one's `who`, and keep it loaded.
    let node = |name| node(name).flag("-DPROTECTED");
    let d = node("d").build();
    let (b, c) = (node("b").needs(&d).build(), node("e").needs(&d).build());
    let a = node("a").needs(&b).needs(&c).build();
    let script = |commands| Script::new(&[&a, &c, &d], commands);
    // glibc agrees, except that it ends siblings in no particular order.
    let ours = |commands| script(commands).transcript(Whose::Underpin);
    assert_eq!(ours("open a @a; close a; mapped @d"), "+d, +e, +b, +a, -a, -b, -e, -d, unmapped");
    assert_eq!(ours("open a @a; say exit"), "+d, +e, +b, +a, exit, -a, -b, -e, -d");
    script("open a @a; open c @e; close a; call c only_d; close c")
        .both_print("+d, +e, +b, +a, -a, -b, d, -e, -d");
}

#[test]
fn a_cycle_starts_in_glibcs_order_and_unloads_whole() {
    let folder = Scratch::new("cycle");
    let needing = |name, other: &std::path::Path| {
        node(name).link_args(["-Wl,--no-as-needed,-rpath,$ORIGIN".as_ref(), other]).build()
    };
    let c = folder.copy(needing("x", &node("a").build()), "libx.so");
    let b = folder.copy(needing("b", &c), "libb.so");
    let a = folder.copy(needing("a", &b), "liba.so");
    let script = Script::new(&[&a, &b], "open a @a; say open; close a; mapped @a; mapped @b");
    let (ours, glibcs) = (script.transcript(Whose::Underpin), script.transcript(Whose::Glibc));
    assert_eq!(ours, "+x, +b, +a, open, -a, -b, -x, unmapped, unmapped");
    assert_eq!(ours.split("open").next(), glibcs.split("open").next());
}

#[test]
fn each_open_needs_its_close() {
    let a = node("a").build();
    Script::new(&[&a], "open a @a; open b @a; close a; say once; close b; open a @a; close a")
        .both_print("+a, once, -a, +a, -a");
}

#[test]
fn nodelete_keeps_a_library_until_exit() {
    for (a, flags) in [(node("a"), "nodelete"), (node("a").link_arg("-Wl,-z,nodelete"), "")] {
        Script::new(&[&a.build()], &format!("open a @a {flags}; close a; mapped @a"))
            .both_print("+a, mapped, -a");
    }
}

#[test]
fn a_binding_keeps_its_definer() {
    let (a, b) = (node("a").build(), node("b").flag("-DCALLS=only_a").build());
    let commands = "open a @a global; open b @b; close a; call b call_b; close b; default who";
    Script::new(&[&a, &b], commands).both_print("+a, +b, a, -b, -a, undefined");
}

#[test]
fn a_library_that_outlives_its_group_still_sees_its_own_dependencies() {
    let c = node("e").build();
    let b = node("b").flag("-DCALLS=only_e").link_arg("-Wl,-z,nodelete").needs(&c).build();
    let a = library("a", "counter.c").needs(&b).build();
    let script = Script::new(&[&a], "open a @a; keep a by_next; close a; mapped @a; kept");
    script.both_print("+e, +b, unmapped, e, -b, -e");
}

#[test]
fn constructors_and_destructors_may_open_and_close() {
    let b = node("b").build();
    let opener = |when| {
        node("a")
            .flags(["-DOPENS=libb.so", when])
            .link_arg(format!("-Wl,-rpath,{}", b.parent().unwrap().display()))
            .build()
    };
    let commands = "open a @a; say open; close a; mapped @b";
    Script::new(&[&opener("-DAT_START"), &b], commands)
        .both_print("+a, +b, b, open, -a, -b, unmapped");
    Script::new(&[&opener("-DAT_END"), &b], commands)
        .both_print("+a, open, -a, +b, b, -b, unmapped");
}

#[test]
fn a_constructor_that_opens_a_sibling_finds_it_initialised() {
    let b = node("b").build();
    let c = node("e").flags(["-DOPENS=libb.so", "-DAT_START"]).build();
    let a = node("a").needs(&b).needs(&c).build();
    let transcript = |whose| Script::new(&[&a], "open a @a; say open").transcript(whose);
    for whose in [Whose::Glibc, Whose::Underpin] {
        assert!(transcript(whose).starts_with("+e, +b, b, +a, open"), "{}", transcript(whose));
    }
}

#[test]
fn failure_in_the_last_dependency_leaves_nothing_and_runs_nothing() {
    let (kept, b) = (node("k").build(), node("b").build());
    let broken = node("e").flag("-DCALLS=missing").build();
    let a = node("a").needs(&b).needs(&kept).needs(&broken).build();
    let commands = "open k @k; try a @a global,nodelete; mapped @a; mapped @b; mapped @e; default who; close k; mapped @k";
    Script::new(&[&a, &b, &broken, &kept], commands)
        .both_print("+k, refused, unmapped, unmapped, unmapped, undefined, -k, unmapped");

    let expected = format!(
        "refused, {}: undefined symbol: missing (needed by {}), no error",
        broken.display(),
        a.display()
    );
    assert_eq!(Script::new(&[&a], "try a @a; error; error").transcript(Whose::Underpin), expected);
}

#[test]
fn at_exit_a_library_ends_before_one_that_it_was_bound_to_later() {
    let (a, b) = (node("a").build(), node("b").build());
    let e = node("e").needs(&a).build();
    let commands = "open a @a; open b @b global; call a by_default; open e @e; say exit";
    Script::new(&[&a, &b, &e], commands).both_print("+a, +b, b, +e, exit, -e, -a, -b");
}

#[test]
fn at_exit_a_library_ends_before_one_that_it_opened_and_after_one_that_needs_it() {
    let (b, d) = (node("b").build(), node("d").build());
    let folder = b.parent().unwrap().display();
    let a = node("a").flag("-DOPENS=libb.so").link_arg(format!("-Wl,-rpath,{folder}")).build();
    let e = node("e").needs(&d).build();
    let commands = "open d @d; open a @a; call a open_inner; open e @e; say exit";
    Script::new(&[&a, &d, &e], commands).both_print("+d, +a, +b, b, +e, exit, -a, -b, -e, -d");
}

#[test]
fn at_a_close_a_library_ends_before_one_that_it_was_bound_to_later() {
    let (a, b) = (node("a").flag("-DCALLS=only_b").build(), node("b").build());
    let commands = "open a @a lazy; open b @b global; call a call_a; close b; say last; close a";
    Script::new(&[&a, &b], commands).both_print("+a, +b, b, last, -a, -b");
}

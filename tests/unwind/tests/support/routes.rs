//! Random C++ programs whose stacks look alike, to mislead an unwinder that remembers whole paths.
//! `fixtures/generated/routes.hpp` chooses the routes through their functions.

use std::ops::Range;

use libtest_mimic::Trial;

use super::Build;
use super::generator::{Dice, trials_of};

const LAYERS: u64 = 9;
const CHOICES: u64 = 3;

/// As [`generator::trials`](super::generator::trials).
pub fn trials(seeds: Range<u64>, builds: &[Build]) -> Vec<Trial> {
    trials_of("Routes", source, seeds, builds)
}

fn source(seed: u64) -> String {
    let (mut dice, mut text, mut table) =
        (Dice(seed), String::from("#include \"routes.hpp\"\n"), String::new());
    for layer in 0..LAYERS {
        // Mostly, the functions of a layer have frames of one size, and differ in what they do.
        let values = dice.below(7);
        for choice in 0..CHOICES {
            let values = if dice.below(4) == 0 { dice.below(7) } else { values };
            text += &function(&mut dice, layer, choice, values);
            table += &format!("f{layer}_{choice}, ");
        }
    }
    text + &format!("Function *const layers[LAYERS][CHOICES] = {{{table}}};\n")
}

/// A function that keeps `values` numbers across its call, in registers if it can.
fn function(dice: &mut Dice, layer: u64, choice: u64, values: u64) -> String {
    let live: String = (0..values).map(|n| format!("long v{n} = note(value + {n}); ")).collect();
    let noted: String = (0..values).map(|n| format!("note(v{n}); ")).collect();
    let storage = match dice.below(5) {
        0 => format!(
            "long *p = (long *)alloca(16 + 16 * (route.size[{layer}] % 5)); fill(p, value);"
        ),
        _ => "long *p = &value;".to_owned(),
    };
    let guard = dice.pick(&["", "", "Guard guard{value};"]);
    let mut body = format!("{guard} note(after({layer})(value + 1));");
    // The outer layers catch more, so that many paths are long.
    if dice.below(layer + 2) < 2 {
        let (caught, part) =
            [("Left", "e.left"), ("Right", "e.right"), ("Both", "e.right"), ("long", "e")]
                [dice.below(4) as usize];
        let then = dice.pick(&["", "", "throw;"]);
        body = format!(
            "try {{ {body} }} catch (const {caught} &e) {{ caught({part}); {noted} {then} }}"
        );
    }
    format!(
        "OPAQUE long f{layer}_{choice}(long value) {{ {live} {storage} {{ {body} }} {noted} return note(*p); }}\n"
    )
}

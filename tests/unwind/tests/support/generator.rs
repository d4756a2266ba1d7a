//! Random C++ programs: class hierarchies, call trees, handlers, destructors and live values.
//! `fixtures/generated/prelude.hpp` has what they call, and prints their trace.

use std::ops::Range;

use libtest_mimic::{Failed, Trial};
use xtask::{Fixture, fixture_path};

use super::{Build, Deployment};

const CLASSES: u64 = 8;
const FUNCTIONS: u64 = 24;

/// One test for each seed: its program prints the same on both unwinders. The seeds take the
/// builds in turn.
pub fn trials(seeds: Range<u64>, builds: &[Build]) -> Vec<Trial> {
    trials_of("Generated", source, seeds, builds)
}

/// The same for any kind of generated program.
pub(super) fn trials_of(
    kind: &str,
    source: fn(u64) -> String,
    seeds: Range<u64>,
    builds: &[Build],
) -> Vec<Trial> {
    let trial = |(seed, &build): (u64, &Build)| {
        Trial::test(format!("{kind}::{}::seed_{seed}", build.name), move || {
            let program = build.apply(Fixture::program("generated")).link_args(build.link_flags);
            let program = program.flags(["-w", "-I"]).flag(fixture_path!("generated"));
            let program = program.generated("generated.cpp", &source(seed));
            let ours = Deployment::usual().link(program.clone());
            ours.agrees_with(&Deployment::System.link(program), &[]).map_err(Failed::from)
        })
    };
    seeds.zip(builds.iter().cycle()).map(trial).collect()
}

fn source(seed: u64) -> String {
    let mut generator = Generator { dice: Dice(seed), function: 0, variables: 0 };
    let mut text = String::from("#include \"prelude.hpp\"\n");
    for index in 0..CLASSES {
        text += &generator.class(index);
    }
    // Each calls only those with higher numbers, which must be declared first.
    for index in (0..FUNCTIONS).rev() {
        text += &generator.function(index);
    }
    text + "Function *const entries[] = {f0, f2, f4, f6, f8, f10, f12, f14};\n"
}

pub(super) struct Dice(pub(super) u64);

impl Dice {
    /// SplitMix64, so that a seed means the same program for ever.
    pub(super) fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    pub(super) fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len() as u64) as usize]
    }
}

struct Generator {
    dice: Dice,
    /// The number of the function being written, and how many integer variables it has.
    function: u64,
    variables: u64,
}

impl Generator {
    fn variable(&mut self) -> String {
        format!("v{}", self.dice.below(self.variables))
    }

    /// Its bases may be virtual, private or ambiguous. Its field shows whether a handler was given
    /// the right part of the object.
    fn class(&mut self, index: u64) -> String {
        let mut bases = Vec::new();
        for base in 0..index {
            if self.dice.below(index + 1) < 2 {
                let kind = self.dice.pick(&["", "", "", "virtual ", "virtual ", "protected "]);
                bases.push(format!("{kind}E{base}"));
            }
        }
        let bases =
            if bases.is_empty() { String::new() } else { format!(": {}", bases.join(", ")) };
        let destructor = self.dice.pick(&["", "virtual "]);
        format!(
            "struct E{index} {bases} {{ long e{index} = {index}01; \
             {destructor}~E{index}() {{ note(e{index}); }} }};\nstatic E{index} object{index};\n"
        )
    }

    fn function(&mut self, index: u64) -> String {
        (self.function, self.variables) = (index, 1 + self.dice.below(12));
        let attribute = self.dice.pick(&["OPAQUE", "OPAQUE", "static"]);
        let mut text = format!("{attribute} long f{index}(long v0, double x) {{\n");
        text += "if (--fuel < 0) return v0;\n";
        for variable in 1..self.variables {
            text += &format!("long v{variable} = note(v0 + {variable});\n");
        }
        text += &self.block(3, false);
        let all: Vec<_> =
            (0..self.variables).map(|variable| format!("note(v{variable})")).collect();
        text + &format!("return {} + note(long(x));\n}}\n", all.join(" + "))
    }

    fn block(&mut self, depth: u32, in_handler: bool) -> String {
        let statements: String =
            (0..=self.dice.below(3)).map(|_| self.statement(depth, in_handler) + "\n").collect();
        format!("{{\n{statements}}}\n")
    }

    fn statement(&mut self, depth: u32, in_handler: bool) -> String {
        let (a, b) = (self.variable(), self.variable());
        let callee = self.function + 1 + self.dice.below(4);
        let has_callee = callee < FUNCTIONS;
        match self.dice.below(if depth == 0 { 9 } else { 17 }) {
            0..=3 if has_callee => format!("{a} = f{callee}({b}, x);"),
            4 if has_callee => {
                let count = 6 + self.dice.below(6);
                let arguments: Vec<_> = (0..count).map(|_| self.variable()).collect();
                format!("{a} = call_with_many(f{callee}, {count}, {});", arguments.join(", "))
            }
            5 => format!("{a} = note({a} ^ {b}); x = x * 0.5 + {b};"),
            6 if in_handler => "if (roll(2)) throw;".to_owned(),
            7 => "if (roll(20)) note_depth();".to_owned(),
            0..=8 => format!("if (roll({})) throw {};", 3 + self.dice.below(8), self.thrown()),
            9..=11 => self.try_statement(depth - 1, in_handler),
            kind => {
                let block = self.block(depth - 1, in_handler);
                let (before, after) = self.scope(kind, &a, has_callee.then_some(callee));
                format!("{{ {before}\n{block}{after} }}")
            }
        }
    }

    /// What goes before and after a block to give it a destructor or an unusual frame.
    fn scope(&mut self, kind: u64, variable: &str, callee: Option<u64>) -> (String, &'static str) {
        let filled = |storage: String| (format!("{storage}; fill(p, {variable});"), "note(*p);");
        match (kind, callee) {
            (12, _) => filled(format!("long *p = (long *)alloca(8 + ({variable} & 248))")),
            (13, _) => {
                let (alignment, length) = (8 << self.dice.below(5), 1 << self.dice.below(12));
                filled(format!("alignas({alignment}) long p[{length}]"))
            }
            (14, Some(callee)) => (format!("BusyGuard guard{{f{callee}}};"), ""),
            _ => (format!("Guard guard{{{variable}}};"), ""),
        }
    }

    fn thrown(&mut self) -> String {
        let class = self.dice.below(CLASSES);
        match self.dice.below(8) {
            0 => self.variable(),
            1 => format!("&object{class}"),
            2 => format!("roll(2) ? &object{class} : nullptr"),
            _ => format!("E{class}()"),
        }
    }

    fn try_statement(&mut self, depth: u32, in_handler: bool) -> String {
        let mut text = format!("try {}", self.block(depth, in_handler));
        for _ in 0..=self.dice.below(3) {
            let class = self.dice.below(CLASSES);
            let kind = self.dice.below(9);
            let (parameter, value) = match kind {
                0 => ("...".to_owned(), "0".to_owned()),
                1 => ("long e".to_owned(), "e".to_owned()),
                2 | 3 => (format!("const E{class} *e"), format!("e ? e->e{class} : 0")),
                4 => (format!("E{class} e"), format!("e.e{class}")),
                _ => (format!("E{class} &e"), format!("e.e{class}")),
            };
            let body = self.block(depth.saturating_sub(1), true);
            text += &format!("catch ({parameter}) {{ caught({value}); {body} }}\n");
            if kind == 0 {
                break;
            }
        }
        text
    }
}

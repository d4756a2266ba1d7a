//! Makes a graph of libraries, and scripts that open and close them, from a seed.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use xtask::Fixture;

const SYMBOLS: usize = 8;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }
}

/// Library `n` is `libn.so`. It defines some of the functions `s0`, `s1`, ..., each of which returns
/// whose it is, and `reportn`, which prints what its own references are bound to.
pub struct Library {
    pub needs: Vec<usize>,
    source: String,
    version_script: Option<String>,
    link_flags: Vec<&'static str>,
}

pub fn graph(random: &mut Random) -> Vec<Library> {
    let count = 3 + random.below(6);
    let cyclic = random.percent(50);
    (0..count).map(|number| library(random, number, count, cyclic)).collect()
}

fn library(random: &mut Random, number: usize, count: usize, cyclic: bool) -> Library {
    let chance = |other: usize| if other > number { 35 } else { 12 * usize::from(cyclic) };
    let mut needs: Vec<_> =
        (0..count).filter(|&n| n != number && random.percent(chance(n))).collect();
    for end in (1..needs.len()).rev() {
        needs.swap(end, random.below(end + 1));
    }

    let versioned = random.percent(40);
    let mut versions = [String::new(), String::new()];
    let mut source = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\n\
                      typedef const char *symbol(void);\n\
                      static void show(const char *name, symbol *volatile s) {\n\
                      printf(\" %s=%s\", name, s ? s() : \"-\"); }\n"
        .to_owned();
    let mut report = String::new();
    for symbol in (0..SYMBOLS).map(|index| format!("s{index}")) {
        let body = |tag: &str| format!("(void) {{ return \"lib{number}{tag}\"; }}\n");
        if random.percent(30) {
            let attribute = ["", "", "", "weak", "visibility(\"protected\")"][random.below(5)];
            source += &format!("__attribute__(({attribute})) const char *{symbol}{}", body(""));
            let version = random.below(3);
            if let Some(list) = versions.get_mut(version) {
                write!(list, "{symbol}; ").unwrap();
            }
            if versioned && version == 1 && random.percent(50) {
                source += &format!("const char *old_{symbol}{}", body("@V1"));
                source += &format!("__asm__(\".symver old_{symbol}, {symbol}@V1\");\n");
            }
        } else if random.percent(60) {
            // A strong reference that nothing defines makes the load fail.
            let attribute = if random.percent(95) { "weak" } else { "" };
            source += &format!("__attribute__(({attribute})) symbol {symbol};\n");
        } else {
            continue;
        }
        writeln!(report, "show(\"{symbol}\", {symbol});").unwrap();
    }
    for (name, call) in [("next", "dlsym(RTLD_NEXT"), ("default", "dlsym(RTLD_DEFAULT")] {
        if random.percent(30) {
            let symbol = random.below(SYMBOLS);
            writeln!(report, "show(\"{name} s{symbol}\", {call}, \"s{symbol}\"));").unwrap();
        }
    }
    if random.percent(20) {
        let (symbol, version) = (random.below(SYMBOLS), 1 + random.below(2));
        let call = format!("dlvsym(RTLD_DEFAULT, \"s{symbol}\", \"V{version}\")");
        writeln!(report, "show(\"s{symbol}@V{version}\", {call});").unwrap();
    }
    let has_unique = random.percent(12);
    if has_unique {
        // What g++ emits for a static variable of an inline function.
        source +=
            &format!("int unique = {number}; __asm__(\".type unique, @gnu_unique_object\");\n");
        report += "printf(\" unique=lib%d\", unique);\n";
    }
    source += &format!(
        "void report{number}(void) {{ printf(\"  lib{number}:\");\n{report}puts(\"\"); }}\n\
         __attribute__((constructor)) static void start(void) {{ puts(\"start {number}\"); }}\n\
         __attribute__((destructor)) static void end(void) {{ puts(\"end {number}\"); }}\n"
    );

    let [first, second] = versions;
    let script =
        format!("V1 {{ global: {first}spare1; }};\nV2 {{ global: {second}spare2; }} V1;\n");
    let options = [(10, "-Wl,-Bsymbolic"), (20, "-Wl,--hash-style=sysv"), (5, "-Wl,-z,nodelete")];
    let link_flags = options.iter().filter(|(chance, _)| random.percent(*chance)).map(|o| o.1);
    // glibc never unloads a library once its unique symbol is used, and we do. So neither may.
    let link_flags = link_flags.chain(has_unique.then_some("-Wl,-z,nodelete")).collect();
    Library { needs, source, version_script: versioned.then_some(script), link_flags }
}

/// Builds the graph in `folder`, next to its sources.
pub fn build(graph: &[Library], folder: &Path) {
    let alone = |number: usize| {
        let (library, name) = (&graph[number], format!("lib{number}.so"));
        fs::write(folder.join(format!("lib{number}.c")), &library.source).unwrap();
        let fixture = Fixture::library(&name).generated("library.c", &library.source);
        let fixture = fixture.link_arg(format!("-Wl,-soname,{name},-rpath,$ORIGIN,--no-as-needed"));
        let fixture = fixture.link_args(&library.link_flags);
        match &library.version_script {
            Some(script) => fixture.link_arg(version_script(script)),
            None => fixture,
        }
    };
    let mut built: Vec<Option<PathBuf>> = vec![None; graph.len()];
    for number in (0..graph.len()).rev() {
        // A cycle is closed by linking against a copy that has no dependencies yet.
        let needed = |&other: &usize| built[other].clone().unwrap_or_else(|| alone(other).build());
        let library = alone(number).link_args(graph[number].needs.iter().map(needed));
        let library = library.build();
        fs::copy(&library, folder.join(format!("lib{number}.so"))).unwrap();
        built[number] = Some(library);
    }
}

/// The flag for a version script, kept under a name that is the same in every run.
fn version_script(text: &str) -> String {
    let name: String = text.chars().filter(char::is_ascii_alphanumeric).collect();
    let folder = xtask::paths::output("fixtures/version-scripts");
    let (_lock, path) = (xtask::paths::lock(&folder), folder.join(name));
    if !path.exists() {
        xtask::paths::write(&path, text);
    }
    format!("-Wl,--version-script={}", path.display())
}

/// Whether `library` needs `other`, directly or not.
pub fn depends_on(graph: &[Library], library: usize, other: usize) -> bool {
    let (mut reached, mut pending) = (vec![false; graph.len()], graph[library].needs.clone());
    while let Some(next) = pending.pop() {
        if !std::mem::replace(&mut reached[next], true) {
            pending.extend(&graph[next].needs);
        }
    }
    reached[other]
}

/// Steps for the host's `follow_script`.
pub fn script(random: &mut Random, graph: &[Library]) -> Vec<String> {
    const NOW: usize = 2;
    // RTLD_GLOBAL, RTLD_DEEPBIND, RTLD_NOLOAD and RTLD_NODELETE.
    const FLAGS: [(usize, usize); 4] = [(30, 0x100), (15, 8), (10, 4), (4, 0x1000)];
    // When any library is unloaded, glibc gives each one that was never opened by name a search list
    // of only its direct dependencies, and keeps that if it is opened later. We search them all, as
    // POSIX says. Opening such a library before each close keeps glibc clear of that.
    let has_indirect = |&library: &usize| {
        let is_direct = |other| other == library || graph[library].needs.contains(&other);
        (0..graph.len()).any(|other| !is_direct(other) && depends_on(graph, library, other))
    };
    let reopen = (0..graph.len()).filter(has_indirect).map(|n| format!("reopen ./lib{n}.so"));
    let (mut open, mut opens) = (Vec::new(), 0);
    let step = |_| {
        if !open.is_empty() && random.percent(45) {
            let close = format!("close {}", open.swap_remove(random.below(open.len())));
            return reopen.clone().chain([close]).collect();
        }
        open.push(opens);
        opens += 1;
        let flags: usize =
            FLAGS.iter().filter(|(chance, _)| random.percent(*chance)).map(|f| f.1).sum();
        vec![format!("open {} ./lib{}.so", NOW | flags, random.below(graph.len()))]
    };
    (0..14).flat_map(step).collect()
}

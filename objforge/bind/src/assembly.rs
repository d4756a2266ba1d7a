//! Makes clang's assembly fit to be a `global_asm!`.
//!
//! rustc may assemble it in one file with its own code and with other bindings, so no label may be
//! defined twice. Every function and private label gets a suffix. A variable that C++ shares between
//! files, such as a `type_info`, must stay one object: it keeps its name, and is defined only once.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Variables with this in their names have done their work once clang has compiled them.
pub const UNUSED: &str = "underpin_unused";

pub struct Assembly {
    pub text: String,
    renamed: HashSet<String>,
    suffix: String,
}

impl Assembly {
    pub fn new(compiled: &str) -> Self {
        let lines = || compiled.lines().map(str::trim).filter(|line| !line.is_empty());
        let visible: HashSet<_> =
            lines().flat_map(|it| operand(it, ".weak").or(operand(it, ".globl"))).collect();
        let is_shared = |name: &&str| visible.contains(name) && !name.contains("underpin_bind");
        let shared: HashSet<_> = lines().flat_map(variable).filter(is_shared).collect();
        let defined = lines().flat_map(|line| {
            let label = line.strip_suffix(':').map(|label| label.trim_matches('"'));
            label.or_else(|| [".type", ".set", ".comm"].iter().find_map(|it| operand(line, it)))
        });
        let renamed =
            defined.filter(|name| !shared.contains(name) && !name.starts_with(char::is_numeric));

        let mut hasher = DefaultHasher::new();
        compiled.hash(&mut hasher);
        let suffix = format!(".{:016x}", hasher.finish());
        let mut this =
            Assembly { text: String::new(), renamed: renamed.map(String::from).collect(), suffix };

        // The same bindings may be included twice.
        let mark = format!(".Lunderpin_bind{}", this.suffix);
        let mut text = vec![format!(".ifndef {mark}\n.set {mark}, 1\n.pushsection .text")];
        let mut lines = lines().filter(|line| !line.starts_with(".file"));
        while let Some(line) = lines.next() {
            let Some(name) = variable(line).filter(|it| shared.contains(it) || it.contains(UNUSED))
            else {
                text.push(this.rewrite(line));
                continue;
            };
            let mut rest = lines.by_ref().take_while(|line| operand(line, ".size") != Some(name));
            let body: Vec<_> = rest.by_ref().map(|line| this.rewrite(line)).collect();
            if !name.contains(UNUSED) {
                let size = format!(".size \"{name}\", . - \"{name}\"");
                text.push(format!(
                    ".ifndef \"{name}\"\n{line}\n{}\n{size}\n.endif",
                    body.join("\n")
                ));
            }
        }
        text.push(".popsection\n.endif".into());
        this.text = text.join("\n").replace('\t', " ");
        this
    }

    /// What a symbol of the compiled code is now called. Any other stays as it is.
    pub fn symbol(&self, name: &str) -> String {
        let suffix = if self.renamed.contains(name) { &*self.suffix } else { "" };
        format!("{name}{suffix}")
    }

    fn rewrite(&self, line: &str) -> String {
        let (first, operands) = match line.split_once(char::is_whitespace) {
            Some((".ascii" | ".asciz", _)) => return line.into(),
            // Two crates may have the same bindings.
            Some((".globl", operands)) => (".weak ".into(), operands),
            Some((first, operands)) => (format!("{first} "), operands),
            None if line.ends_with(':') => (String::new(), line),
            None => return line.into(),
        };
        let is_between = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"_.$".contains(c);
        let words = operands.split_inclusive(is_between).map(|piece| {
            let word = piece.strip_suffix(is_between).unwrap_or(piece);
            self.symbol(word) + &piece[word.len()..]
        });
        first + &String::from_iter(words)
    }
}

/// The first operand, if `line` is this `directive`.
fn operand<'a>(line: &'a str, directive: &str) -> Option<&'a str> {
    let operands = line.strip_prefix(directive)?.strip_prefix(char::is_whitespace)?;
    operands.split(',').next().map(|name| name.trim().trim_matches('"'))
}

/// The variable whose definition starts at `line`. It ends with its `.size`.
fn variable(line: &str) -> Option<&str> {
    operand(line, ".type").filter(|_| line.ends_with("object"))
}

//! Makes Rust identifiers of C++ names, and keeps them apart.

use std::collections::HashSet;

const KEYWORDS: &str = "_ Self abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield";

const OPERATORS: [(&str, &str); 24] = [
    ("()", "call"),
    ("[]", "index"),
    ("->", "arrow"),
    ("<<", "shl"),
    (">>", "shr"),
    ("==", "eq"),
    ("!=", "ne"),
    ("<=", "le"),
    (">=", "ge"),
    ("++", "increment"),
    ("--", "decrement"),
    ("<", "lt"),
    (">", "gt"),
    ("+", "add"),
    ("-", "sub"),
    ("*", "mul"),
    ("/", "div"),
    ("%", "rem"),
    ("!", "not"),
    ("&", "and"),
    ("|", "or"),
    ("^", "xor"),
    ("~", "complement"),
    ("=", "assign"),
];

/// The names that are in use in one Rust scope.
#[derive(Clone, Default)]
pub struct Scope(HashSet<String>);

impl Scope {
    pub fn reserving(names: &str) -> Self {
        Scope(names.split(' ').map(String::from).collect())
    }

    pub fn with(mut self, name: &str) -> Self {
        self.0.insert(name.into());
        self
    }

    /// The first of the `choices` that is free, or else the last with a number.
    pub fn take(&mut self, choices: &[&str]) -> String {
        let choices: Vec<_> = choices.iter().map(|choice| identifier(choice)).collect();
        let last = choices.last().expect("there is a choice").clone();
        let numbered = (2..).map(|number| format!("{}_{number}", last.trim_end_matches('_')));
        let mut names = choices.into_iter().chain(numbered);
        names.find(|name| self.0.insert(name.clone())).expect("the numbers do not end")
    }
}

/// `Box<unsigned int>` gives `Box_unsigned_int`, and `type` gives `type_`.
fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    let name = Vec::from_iter(words).join("_");
    match name.chars().next() {
        None => "unnamed".into(),
        Some(first) if first.is_numeric() => format!("_{name}"),
        Some(_) if KEYWORDS.split(' ').any(|keyword| keyword == name) => name + "_",
        Some(_) => name,
    }
}

/// A function's name, with words for an operator's signs: `operator+=` gives `operator add assign`.
pub fn in_words(function: &str) -> String {
    if !function.starts_with("operator") || function.starts_with("operator ") {
        return function.into();
    }
    let replace =
        |name: String, (sign, word): (&str, &str)| name.replace(sign, &format!(" {word} "));
    OPERATORS.into_iter().fold(function.into(), replace)
}

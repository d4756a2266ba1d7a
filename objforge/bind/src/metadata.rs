//! Reads what clang has said in LLVM's intermediate language: the debug metadata, which describes
//! every type as the compiler understood it, and the values of some constants.
//!
//! ```text
//! !7 = !DIDerivedType(tag: DW_TAG_member, name: "id", baseType: !3, size: 32, offset: 64)
//! !8 = !{!7, null}
//! @answer = dso_local global i64 5, align 8
//! ```

use std::collections::HashMap;

#[derive(Default)]
pub struct Module {
    nodes: HashMap<u32, Record>,
    /// The node of each global variable.
    variables: HashMap<String, u32>,
    numbers: HashMap<String, u64>,
    functions: Vec<String>,
    pub triple: String,
}

struct Record {
    /// Such as `DISubprogram`. A list has none, and its fields have no names.
    kind: String,
    fields: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct Node<'m> {
    pub id: u32,
    module: &'m Module,
    record: &'m Record,
}

impl Module {
    pub fn parse(ir: &str) -> Self {
        let mut module = Module::default();
        for line in ir.lines() {
            module.read(line);
        }
        module
    }

    fn read(&mut self, line: &str) -> Option<()> {
        if line.starts_with("define ") {
            let name = line.split_once('@')?.1.split_once('(')?.0;
            self.functions.push(unquote(name));
            return Some(());
        }
        let (name, value) = line.split_once(" = ")?;
        if name == "target triple" {
            self.triple = unquote(value);
        } else if let Some(name) = name.strip_prefix('@') {
            let number = value.split_once("global i64 ")?.1.split(',').next()?.parse().ok()?;
            self.numbers.insert(name.into(), number);
        } else {
            let id = name.strip_prefix('!')?.parse().ok()?;
            let (kind, body) = value.split_once('!')?.1.split_once(['(', '{'])?;
            let fields = split_fields(body.strip_suffix([')', '}'])?).map(|field| {
                let (key, value) = field.split_once(": ").filter(|_| !kind.is_empty()).unzip();
                (key.unwrap_or_default().into(), unquote(value.unwrap_or(field)))
            });
            self.nodes.insert(id, Record { kind: kind.into(), fields: fields.collect() });
            if kind == "DIGlobalVariable" {
                self.variables.insert(self.node(id)?.text("name")?.into(), id);
            }
        }
        Some(())
    }

    fn node(&self, id: u32) -> Option<Node<'_>> {
        Some(Node { id, module: self, record: self.nodes.get(&id)? })
    }

    pub fn variable(&self, name: &str) -> Option<Node<'_>> {
        self.node(*self.variables.get(name)?)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.numbers.get(name).copied()
    }

    /// The rest of the name of the function that starts with `prefix`.
    pub fn function_after(&self, prefix: &str) -> Option<&str> {
        self.functions.iter().find_map(|name| name.strip_prefix(prefix))
    }
}

/// Splits at the commas that are not in a string.
fn split_fields(body: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let fields = body.split(move |letter| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    });
    fields.map(str::trim).filter(|field| !field.is_empty())
}

/// A string has `\\` for a backslash, and `\XX` for any other special byte.
pub fn unquote(text: &str) -> String {
    let Some(mut rest) = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) else {
        return text.into();
    };
    let mut bytes = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let byte = escaped.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.extend(plain.bytes().chain([byte.unwrap_or(b'\\')]));
        rest = escaped.get(1 + usize::from(byte.is_some())..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

impl<'m> Node<'m> {
    /// Its DWARF tag without the prefix, such as `member`, or else its kind, such as `DISubprogram`.
    pub fn tag(self) -> &'m str {
        self.text("tag").and_then(|tag| tag.strip_prefix("DW_TAG_")).unwrap_or(&self.record.kind)
    }

    pub fn text(self, field: &str) -> Option<&'m str> {
        self.record.fields.iter().find(|(name, _)| name == field).map(|(_, value)| &**value)
    }

    /// The type of `typedef struct { ... } Name` has that name only at the end of its mangling.
    pub fn name(self) -> Option<&'m str> {
        self.text("name").or_else(|| {
            let mangled = self.text("identifier")?.strip_prefix("_ZTS")?;
            let nested = mangled.strip_prefix('N').and_then(|rest| rest.strip_suffix('E'));
            // A type with no name at all ends in `Ut_`, `Ut0_` and so on.
            let is_named = |it: &&str| {
                !it.strip_suffix('_')
                    .is_some_and(|it| it.trim_end_matches(char::is_numeric).ends_with("Ut"))
            };
            let mangled = Some(nested.unwrap_or(mangled)).filter(is_named)?;
            let mut splits = (1..mangled.len()).flat_map(|at| mangled.split_at_checked(at));
            let has_length = |(before, name): &(&str, &str)| {
                before.ends_with(&name.len().to_string()) && !name.starts_with(char::is_numeric)
            };
            splits.find(has_length).map(|(_, name)| name)
        })
    }

    pub fn number(self, field: &str) -> Option<u64> {
        self.text(field)?.parse().ok()
    }

    /// A size or an offset. The metadata has them in bits, and leaves out zero.
    pub fn bytes(self, field: &str) -> u64 {
        self.number(field).unwrap_or(0) / 8
    }

    pub fn has_flag(self, flag: &str) -> bool {
        let lists = ["flags", "spFlags"].into_iter().filter_map(|field| self.text(field));
        lists.flat_map(|list| list.split(" | ")).any(|it| it == flag)
    }

    pub fn child(self, field: &str) -> Option<Self> {
        self.follow(self.text(field)?)
    }

    /// The items of a list. `None` stands for `null`.
    pub fn list(self, field: &str) -> impl Iterator<Item = Option<Self>> + use<'m> {
        let items = self.child(field).into_iter().flat_map(|list| &list.record.fields);
        items.map(move |(_, item)| self.follow(item))
    }

    /// The members of a class or an enum that have this tag.
    pub fn elements(self, tag: &'static str) -> impl Iterator<Item = Self> {
        self.list("elements").flatten().filter(move |element| element.tag() == tag)
    }

    fn follow(self, reference: &str) -> Option<Self> {
        self.module.node(reference.strip_prefix('!')?.parse().ok()?)
    }
}

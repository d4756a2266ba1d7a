//! Adds what only clang's syntax tree records: the names of parameters, and `final`.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Error;
use crate::clang::Clang;
use crate::plan::{self, Class, Plan, Role};
use crate::probe::Probe;
use crate::types::cxx;

#[derive(Deserialize)]
#[serde(bound = "Inner: Deserialize<'de>")]
struct Node<Inner> {
    #[serde(default)]
    kind: String,
    name: Option<String>,
    #[serde(rename = "mangledName")]
    symbol: Option<String>,
    #[serde(default = "Vec::new")]
    inner: Vec<Inner>,
}

/// Deep enough for the parameters of a class that is nested in templates. The bodies of functions go
/// deeper than a parser's stack should.
type Tree = Four<Four<Node<IgnoredAny>>>;
type Four<Inner> = Node<Node<Node<Node<Inner>>>>;

struct Declaration {
    parameters: Vec<String>,
    is_final: bool,
}

type Found = HashMap<String, Declaration>;

trait Visit {
    /// The kind and the name of the node.
    fn label(&self) -> (&str, &str) {
        ("", "")
    }

    fn visit(&self, _: &mut Found) {}
}

impl Visit for IgnoredAny {}

impl<Inner: Visit> Visit for Node<Inner> {
    fn label(&self) -> (&str, &str) {
        (&self.kind, self.name.as_deref().unwrap_or_default())
    }

    fn visit(&self, found: &mut Found) {
        let Some(symbol) = &self.symbol else {
            return self.inner.iter().for_each(|inner| inner.visit(found));
        };
        let named = |kind| self.inner.iter().map(Visit::label).filter(move |it| it.0 == kind);
        let parameters = named("ParmVarDecl").map(|(_, name)| name.into()).collect();
        let is_final = named("FinalAttr").next().is_some();
        // The first is the one in the class. A later one is a definition outside it.
        found.entry(symbol.clone()).or_insert(Declaration { parameters, is_final });
    }
}

pub fn complete(plan: &mut Plan, clang: &Clang, probe: &Probe) -> Result<(), Error> {
    let (mut found, source) = (Found::new(), probe.source());
    for filter in BTreeSet::from_iter(plan.classes.iter().map(filter)) {
        let filter = format!("-ast-dump-filter={filter}");
        let options = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", &filter];
        let json = clang.compile(&options, &source)?;
        for tree in serde_json::Deserializer::from_str(&json).into_iter::<Tree>() {
            let unreadable =
                |error| Error::new(clang.header(), format!("clang's syntax tree: {error}"));
            tree.map_err(unreadable)?.visit(&mut found);
        }
    }
    for class in &mut plan.classes {
        for function in class.functions.iter_mut().filter(|function| !function.is_skipped) {
            let declaration = match function.role {
                Role::Constructor(_) => {
                    constructor(&found, &class.mangled, function.parameters.len())
                }
                _ => found.get(&function.symbol),
            };
            let names = declaration.iter().flat_map(|it| &it.parameters);
            for (parameter, name) in function.parameters.iter_mut().zip(names) {
                parameter.name = name.clone();
            }
            let reason = match (&function.role, declaration.map(|it| it.is_final)) {
                (_, Some(true)) => "it is final, so C++ would not call what overrides it",
                (Role::Virtual | Role::Override(_), None) => "clang does not show if it is final",
                _ => continue,
            };
            let (class, name) = (&class.shown, &function.cxx_name);
            plan.refusals.push(format!("{class}::{name}: {reason}. {}", plan::skipping(name)));
        }
    }
    Ok(())
}

/// The metadata has no symbol for a constructor. This finds one that alone has so many parameters.
fn constructor<'f>(found: &'f Found, class: &str, parameters: usize) -> Option<&'f Declaration> {
    let scope = class.strip_prefix('N').and_then(|it| it.strip_suffix('E')).unwrap_or(class);
    let prefix = format!("_ZN{scope}C1E");
    let is_copy =
        |list: &str| list.starts_with(['R', 'O']) && list.ends_with('_') && parameters == 1;
    let mut fitting = found.iter().filter(|(symbol, declaration)| {
        symbol.strip_prefix(&prefix).is_some_and(|list| !is_copy(list))
            && declaration.parameters.len() == parameters
    });
    fitting.next().filter(|_| fitting.next().is_none()).map(|(_, declaration)| declaration)
}

/// clang prints each declaration whose qualified name contains this. An instance of a template is
/// printed within the template, and whether inline namespaces are in the name varies.
fn filter(class: &Class) -> &str {
    let outermost = cxx::stem(&class.shown);
    &outermost[outermost.rfind("::").unwrap_or(0)..]
}

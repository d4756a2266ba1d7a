//! A C++ type as clang's debug metadata describes it, and how to write it in C++ again.

use crate::metadata::Node;

/// A type with its typedefs and qualifiers taken off.
#[derive(Clone, Copy)]
pub struct Type<'m> {
    /// `None` is `void`.
    pub node: Option<Node<'m>>,
    pub is_const: bool,
    is_volatile: bool,
    /// The typedef that was written.
    written: Option<Node<'m>>,
    /// Whether it was a `size_t`, or one of its signed kin.
    pub is_size: bool,
}

/// The parts of a function's type.
pub struct Signature<'m> {
    pub result: Type<'m>,
    pub parameters: Vec<Type<'m>>,
    pub is_variadic: bool,
    /// Such as ` const &`, for a member function.
    pub qualifiers: String,
}

impl<'m> Type<'m> {
    pub fn new(node: Option<Node<'m>>) -> Self {
        let (is_const, is_volatile, is_size) = (false, false, false);
        let mut this = Type { node, is_const, is_volatile, written: None, is_size };
        while let Some(node) = this.node {
            match node.tag() {
                "const_type" => this.is_const = true,
                "volatile_type" => this.is_volatile = true,
                "restrict_type" => {}
                "typedef" | "template_alias" => {
                    this.is_size |= matches!(node.name(), Some("size_t" | "ssize_t" | "ptrdiff_t"));
                    this.written = this.written.or(Some(node));
                }
                _ => break,
            }
            this.node = node.child("baseType");
        }
        this
    }

    /// The type in a field of `node`.
    pub fn of(node: Node<'m>, field: &str) -> Self {
        Type::new(node.child(field))
    }

    /// What a pointer, a reference or an array is of.
    pub fn target(self) -> Self {
        Type::new(self.node.and_then(|node| node.child("baseType")))
    }

    pub fn tag(self) -> &'m str {
        self.node.map_or("void", Node::tag)
    }

    /// The node of a class, a struct or a union.
    pub fn record(self) -> Option<Node<'m>> {
        self.node.filter(|it| matches!(it.tag(), "class_type" | "structure_type" | "union_type"))
    }

    /// `*`, `&` or `&&`, if it is a pointer or a reference.
    pub fn sign(self) -> Option<&'static str> {
        match self.tag() {
            "pointer_type" => Some("*"),
            "reference_type" => Some("&"),
            "rvalue_reference_type" => Some("&&"),
            _ => None,
        }
    }

    /// The length of each dimension of an array, unless one has none.
    pub fn lengths(self) -> Option<Vec<u64>> {
        let array = self.node.filter(|array| !array.has_flag("DIFlagVector"))?;
        array.elements("DISubrange").map(|range| range.number("count")).collect()
    }

    /// Its parts, if it is a function's type with the ordinary calling convention.
    pub fn signature(self) -> Option<Signature<'m>> {
        let node =
            self.node.filter(|it| it.tag() == "DISubroutineType" && it.text("cc").is_none())?;
        let mut types: Vec<_> = node.list("types").collect();
        let result = Type::new(types.drain(..types.len().min(1)).next().flatten());
        let is_variadic = types.pop_if(|last| last.is_none()).is_some();
        let mut qualifiers = String::new();
        if let Some(Some(this)) = types.first().filter(|it| it.is_some_and(is_this)) {
            qualifiers = Type::of(*this, "baseType").qualifiers().into();
            types.remove(0);
        }
        for (flag, sign) in [("DIFlagLValueReference", " &"), ("DIFlagRValueReference", " &&")] {
            qualifiers += if node.has_flag(flag) { sign } else { "" };
        }
        let parameters = types.into_iter().map(|it| Type::new(it).unqualified()).collect();
        Some(Signature { result, parameters, is_variadic, qualifiers })
    }

    pub fn unqualified(self) -> Self {
        Type { is_const: false, is_volatile: false, ..self }
    }

    fn qualifiers(self) -> &'static str {
        ["", " const", " volatile", " const volatile"]
            [usize::from(self.is_const) + 2 * usize::from(self.is_volatile)]
    }

    /// The type as C++ that means it anywhere. `None` if it has no such name.
    pub fn spelt(self) -> Option<String> {
        self.write(Type::spelt_name)
    }

    /// Text that only the same type has, whichever typedefs lead to it.
    pub fn identity(self) -> Option<String> {
        self.write(|class| class.node.map(|node| node.id.to_string()))
    }

    /// `name` gives the text for each class and enum in it.
    fn write(self, name: fn(Self) -> Option<String>) -> Option<String> {
        let Some(node) = self.node else { return Some(format!("void{}", self.qualifiers())) };
        let bare = match (node.tag(), self.sign()) {
            (_, Some(sign)) => format!("{}{sign}", self.target().write(name)?),
            ("DIBasicType" | "unspecified_type", _) => node.name()?.into(),
            ("array_type", _) if node.has_flag("DIFlagVector") => {
                let (element, size) = (self.target().write(name)?, node.bytes("size"));
                format!("{element} __attribute__((vector_size({size})))")
            }
            // One form, whether or not a typedef stands between the qualifiers or the dimensions.
            ("array_type", _) => {
                let mut element = self.target();
                element.is_const |= self.is_const;
                element.is_volatile |= self.is_volatile;
                let ranges = Vec::from_iter(node.elements("DISubrange"));
                return Some(ranges.iter().rfold(element.write(name)?, |element, range| {
                    let length = range.number("count").map_or(String::new(), |it| it.to_string());
                    format!("underpin_bind::Is<{element}[{length}]>")
                }));
            }
            ("ptr_to_member_type", _) => {
                let class = Type::of(node, "extraData").write(name)?;
                format!("{} {class}::*", self.target().write(name)?)
            }
            ("DISubroutineType", _) => {
                let it = self.signature()?;
                let list = it.list(|parameter| parameter.write(name))?;
                format!("{}({list}){}", it.result.write(name)?, it.qualifiers)
            }
            _ => name(self)?,
        };
        Some(format!("underpin_bind::Is<{bare}{}>", self.qualifiers()))
    }

    fn spelt_name(self) -> Option<String> {
        let node = self.node?;
        Some(match (node.name(), node.tag()) {
            (Some("__va_list_tag"), _) => "underpin_bind::VaListElement".into(),
            (Some("__va_list"), _) => "__builtin_va_list".into(),
            _ if node.text("name").is_none() => format!("::{}", path(node, true)?),
            // The keyword finds a type that a function of the same name hides, as `stat` does.
            (_, "enumeration_type") => format!("enum ::{}", path(node, true)?),
            (_, "union_type") => format!("union ::{}", path(node, true)?),
            _ => format!("struct ::{}", path(node, true)?),
        })
    }

    /// The type for people, much as the header has it.
    pub fn shown(self) -> String {
        let qualifiers = self.qualifiers();
        let bare = match (self.written.or(self.node), self.sign(), self.signature()) {
            (None, ..) => "void".into(),
            (Some(node), ..) if is_in_template(node) => node.name().unwrap_or_default().into(),
            (Some(node), ..) if node.name().is_some() => path(node, false).unwrap_or_default(),
            (_, Some(sign), _) if self.target().tag() == "DISubroutineType" => {
                self.target().shown().replacen('(', &format!(" ({sign})("), 1)
            }
            (_, Some(sign), _) => return format!("{} {sign}{qualifiers}", self.target().shown()),
            (_, _, Some(it)) => {
                let list = it.list(|parameter| Some(parameter.shown())).unwrap_or_default();
                format!("{}({list})", it.result.shown())
            }
            _ if self.tag() == "array_type" => format!("{}[]", self.target().shown()),
            _ if self.tag() == "ptr_to_member_type" => "a pointer to a member".into(),
            _ => "an unnamed type".into(),
        };
        format!("{qualifiers} {bare}").trim_start().into()
    }

    /// The name of what it is or points to, without any scope or template arguments.
    pub fn word(self) -> &'m str {
        match (self.written.or(self.node), self.tag()) {
            (Some(node), _) if node.name().is_some() => stem(node.name().unwrap_or_default()),
            (_, "void") => "void",
            (_, "DISubroutineType") => "fn",
            _ => self.target().word(),
        }
    }
}

impl<'m> Signature<'m> {
    /// The parameters, each as `write` gives it, with commas between.
    pub fn list(&self, write: impl Fn(Type<'m>) -> Option<String>) -> Option<String> {
        let rest = self.is_variadic.then(|| Some("...".into()));
        let all = self.parameters.iter().copied().map(write).chain(rest);
        Some(all.collect::<Option<Vec<_>>>()?.join(", "))
    }
}

fn is_this(parameter: Node) -> bool {
    parameter.has_flag("DIFlagObjectPointer")
}

/// A name up to any template arguments.
pub fn stem(name: &str) -> &str {
    name.split('<').next().unwrap_or(name)
}

fn is_in_template(node: Node) -> bool {
    let scope = node.child("scope").and_then(Node::name);
    node.name().is_some() && scope.is_some_and(|scope| scope.contains('<'))
}

/// How clang starts a template's argument that has no name. The path of a file may follow.
const NAMELESS: [&str; 3] = ["(unnamed ", "(anonymous ", "(lambda at "];

/// A name with its scopes. An `exact` one has the inline namespaces too, and no part without a name.
pub fn path(node: Node, exact: bool) -> Option<String> {
    let mut parts = vec![node.name()?];
    for scope in std::iter::successors(node.child("scope"), |scope| scope.child("scope")) {
        match (scope.tag(), scope.name()) {
            ("DIFile" | "DICompileUnit", _) => break,
            ("DISubprogram", _) | (_, None) if exact => return None,
            (_, name) if exact || scope.text("exportSymbols").is_none() => parts.extend(name),
            _ => {}
        }
    }
    parts.reverse();
    Some(parts.join("::")).filter(|path| !exact || !NAMELESS.iter().any(|it| path.contains(it)))
}

/// The data members that are part of each object.
pub fn fields(record: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let is_field =
        |it: &Node| !it.has_flag("DIFlagStaticMember") && !it.has_flag("DIFlagArtificial");
    record.elements("member").filter(is_field)
}

/// Each direct base: the node that says how it is inherited, and its class.
pub fn bases(record: Node<'_>) -> impl Iterator<Item = (Node<'_>, Type<'_>)> {
    record.elements("inheritance").map(|base| (base, Type::of(base, "baseType")))
}

/// Whether a class or any base has a data member.
pub fn has_data(record: Node) -> bool {
    fields(record).next().is_some() || bases(record).flat_map(|it| it.1.record()).any(has_data)
}

/// Whether a class has a vtable pointer.
pub fn is_dynamic(record: Node) -> bool {
    record.text("vtableHolder").is_some()
}

/// Whether a derived class cannot use this member of `record`.
pub fn is_private(member: Node, record: Node) -> bool {
    let is_open = member.has_flag("DIFlagPublic") || member.has_flag("DIFlagProtected");
    member.has_flag("DIFlagPrivate") || (!is_open && record.tag() == "class_type")
}

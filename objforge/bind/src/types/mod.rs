//! Chooses the Rust type that is passed as a C++ type is. A refusal is the reason why there is none.

pub mod cxx;
mod definitions;

use std::collections::HashMap;

use self::cxx::Type;
pub use self::definitions::{Definition, Resource};
use crate::metadata::Node;
use crate::names::Scope;
use crate::probe::Probe;

pub type Refusable<T> = Result<T, String>;

/// What the generated code itself names, and what it would hide of Rust's prelude where it is included.
const RESERVED: &str = "cxx ffi MaybeUninit PhantomData PhantomPinned \
    AsMut AsRef Box Clone Copy Default Drop Eq Err Extend Fn From Future Into Iterator None Ok Option \
    Ord Result Send Sized Some String Sync Unpin Vec core std \
    bool char f32 f64 i8 i16 i32 i64 isize str u8 u16 u32 u64 usize";

/// The mangled name of each `std::string` and `std::string_view` that objforge has a type for.
const STRINGS: [(&str, &str); 2] = [
    ("_ZTSNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "Libstdcxx"),
    ("_ZTSNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEE", "Libcxx"),
];
const VIEWS: [(&str, &str); 2] = [
    ("_ZTSSt17basic_string_viewIcSt11char_traitsIcEE", "Libstdcxx"),
    ("_ZTSNSt3__117basic_string_viewIcNS_11char_traitsIcEEEE", "Libcxx"),
];

/// The most parameters for which objforge can pass a function pointer.
const FUNCTION_PARAMETERS: usize = 12;

/// A Rust type, and its layout.
#[derive(Clone, Default)]
pub struct Rust {
    pub text: String,
    pub size: u64,
    pub align: u64,
}

impl Rust {
    fn scalar(text: impl Into<String>, size: u64) -> Self {
        Rust { text: text.into(), size, align: size }
    }
}

/// How a function gives its result.
#[derive(Default)]
pub enum Output {
    #[default]
    Nothing,
    Value(String),
    /// Through a hidden pointer.
    Out(String),
}

pub struct Types<'p> {
    probe: &'p Probe,
    pub scope: Scope,
    /// The trait of each class that is being bound, by its node.
    pub traits: HashMap<u32, String>,
    pub definitions: Vec<Definition>,
    /// The index of each node's definition.
    defined: HashMap<u32, usize>,
}

impl<'p> Types<'p> {
    pub fn new(probe: &'p Probe) -> Self {
        let (traits, defined) = Default::default();
        Types { probe, scope: Scope::reserving(RESERVED), traits, definitions: Vec::new(), defined }
    }

    pub fn parameter(&mut self, ty: Type) -> Refusable<Rust> {
        let class = ty.target().node.and_then(|class| self.traits.get(&class.id));
        let text = match (ty.sign(), class) {
            (Some("*"), Some(class)) => format!("Option<cxx::Ref<'_, dyn {class}>>"),
            (Some(_), Some(class)) => format!("cxx::Ref<'_, dyn {class}>"),
            // The caller makes a copy, passes its address, and destroys it afterwards.
            _ if self.is_passed_by_address(ty)? => format!("*mut {}", self.resource(ty)?),
            _ => return self.passed(ty),
        };
        Ok(Rust::scalar(text, 8))
    }

    pub fn result(&mut self, ty: Type) -> Refusable<Output> {
        Ok(match ty.node {
            None => Output::Nothing,
            Some(_) if self.is_passed_by_address(ty)? => Output::Out(self.resource(ty)?),
            Some(_) => Output::Value(self.passed(ty)?.text),
        })
    }

    /// What a pointer to a data member or in a signature points to.
    pub fn pointee(&mut self, ty: Type) -> String {
        self.pointee_in(ty, true)
    }

    fn passed(&mut self, ty: Type) -> Refusable<Rust> {
        match library(&VIEWS, ty) {
            Some(library) => Ok(Rust {
                text: format!("cxx::StringView<'_, cxx::{library}>"),
                size: 16,
                align: 8,
            }),
            None => self.value(ty, true),
        }
    }

    fn is_passed_by_address(&self, ty: Type) -> Refusable<bool> {
        let Some(record) = ty.record() else { return Ok(false) };
        if record.has_flag("DIFlagFwdDecl") {
            // It may be a template that nothing has needed yet.
            self.probe.describe(&spelt(ty)?);
            return Err(format!("{} is only declared, not defined", ty.shown()));
        }
        Ok(record.has_flag("DIFlagTypePassByReference"))
    }

    /// A type whose bytes Rust can copy. If `is_direct`, a signature names it, and what it points to
    /// is defined in full. Beyond that, a pointer's target only gets a name.
    fn value(&mut self, ty: Type, is_direct: bool) -> Refusable<Rust> {
        let unsupported = || format!("Rust cannot pass {}", ty.unqualified().shown());
        let node = ty.node.ok_or_else(unsupported)?;
        if let Some(library) = library(&VIEWS, ty) {
            // Nothing here can name its lifetime, so reading it must take an `unsafe`.
            let view = format!("cxx::StringView<'static, cxx::{library}>");
            let text = if is_direct { view } else { format!("MaybeUninit<{view}>") };
            return Ok(Rust { text, size: 16, align: 8 });
        }
        match node.tag() {
            _ if ty.sign().is_some() => Ok(Rust::scalar(self.pointer(ty.target(), is_direct), 8)),
            _ if ty.record().is_some() => self.plain(ty),
            "DIBasicType" => builtin(node, ty.is_size).ok_or_else(unsupported),
            "unspecified_type" => Ok(Rust::scalar("*mut ffi::c_void", 8)),
            "enumeration_type" => self.enumeration(ty),
            "array_type" => {
                let lengths = ty.lengths().ok_or_else(unsupported)?;
                let element = self.value(ty.target(), is_direct)?;
                Ok(lengths.iter().rev().fold(element, |Rust { text, size, align }, length| Rust {
                    text: format!("[{text}; {length}]"),
                    size: size * length,
                    align,
                }))
            }
            _ => Err(unsupported()),
        }
    }

    fn pointer(&mut self, target: Type, is_direct: bool) -> String {
        if target.tag() == "DISubroutineType" {
            return self.function(target).unwrap_or("*const ffi::c_void".into());
        }
        let access = if target.is_const { "const" } else { "mut" };
        format!("*{access} {}", self.pointee_in(target, is_direct))
    }

    fn pointee_in(&mut self, ty: Type, is_direct: bool) -> String {
        let void = || "ffi::c_void".into();
        let Some(record) = ty.record().filter(|_| library(&VIEWS, ty).is_none()) else {
            return self.value(ty, is_direct).map_or_else(|_| void(), |rust| rust.text);
        };
        if self.traits.contains_key(&record.id) {
            return void();
        }
        if let Some(string) = self.string(ty) {
            return string;
        }
        let is_standard = cxx::path(record, false).is_some_and(|path| path.starts_with("std::"));
        if is_direct && !is_standard {
            // If its fields cannot be given, it stays opaque.
            let _ = self.plain(ty);
        }
        self.declare(ty).name.clone()
    }

    fn function(&mut self, ty: Type) -> Option<String> {
        let signature = ty.signature().filter(|it| !it.is_variadic)?;
        if signature.parameters.len() > FUNCTION_PARAMETERS {
            return None;
        }
        let mut text = |ty| self.value(ty, false).ok().map(|rust| rust.text);
        let parameters: Option<Vec<_>> = signature.parameters.into_iter().map(&mut text).collect();
        let result = match signature.result.node {
            Some(_) => format!(" -> {}", text(signature.result)?),
            None => String::new(),
        };
        Some(format!("Option<unsafe extern \"C-unwind\" fn({}){result}>", parameters?.join(", ")))
    }

    fn string(&self, ty: Type) -> Option<String> {
        let library = library(&STRINGS, ty)?;
        let is_usual = self.probe.number("underpin_bind::has_usual_strings") != Some(0);
        is_usual.then(|| format!("cxx::StdString<cxx::{library}>"))
    }
}

fn spelt(ty: Type) -> Refusable<String> {
    ty.unqualified().spelt().ok_or_else(|| format!("{} has no name outside its file", ty.shown()))
}

fn library(known: &[(&str, &'static str)], ty: Type) -> Option<&'static str> {
    let identifier = ty.record()?.text("identifier")?;
    known.iter().find(|(mangled, _)| *mangled == identifier).map(|(_, library)| *library)
}

fn builtin(node: Node, is_size: bool) -> Option<Rust> {
    let size = node.bytes("size");
    let text = match (node.name()?, node.text("encoding")?.strip_prefix("DW_ATE_")?) {
        ("bool", _) => "bool".into(),
        ("char", _) => "ffi::c_char".into(),
        ("float" | "double", _) => format!("f{}", 8 * size),
        (name, _) if size > 8 || name.contains("_BitInt") => return None,
        (_, "signed") if is_size && size == 8 => "isize".into(),
        (_, "unsigned") if is_size && size == 8 => "usize".into(),
        (_, "signed" | "signed_char") => format!("i{}", 8 * size),
        (_, "unsigned" | "unsigned_char" | "UTF") => format!("u{}", 8 * size),
        _ => return None,
    };
    Some(Rust::scalar(text, size))
}

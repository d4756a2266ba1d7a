//! One row of a function's unwind rules, as data and in words.

use std::fmt;

use serde::Serialize;
use underpin_elf::Machine;
use underpin_unwind::cfi::{self, CfaRule, Fde, Register, Row};

/// How to get from a frame to its caller's, while the program counter is in `from..to`.
#[derive(Clone, Serialize)]
pub struct Rules {
    pub from: u64,
    pub to: u64,
    cfa: Cfa,
    registers: Vec<Saved>,
    return_address_signed: bool,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Cfa {
    RegisterOffset { register: String, offset: i64 },
    Expression { expression: Vec<u8> },
}

#[derive(Clone, Serialize)]
struct Saved {
    register: String,
    #[serde(flatten)]
    rule: Rule,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Rule {
    Undefined,
    SameValue,
    AtOffset { offset: i64 },
    IsOffset { offset: i64 },
    InRegister { other: String },
    AtExpression { expression: Vec<u8> },
    IsExpression { expression: Vec<u8> },
    Other,
}

const RETURN_ADDRESS: &str = "return address";

impl Rules {
    pub fn new(row: &Row<'_>, fde: &Fde<'_>, machine: Machine) -> Self {
        let name = |register: Register| {
            register.name(machine).map_or_else(|| format!("r{}", register.0), str::to_lowercase)
        };
        let is_return_address = |register| register == fde.return_address_register();
        let mut rules: Vec<_> = row.rules().collect();
        rules.sort_by_key(|&(register, _)| (!is_return_address(register), register));
        let saved = |(register, rule)| Saved {
            register: if is_return_address(register) {
                RETURN_ADDRESS.into()
            } else {
                name(register)
            },
            rule: match rule {
                cfi::Rule::Undefined => Rule::Undefined,
                cfi::Rule::SameValue => Rule::SameValue,
                cfi::Rule::AtOffset(offset) => Rule::AtOffset { offset },
                cfi::Rule::IsOffset(offset) => Rule::IsOffset { offset },
                cfi::Rule::InRegister(other) => Rule::InRegister { other: name(other) },
                cfi::Rule::AtExpression(bytes) => Rule::AtExpression { expression: bytes.into() },
                cfi::Rule::IsExpression(bytes) => Rule::IsExpression { expression: bytes.into() },
                _ => Rule::Other,
            },
        };
        Self {
            from: row.range().start,
            to: row.range().end,
            cfa: match row.cfa() {
                CfaRule::RegisterOffset(base, offset) => {
                    Cfa::RegisterOffset { register: name(base), offset }
                }
                CfaRule::Expression(bytes) => Cfa::Expression { expression: bytes.into() },
                _ => Cfa::Expression { expression: Vec::new() },
            },
            registers: rules.into_iter().map(saved).collect(),
            return_address_signed: row.signing_key().is_some(),
        }
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let computed = |bytes: &[u8]| {
            let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("DWARF expression [{}]", bytes.join(" "))
        };
        match &self.cfa {
            Cfa::RegisterOffset { register, offset } => write!(f, "CFA is {register}{offset:+}")?,
            Cfa::Expression { expression } => write!(f, "CFA is {}", computed(expression))?,
        }
        for Saved { register, rule } in &self.registers {
            write!(f, "; {register} ")?;
            match rule {
                Rule::Undefined if register == RETURN_ADDRESS => {
                    write!(f, "absent: the stack ends")
                }
                Rule::Undefined => write!(f, "lost"),
                Rule::SameValue => write!(f, "unchanged"),
                Rule::AtOffset { offset } => write!(f, "saved at CFA{offset:+}"),
                Rule::IsOffset { offset } => write!(f, "is CFA{offset:+}"),
                Rule::InRegister { other } => write!(f, "is in {other}"),
                Rule::AtExpression { expression } => write!(f, "saved at {}", computed(expression)),
                Rule::IsExpression { expression } => write!(f, "is {}", computed(expression)),
                Rule::Other => write!(f, "has a rule that this command cannot describe"),
            }?;
        }
        f.write_str(if self.return_address_signed { "; the return address is signed" } else { "" })
    }
}

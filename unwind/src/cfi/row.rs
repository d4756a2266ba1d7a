//! One row of the unwind table: the rules that hold over a range of addresses (DWARF 5, 6.4.1).

use core::{fmt, ops::Range};

use underpin_elf::Machine;

use super::Fde;
use super::instructions::{Head, Packed, Rules};
use crate::Region;
use crate::error::Result;

/// More than any ABI saves. It is fixed so that a row needs no allocation.
const MAX_RULES: usize = 48;

/// A register, in the machine's DWARF numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u16);

impl Register {
    /// The register's name on x86-64, aarch64, i386 or RISC-V, such as `rbx`.
    pub fn name(self, machine: Machine) -> Option<&'static str> {
        let register = gimli::Register(self.0);
        match machine {
            Machine::X86_64 => gimli::X86_64::register_name(register),
            Machine::AARCH64 => gimli::AArch64::register_name(register),
            Machine::I386 => gimli::X86::register_name(register),
            Machine::RISCV => gimli::RiscV::register_name(register),
            _ => None,
        }
    }
}

/// How to find the canonical frame address (CFA): the caller's stack pointer before its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CfaRule<'a> {
    /// This register plus this many bytes.
    RegisterOffset(Register, i64),
    /// The result of this DWARF expression.
    Expression(&'a [u8]),
}

/// How to recover the value that a register had in the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule<'a> {
    /// It is lost. For the return address, this marks the outermost frame.
    Undefined,
    /// It has not changed.
    SameValue,
    /// It is saved at the CFA plus this many bytes.
    AtOffset(i64),
    /// It is the CFA plus this many bytes.
    IsOffset(i64),
    /// It is in this other register.
    InRegister(Register),
    /// It is saved at the address that this expression gives, starting from the CFA.
    AtExpression(&'a [u8]),
    /// It is the value that this expression gives, starting from the CFA.
    IsExpression(&'a [u8]),
}

/// The aarch64 pointer-authentication key that a return address is signed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SigningKey {
    /// `paciasp`.
    A,
    /// `pacibsp`.
    B,
}

/// The rules for a range of addresses. A register with no rule has not changed.
#[derive(Clone)]
pub struct Row<'a> {
    region: Region<'a>,
    cie: u64,
    head: Head,
    key: SigningKey,
    /// The CIE's rules come first. The FDE's follow and hide them, so that `DW_CFA_restore` has
    /// only to remove one.
    registers: [u16; MAX_RULES],
    rules: [Packed; MAX_RULES],
    initial: usize,
    len: usize,
}

impl<'a> Row<'a> {
    pub(super) fn at(fde: &Fde<'a>, pc: u64) -> Result<Self> {
        let mut row = Self {
            region: fde.region,
            cie: fde.cie.address,
            head: Head::EMPTY,
            key: fde.signing_key(),
            registers: [0; MAX_RULES],
            rules: [Packed::Undefined; MAX_RULES],
            initial: 0,
            len: 0,
        };
        let mut head = Head::EMPTY;
        fde.run(pc, &mut head, &mut row)?;
        Ok(Self { head, ..row })
    }

    /// The addresses that the row applies to.
    pub fn range(&self) -> Range<u64> {
        self.head.range.clone()
    }

    /// The rule for the CFA.
    pub fn cfa(&self) -> CfaRule<'a> {
        // A row is handed out only if it has one or the other.
        match self.head.cfa_expression {
            Some((len, offset)) => CfaRule::Expression(self.expression(len, offset)),
            None => {
                let register = Register(self.head.cfa_register.unwrap_or(u16::MAX));
                CfaRule::RegisterOffset(register, self.head.cfa_offset)
            }
        }
    }

    /// The rule for one register.
    pub fn rule(&self, register: Register) -> Option<Rule<'a>> {
        Some(self.unpack(self.rules[self.position(register.0)?]))
    }

    /// Every register that has a rule, in no particular order.
    pub fn rules(&self) -> impl Iterator<Item = (Register, Rule<'a>)> {
        let hidden =
            |index| index < self.initial && self.position(self.registers[index]) != Some(index);
        (0..self.len)
            .filter(move |&index| !hidden(index))
            .map(|index| (Register(self.registers[index]), self.unpack(self.rules[index])))
    }

    /// How many bytes of arguments have been pushed for a call. A landing pad expects them gone.
    pub fn args_size(&self) -> u64 {
        self.head.args_size
    }

    /// The key that the return address is signed with, if it is signed.
    pub fn signing_key(&self) -> Option<SigningKey> {
        self.head.signed.then_some(self.key)
    }

    fn position(&self, register: u16) -> Option<usize> {
        self.registers.iter().take(self.len).rposition(|&found| found == register)
    }

    /// The bytes of an expression that the instructions were seen to contain.
    fn expression(&self, len: u16, offset: i32) -> &'a [u8] {
        self.region
            .bytes(self.cie.wrapping_add_signed(offset.into()), len.into())
            .unwrap_or_default()
    }

    pub(crate) fn unpack(&self, rule: Packed) -> Rule<'a> {
        match rule {
            Packed::Undefined => Rule::Undefined,
            Packed::SameValue => Rule::SameValue,
            Packed::AtOffset(offset) => Rule::AtOffset(offset.into()),
            Packed::IsOffset(offset) => Rule::IsOffset(offset.into()),
            Packed::InRegister(register) => Rule::InRegister(Register(register)),
            Packed::AtExpression(len, offset) => Rule::AtExpression(self.expression(len, offset)),
            Packed::IsExpression(len, offset) => Rule::IsExpression(self.expression(len, offset)),
        }
    }
}

impl Rules for Row<'_> {
    fn set(&mut self, register: u16, rule: Packed) -> Option<()> {
        let index = self.position(register).filter(|&i| i >= self.initial).unwrap_or(self.len);
        *self.rules.get_mut(index)? = rule;
        self.registers[index] = register;
        self.len = self.len.max(index + 1);
        Some(())
    }

    fn restore(&mut self, register: u16) {
        if let Some(index) = self.position(register).filter(|&index| index >= self.initial) {
            self.len -= 1;
            self.registers[index] = self.registers[self.len];
            self.rules[index] = self.rules[self.len];
        }
    }

    fn keep_as_initial(&mut self) {
        self.initial = self.len;
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x?}: CFA {:?}, ", self.range(), self.cfa())?;
        f.debug_map().entries(self.rules()).finish()
    }
}

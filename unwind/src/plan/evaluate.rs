//! The general way from a frame to its caller's: carry out a row's rules, whatever they are.

use super::{Abi, Thread, expression};
use crate::ErrorKind;
use crate::cfi::{CfaRule, MAX_RULES, Register, Row, Rule};

/// What a step finds out, besides the caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) cfa: u64,
    /// Zero if there is no caller.
    pub(crate) return_address: u64,
    pub(crate) signed: bool,
}

/// Turns a frame's `registers` into its caller's. `column` is that of the return address.
#[inline(never)]
pub(crate) fn evaluate(
    abi: &Abi,
    row: &Row<'_>,
    column: Register,
    registers: &mut [u64],
    thread: &dyn Thread,
) -> Result<Caller, ErrorKind> {
    let registers = registers.get_mut(..abi.registers.into()).ok_or(ErrorKind::BadRule)?;
    let read = |register: Register| {
        registers.get(usize::from(register.0)).copied().ok_or(ErrorKind::BadRule)
    };
    let run = |bytes, cfa| {
        expression::run(bytes, cfa, &row.bases, registers, thread).ok_or(ErrorKind::BadExpression)
    };
    let load = |address| thread.load(address, 8).ok_or(ErrorKind::BadRule);
    let cfa = match row.cfa() {
        CfaRule::RegisterOffset(register, offset) => read(register)?.wrapping_add_signed(offset),
        CfaRule::Expression(bytes) => run(bytes, None)?,
    };

    // Every rule speaks of this frame's registers, so none changes until all are worked out.
    let mut values = [0; MAX_RULES];
    let changes = || {
        row.rules().filter(|&(register, rule)| match rule {
            Rule::Undefined => register == column,
            Rule::SameValue => false,
            _ => register.0 < abi.registers.into(),
        })
    };
    let mut caller =
        Caller { cfa, return_address: read(column)?, signed: row.signing_key().is_some() };
    for ((register, rule), place) in changes().zip(&mut values) {
        let value = match rule {
            Rule::Undefined | Rule::SameValue => 0,
            Rule::AtOffset(offset) => load(cfa.wrapping_add_signed(offset))?,
            Rule::IsOffset(offset) => cfa.wrapping_add_signed(offset),
            Rule::InRegister(other) => read(other)?,
            Rule::AtExpression(bytes) => load(run(bytes, Some(cfa))?)?,
            Rule::IsExpression(bytes) => run(bytes, Some(cfa))?,
        };
        if register == column {
            caller.return_address = value;
        } else if abi.sign_state.is_some_and(|state| register.0 == state.into()) {
            caller.signed = value & 1 != 0;
        }
        *place = value;
    }

    registers[usize::from(abi.stack_pointer)] = cfa;
    for ((register, _), value) in changes().zip(&values) {
        registers[usize::from(register.0)] = *value;
    }
    Ok(caller)
}

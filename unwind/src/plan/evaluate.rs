//! The general way from a frame to its caller's: carry out a row's rules, whatever they are.

use super::{Abi, Columns, Thread, expression};
use crate::cfi::Packed;
use crate::cursor::Bases;
use crate::{ErrorKind, Region};

/// What a step finds out, besides the caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) cfa: usize,
    /// Zero if there is no caller.
    pub(crate) return_address: usize,
    pub(crate) signed: bool,
}

/// Turns a frame's `registers` into its caller's. `region` and `bases` are those of its FDE.
#[inline(always)]
pub(crate) fn evaluate<const N: usize>(
    abi: &Abi,
    columns: &Columns<N>,
    (region, bases): (Region<'_>, &Bases),
    registers: &mut [usize],
    thread: &dyn Thread,
) -> Result<Caller, ErrorKind> {
    let registers = registers.get_mut(..abi.registers.into()).ok_or(ErrorKind::BadRule)?;
    let read =
        |register: u16| registers.get(usize::from(register)).copied().ok_or(ErrorKind::BadRule);
    let run = |len: u16, offset: i32, cfa| {
        let bytes = region.bytes(columns.cie.wrapping_add_signed(offset.into()), len.into()).ok();
        let value = bytes.and_then(|bytes| expression::run(bytes, cfa, bases, registers, thread));
        value.ok_or(ErrorKind::BadExpression)
    };
    let load = |address| thread.load(address, abi.word).ok_or(ErrorKind::BadRule);
    let head = &columns.head;
    let cfa = match head.cfa_expression {
        Some((len, offset)) => run(len, offset, None)?,
        None => read(head.cfa_register.ok_or(ErrorKind::BadRule)?)?
            .wrapping_add_signed(head.cfa_offset as isize),
    };

    // Every rule speaks of this frame's registers, so none changes until all are worked out.
    let mut values = [0; N];
    let mut caller =
        Caller { cfa, return_address: read(columns.return_address)?, signed: head.signed };
    for (index, (&rule, place)) in
        columns.rules.iter().zip(&mut values).enumerate().take(abi.columns())
    {
        let register = abi.register(index);
        let is_return_address = register == columns.return_address;
        *place = match rule {
            Packed::Undefined if is_return_address => 0,
            Packed::Undefined | Packed::SameValue => {
                *place = if register == abi.stack_pointer.into() { cfa } else { read(register)? };
                continue;
            }
            Packed::AtOffset(offset) => load(cfa.wrapping_add_signed(offset as isize))?,
            Packed::IsOffset(offset) => cfa.wrapping_add_signed(offset as isize),
            Packed::InRegister(other) => read(other)?,
            Packed::AtExpression(len, offset) => load(run(len, offset, Some(cfa))?)?,
            Packed::IsExpression(len, offset) => run(len, offset, Some(cfa))?,
        };
        if is_return_address {
            caller.return_address = *place;
        } else if abi.sign_state.is_some_and(|state| register == state.into()) {
            caller.signed = *place & 1 != 0;
        }
    }
    for (index, &value) in values.iter().enumerate().take(abi.columns()) {
        registers[usize::from(abi.register(index))] = value;
    }
    Ok(caller)
}

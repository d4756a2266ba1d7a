//! Runs an FDE's call frame instructions, decoded by `gimli`, up to one address (DWARF 5, 6.4.2).
//!
//! `gimli`'s own evaluator keeps a stack of whole rows for `DW_CFA_remember_state`, which would
//! not fit the stack that a throw may use. This one needs a single row, at any depth of nesting.

use gimli::constants as dw;
use gimli::{
    BaseAddresses, CallFrameInstruction as Op, EhFrameOffset, EndianSlice, LittleEndian,
    UnwindExpression, UnwindSection, Vendor,
};
use underpin_elf::Machine;

use super::row::Packed;
use super::{Fde, Register, Row};
use crate::error::{ErrorKind, Result};

type Instructions<'a> = gimli::CallFrameInstructionIter<'a, EndianSlice<'a, LittleEndian>>;

/// Room for a CIE with no personality or LSDA, and its instructions. Compilers emit under ten bytes.
const PLAIN_CIE_SIZE: usize = 256;
const PLAIN_CIE_HEADER: usize = 17;

impl<'a> Row<'a> {
    /// Turns an empty row into the one for `pc`.
    #[inline(never)]
    pub(crate) fn evaluate(&mut self, fde: &Fde<'a>, pc: u64) -> Result<()> {
        if !fde.range().contains(&pc) {
            return Err(ErrorKind::NoFde.at(pc));
        }
        self.run_both(fde, pc).ok_or(ErrorKind::BadRule.at(pc))
    }

    fn run_both(&mut self, fde: &Fde<'a>, pc: u64) -> Option<()> {
        let section = |bytes| {
            let mut section = gimli::EhFrame::new(bytes, LittleEndian);
            section.set_address_size(fde.region.word_size());
            if fde.region.machine() == Machine::AARCH64 {
                section.set_vendor(Vendor::AArch64);
            }
            section
        };
        let start = fde.cie.address;
        let bases = BaseAddresses::default().set_eh_frame(start);
        let bases = bases.set_text(fde.bases.text).set_got(fde.bases.data);

        let mut buffer = [0; PLAIN_CIE_SIZE];
        let plain = section(plain_cie(fde, &mut buffer)?);
        let cie = plain.cie_from_offset(&bases, EhFrameOffset(0)).ok()?;
        let first = fde.cie.end - fde.cie.instructions.len() as u64 - start;
        let origin = first.wrapping_sub(PLAIN_CIE_HEADER as u64);
        Run { row: self, fde, pc, origin }.run(cie.instructions(&plain, &bases))?;
        self.keep_as_initial();

        let real = section(fde.region.bytes(start, fde.end.checked_sub(start)?).ok()?);
        let offset = EhFrameOffset(fde.address().checked_sub(start)?.try_into().ok()?);
        let entry = real.fde_from_offset(&bases, offset, |_, _, _| Ok(cie.clone())).ok()?;
        // `gimli` has not skipped the padding before an aligned address.
        let indirect = fde.cie.address_encoding.is_indirect();
        (indirect || entry.initial_address() == fde.range().start).then_some(())?;
        Run { row: self, fde, pc, origin: 0 }.run(entry.instructions(&real, &bases))?;
        (self.cfa_register.is_some() || self.cfa_expression.is_some()).then_some(())
    }
}

/// Writes a CIE that `gimli` accepts, and that has what it needs of the FDE's real one: the
/// instructions, and how to step over an FDE's header. Factors are applied here, so they are 1.
fn plain_cie<'b>(fde: &Fde<'_>, buffer: &'b mut [u8; PLAIN_CIE_SIZE]) -> Option<&'b [u8]> {
    let encoding = match fde.cie.address_encoding {
        dw::DW_EH_PE_aligned => dw::DW_EH_PE_absptr.0,
        encoding => encoding.0,
    };
    let cie = buffer.get_mut(..PLAIN_CIE_HEADER + fde.cie.instructions.len())?;
    let len = (cie.len() - 4) as u8;
    let (header, instructions) = cie.split_at_mut(PLAIN_CIE_HEADER);
    instructions.copy_from_slice(fde.cie.instructions);
    // Length, id, version, letters, the two factors, return column, then data or `DW_CFA_nop`s.
    header.copy_from_slice(&match fde.cie.augmented {
        true => [len, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 1, 0, 1, encoding],
        false => [len, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0],
    });
    Some(cie)
}

/// One pass over a list of instructions. `None` from any method means that they are bad.
struct Run<'r, 'a> {
    row: &'r mut Row<'a>,
    fde: &'r Fde<'a>,
    pc: u64,
    /// Turns `gimli`'s offset of an expression into a distance from the CIE.
    origin: u64,
}

impl Run<'_, '_> {
    fn run(&mut self, mut instructions: Instructions<'_>) -> Option<()> {
        while let Some(op) = instructions.next().ok()? {
            match op {
                Op::RememberState => self.skip_if_restored(&mut instructions)?,
                Op::AdvanceLoc { .. } | Op::SetLoc { .. } => {
                    let next = self.location_after(&op, self.row.range.start)?;
                    if next > self.pc {
                        self.row.range.end = self.row.range.end.min(next);
                        break;
                    }
                    self.row.range.start = next;
                }
                _ => self.execute(&op)?,
            }
        }
        Some(())
    }

    fn location_after(&self, op: &Op<usize>, location: u64) -> Option<u64> {
        match *op {
            Op::AdvanceLoc { delta } => {
                location.checked_add(u64::from(delta).checked_mul(self.fde.cie.code_alignment)?)
            }
            Op::SetLoc { address } => (address >= location).then_some(address),
            _ => Some(location),
        }
    }

    /// Looks ahead from a `DW_CFA_remember_state`. If the state is restored by the time `pc` is
    /// reached, nothing in between matters. If it is not, nothing need be remembered.
    fn skip_if_restored(&mut self, instructions: &mut Instructions<'_>) -> Option<()> {
        let mut ahead = instructions.clone();
        let (mut location, mut args_size) = (self.row.range.start, self.row.args_size);
        let mut depth = 1_usize;
        while depth > 0 {
            let Some(op) = ahead.next().ok()? else { return Some(()) };
            match op {
                Op::RememberState => depth += 1,
                Op::RestoreState => depth -= 1,
                // GCC tracks this apart from the rules, and does not expect it to be restored.
                Op::ArgsSize { size } => args_size = size,
                _ => location = self.location_after(&op, location)?,
            }
            if location > self.pc {
                return Some(());
            }
        }
        (self.row.range.start, self.row.args_size, *instructions) = (location, args_size, ahead);
        Some(())
    }

    fn execute(&mut self, op: &Op<usize>) -> Option<()> {
        let (factor, origin) = (self.fde.cie.data_alignment, self.origin);
        let scaled = |offset: i64| i32::try_from(offset.checked_mul(factor)?).ok();
        let place = |expression: UnwindExpression<usize>| {
            let offset = origin.wrapping_add(expression.offset as u64);
            Some((u16::try_from(expression.length).ok()?, u32::try_from(offset).ok()?))
        };
        let (register, rule) = match *op {
            Op::Undefined { register } => (register, Packed::Undefined),
            Op::SameValue { register } => (register, Packed::SameValue),
            Op::Offset { register, factored_offset } => {
                (register, Packed::AtOffset(scaled(factored_offset as i64)?))
            }
            Op::OffsetExtendedSf { register, factored_offset } => {
                (register, Packed::AtOffset(scaled(factored_offset)?))
            }
            Op::ValOffset { register, factored_offset } => {
                (register, Packed::IsOffset(scaled(factored_offset as i64)?))
            }
            Op::ValOffsetSf { register, factored_offset } => {
                (register, Packed::IsOffset(scaled(factored_offset)?))
            }
            Op::Register { dest_register, src_register } => {
                (dest_register, Packed::InRegister(src_register.0))
            }
            Op::Expression { register, expression } => {
                let (len, offset) = place(expression)?;
                (register, Packed::AtExpression(len, offset))
            }
            Op::ValExpression { register, expression } => {
                let (len, offset) = place(expression)?;
                (register, Packed::IsExpression(len, offset))
            }
            Op::DefCfaExpression { expression } => {
                let (len, offset) = place(expression)?;
                self.row.cfa_expression = Some(self.row.expression(len, offset));
                return Some(());
            }
            _ => return self.execute_without_rule(op),
        };
        self.row.set(register.0, rule)
    }

    fn execute_without_rule(&mut self, op: &Op<usize>) -> Option<()> {
        let (row, factor) = (&mut *self.row, self.fde.cie.data_alignment);
        if let Op::DefCfa { register, .. }
        | Op::DefCfaSf { register, .. }
        | Op::DefCfaRegister { register } = *op
        {
            (row.cfa_register, row.cfa_expression) = (Some(Register(register.0)), None);
        }
        match *op {
            Op::DefCfa { offset, .. } | Op::DefCfaOffset { offset } => {
                row.cfa_offset = offset as i64;
            }
            Op::DefCfaSf { factored_offset, .. } | Op::DefCfaOffsetSf { factored_offset } => {
                row.cfa_offset = factored_offset.checked_mul(factor)?;
            }
            Op::Restore { register } => row.restore(register.0),
            Op::ArgsSize { size } => row.args_size = size,
            Op::NegateRaState => row.signed = !row.signed,
            Op::DefCfaRegister { .. } | Op::Nop => {}
            // Only a `DW_CFA_restore_state` with nothing remembered gets here.
            _ => return None,
        }
        Some(())
    }
}

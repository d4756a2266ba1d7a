//! The stack machine for DWARF expressions in unwind rules (DWARF 5, 2.5 and 6.4.2).

use gimli::{Encoding, EndianSlice, Format, LittleEndian, Operation as Op, UnitOffset};
use underpin_elf::Machine;

use crate::cursor::Bases;
use crate::{Pointer, Region};

const STACK_SIZE: usize = 64;
/// What compilers and C libraries emit needs no more, and a signal handler may have little to spare.
const USUAL_STACK_SIZE: usize = 4;
/// Expressions can branch backwards, so they are given only so long.
const MAX_STEPS: usize = 100_000;
/// The one operation that libgcc has and `gimli` does not decode.
const GNU_ENCODED_ADDR: u8 = 0xf1;
const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };

/// What rules can read of a thread, besides the registers of the frame at hand.
pub(crate) trait Thread {
    /// The little-endian number in `size` bytes, which are at most eight.
    fn load(&self, address: u64, size: u8) -> Option<u64>;

    /// The value of a register that is the same in every frame, and so is not tracked.
    fn pseudo_register(&self, number: u16) -> Option<u64>;
}

struct Stack<'a> {
    values: &'a mut [u64],
    len: usize,
}

impl Stack<'_> {
    fn push(&mut self, value: u64) -> Option<()> {
        *self.values.get_mut(self.len)? = value;
        self.len += 1;
        Some(())
    }

    fn pick(&self, depth: usize) -> Option<u64> {
        self.values.get(self.len.checked_sub(depth + 1)?).copied()
    }

    fn pop(&mut self) -> Option<u64> {
        self.pick(0).inspect(|_| self.len -= 1)
    }

    /// Moves the top entry down, under the next `depth`.
    fn sink(&mut self, depth: usize) -> Option<()> {
        let entries = self.values.get_mut(self.len.checked_sub(depth + 1)?..self.len)?;
        (1..entries.len()).rev().for_each(|index| entries.swap(index, index - 1));
        Some(())
    }
}

/// The value of an expression, or `None` if it is bad. `cfa` starts on the stack: it is given for
/// a register's rule, and not for the CFA's own.
#[inline(always)]
pub(super) fn run(
    expression: &[u8],
    cfa: Option<u64>,
    bases: &Bases,
    registers: &[u64],
    thread: &dyn Thread,
) -> Option<u64> {
    #[cold]
    #[inline(never)]
    fn with_whole_stack(run: &dyn Fn(&mut [u64]) -> Option<u64>) -> Option<u64> {
        run(&mut [0; STACK_SIZE])
    }
    let run = |values: &mut [u64]| run_on(values, expression, cfa, bases, registers, thread);
    run(&mut [0; USUAL_STACK_SIZE]).or_else(|| with_whole_stack(&run))
}

#[inline(never)]
fn run_on(
    values: &mut [u64],
    expression: &[u8],
    cfa: Option<u64>,
    bases: &Bases,
    registers: &[u64],
    thread: &dyn Thread,
) -> Option<u64> {
    let mut stack = Stack { values, len: 0 };
    if let Some(cfa) = cfa {
        stack.push(cfa)?;
    }
    let register = |gimli::Register(number)| {
        thread.pseudo_register(number).or_else(|| registers.get(usize::from(number)).copied())
    };
    let mut rest = EndianSlice::new(expression, LittleEndian);
    for _ in 0..MAX_STEPS {
        if rest.is_empty() {
            return stack.pop();
        }
        if rest.first() == Some(&GNU_ENCODED_ADDR) {
            let (address, len) = encoded_address(rest.slice(), bases, thread)?;
            rest = EndianSlice::new(rest.slice().get(len..)?, LittleEndian);
            stack.push(address)?;
            continue;
        }
        let value = match Op::parse(&mut rest, ENCODING).ok()? {
            Op::Address { address: value } | Op::UnsignedConstant { value } => value,
            Op::SignedConstant { value } => value as u64,
            Op::Register { register: number } => register(number)?,
            Op::RegisterOffset { register: number, offset, base_type: UnitOffset(0) } => {
                register(number)?.wrapping_add_signed(offset)
            }
            Op::Deref { size: size @ 1..=8, space: false, base_type: UnitOffset(0) } => {
                thread.load(stack.pop()?, size)?
            }
            Op::Pick { index } => stack.pick(index.into())?,
            Op::Abs => (stack.pop()? as i64).unsigned_abs(),
            Op::Neg => stack.pop()?.wrapping_neg(),
            Op::Not => !stack.pop()?,
            Op::PlusConstant { value } => stack.pop()?.wrapping_add(value),
            op @ (Op::Bra { target } | Op::Skip { target }) => {
                if matches!(op, Op::Skip { .. }) || stack.pop()? != 0 {
                    let next = (expression.len() - rest.len()).checked_add_signed(target.into())?;
                    rest = EndianSlice::new(expression.get(next..)?, LittleEndian);
                }
                continue;
            }
            op @ (Op::Drop | Op::Swap | Op::Rot | Op::Nop) => {
                match op {
                    Op::Drop => _ = stack.pop()?,
                    Op::Swap => stack.sink(1)?,
                    Op::Rot => stack.sink(2)?,
                    _ => {}
                }
                continue;
            }
            op => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                binary(&op, left, right)?
            }
        };
        stack.push(value)?;
    }
    None
}

/// The operand of the `DW_OP_GNU_encoded_addr` that `bytes` start with, and the whole's length.
fn encoded_address(bytes: &[u8], bases: &Bases, thread: &dyn Thread) -> Option<(u64, usize)> {
    let start = bytes.as_ptr().addr() as u64;
    let region = Region::new(start, bytes, Machine::NATIVE);
    let mut cursor = region.cursor(start + 1);
    let encoding = cursor.encoding().ok()??;
    let address = match cursor.pointer(encoding, *bases).ok()? {
        None => 0,
        Some(Pointer::Direct(address)) => address,
        Some(Pointer::Indirect(word)) => thread.load(word, 8)?,
    };
    Some((address, (cursor.address - start) as usize))
}

fn binary(op: &Op<EndianSlice<'_, LittleEndian>>, left: u64, right: u64) -> Option<u64> {
    let order = (left as i64).cmp(&(right as i64));
    let shift = right.min(64) as u32;
    Some(match op {
        Op::And => left & right,
        Op::Or => left | right,
        Op::Xor => left ^ right,
        Op::Plus => left.wrapping_add(right),
        Op::Minus => left.wrapping_sub(right),
        Op::Mul => left.wrapping_mul(right),
        Op::Div => (left as i64).checked_div(right as i64)? as u64,
        Op::Mod => left.checked_rem(right)?,
        Op::Shl => left.unbounded_shl(shift),
        Op::Shr => left.unbounded_shr(shift),
        Op::Shra => (left as i64).unbounded_shr(shift) as u64,
        Op::Eq => order.is_eq().into(),
        Op::Ne => order.is_ne().into(),
        Op::Lt => order.is_lt().into(),
        Op::Le => order.is_le().into(),
        Op::Gt => order.is_gt().into(),
        Op::Ge => order.is_ge().into(),
        // The rest refer to debugging information, which an unwind table may not do.
        _ => return None,
    })
}

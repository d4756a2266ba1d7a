//! The stack machine for DWARF expressions in unwind rules (DWARF 5, 2.5 and 6.4.2).
//!
//! Its values are addresses, so it has the word size of the machine that it runs on.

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
const WORD: u8 = size_of::<usize>() as u8;
const ENCODING: Encoding = Encoding { address_size: WORD, format: Format::Dwarf32, version: 4 };

/// What rules can read of a thread, besides the registers of the frame at hand.
pub(crate) trait Thread {
    /// The little-endian number in `size` bytes, which are at most a word.
    fn load(&self, address: usize, size: u8) -> Option<usize>;

    /// The value of a register that is the same in every frame, and so is not tracked.
    fn pseudo_register(&self, number: u16) -> Option<usize>;
}

struct Stack<'a> {
    values: &'a mut [usize],
    len: usize,
}

impl Stack<'_> {
    fn push(&mut self, value: usize) -> Option<()> {
        *self.values.get_mut(self.len)? = value;
        self.len += 1;
        Some(())
    }

    fn pick(&self, depth: usize) -> Option<usize> {
        self.values.get(self.len.checked_sub(depth + 1)?).copied()
    }

    fn pop(&mut self) -> Option<usize> {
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
    cfa: Option<usize>,
    bases: &Bases,
    registers: &[usize],
    thread: &dyn Thread,
) -> Option<usize> {
    #[cold]
    #[inline(never)]
    fn with_whole_stack(run: &dyn Fn(&mut [usize]) -> Option<usize>) -> Option<usize> {
        run(&mut [0; STACK_SIZE])
    }
    let run = |values: &mut [usize]| run_on(values, expression, cfa, bases, registers, thread);
    run(&mut [0; USUAL_STACK_SIZE]).or_else(|| with_whole_stack(&run))
}

#[inline(never)]
fn run_on(
    values: &mut [usize],
    expression: &[u8],
    cfa: Option<usize>,
    bases: &Bases,
    registers: &[usize],
    thread: &dyn Thread,
) -> Option<usize> {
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
            Op::Address { address: value } | Op::UnsignedConstant { value } => value as usize,
            Op::SignedConstant { value } => value as usize,
            Op::Register { register: number } => register(number)?,
            Op::RegisterOffset { register: number, offset, base_type: UnitOffset(0) } => {
                register(number)?.wrapping_add_signed(offset as isize)
            }
            Op::Deref { size: size @ 1..=WORD, space: false, base_type: UnitOffset(0) } => {
                thread.load(stack.pop()?, size)?
            }
            Op::Pick { index } => stack.pick(index.into())?,
            Op::Abs => (stack.pop()? as isize).unsigned_abs(),
            Op::Neg => stack.pop()?.wrapping_neg(),
            Op::Not => !stack.pop()?,
            Op::PlusConstant { value } => stack.pop()?.wrapping_add(value as usize),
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
fn encoded_address(bytes: &[u8], bases: &Bases, thread: &dyn Thread) -> Option<(usize, usize)> {
    let start = bytes.as_ptr().addr() as u64;
    let region = Region::new(start, bytes, Machine::NATIVE);
    let mut cursor = region.cursor(start + 1);
    let encoding = cursor.encoding().ok()??;
    let address = match cursor.pointer(encoding, *bases).ok()? {
        None => 0,
        Some(Pointer::Direct(address)) => address as usize,
        Some(Pointer::Indirect(word)) => thread.load(word as usize, WORD)?,
    };
    Some((address, (cursor.address - start) as usize))
}

fn binary(op: &Op<EndianSlice<'_, LittleEndian>>, left: usize, right: usize) -> Option<usize> {
    let order = (left as isize).cmp(&(right as isize));
    let shift = right.min(64) as u32;
    Some(match op {
        Op::And => left & right,
        Op::Or => left | right,
        Op::Xor => left ^ right,
        Op::Plus => left.wrapping_add(right),
        Op::Minus => left.wrapping_sub(right),
        Op::Mul => left.wrapping_mul(right),
        Op::Div => (left as isize).checked_div(right as isize)? as usize,
        Op::Mod => left.checked_rem(right)?,
        Op::Shl => left.unbounded_shl(shift),
        Op::Shr => left.unbounded_shr(shift),
        Op::Shra => (left as isize).unbounded_shr(shift) as usize,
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

//! The `unw_*` functions of `<libunwind.h>`, with which a program walks its own stack a step at a time.

use core::ffi::{CStr, c_char, c_int};

use underpin_unwind::__c_functions;
use underpin_unwind::__private::{self as abi, Context, llvm::Procedure};
use underpin_unwind::tables::Tables;

use super::UNWINDER;
use super::machine::{self, IP, Registers, SP};
use crate::c::runtime::copy_text;

const SUCCESS: c_int = 0;
const UNSPECIFIED: c_int = -6540;
const BAD_REGISTER: c_int = -6542;
const BAD_FRAME: c_int = -6546;
const NO_INFO: c_int = -6549;

/// `unw_cursor_t`.
#[repr(C)]
struct Cursor {
    registers: Registers,
    /// Whether the frame is at its `ip` itself, rather than in a call that will return there.
    is_exact: bool,
    is_interrupted: bool,
}

const _: () = assert!(size_of::<Cursor>() <= machine::CURSOR_SIZE);

/// `unw_proc_info_t`.
#[repr(C)]
struct Info {
    start: u64,
    end: u64,
    lsda: u64,
    personality: u64,
    args_size: u64,
    flags: u64,
    format: u32,
    fde_size: u32,
    fde: u64,
    module: u64,
}

/// Each `unsafe` method here needs a cursor whose frame is still on a stack.
impl Cursor {
    fn pc(&self) -> u64 {
        self.registers[IP].wrapping_sub((!self.is_exact).into())
    }

    unsafe fn procedure(&self) -> Option<Procedure> {
        // SAFETY: the frame keeps its code loaded.
        unsafe { abi::llvm::procedure(&UNWINDER, self.pc()) }
    }

    /// One if the cursor is now at a frame that has tables, and zero at the end of the stack.
    unsafe fn step(&mut self) -> c_int {
        let mut context = Context::at(self.registers[IP], self.is_exact);
        // SAFETY: the context holds every register itself, and they are those of a live frame.
        unsafe {
            for (number, slot) in machine::unwound() {
                abi::set_register(&mut context, number, self.registers[slot] as usize);
            }
            let Some(goes_on) = abi::llvm::step(&UNWINDER, &mut context) else { return BAD_FRAME };
            for (number, slot) in machine::unwound() {
                self.registers[slot] = abi::register(&mut context, number) as u64;
            }
            machine::count_frame(&mut self.registers);
            self.registers[IP] = context.get_ip() as u64;
            self.is_interrupted = context.get_interrupted() != 0;
            self.is_exact = self.is_interrupted;
            goes_on.into()
        }
    }

    /// The dynamic symbol that covers the frame's `ip`, and how far into it that is.
    unsafe fn name(&self) -> Option<(&CStr, u64)> {
        let ip = self.registers[IP];
        // SAFETY: the frame keeps its module loaded.
        let (image, _) = unsafe { UNWINDER.tables().image(ip as usize) }?;
        let (bias, symbols) = (image.bias()?, image.dynamic_in_use().ok()??.all_symbols().ok()?);
        let covering = symbols.iter().filter_map(|(_, symbol)| {
            let offset = ip.wrapping_sub(symbol.address().in_memory(bias) as u64);
            let covers =
                symbol.is_defined() && !symbol.is_absolute() && offset < symbol.size().max(1);
            covers.then_some((symbol, offset))
        });
        let (symbol, offset) = covering.min_by_key(|&(_, offset)| offset)?;
        Some((symbols.name(&symbol).ok()?, offset))
    }
}

/// Where a cursor keeps an integer register. `UNW_REG_IP` and `UNW_REG_SP` are the same everywhere.
fn slot(number: c_int) -> Option<usize> {
    match number {
        -1 => Some(IP),
        -2 => Some(SP),
        _ => machine::integer_slot(number),
    }
}

__c_functions! {
    fn unw_init_local(cursor: *mut Cursor, registers: *const Registers) -> c_int {
        cursor.write(Cursor { registers: *registers, is_exact: true, is_interrupted: false });
        SUCCESS
    }
    fn unw_step(cursor: &mut Cursor) -> c_int { cursor.step() }
    fn unw_resume(cursor: &Cursor) -> c_int { machine::resume(&cursor.registers) }
    fn unw_is_signal_frame(cursor: &Cursor) -> c_int { cursor.is_interrupted.into() }

    fn unw_get_reg(cursor: &Cursor, number: c_int, value: *mut u64) -> c_int {
        let Some(slot) = slot(number) else { return BAD_REGISTER };
        value.write(cursor.registers[slot]);
        SUCCESS
    }
    fn unw_set_reg(cursor: &mut Cursor, number: c_int, value: u64) -> c_int {
        let Some(slot) = slot(number) else { return BAD_REGISTER };
        if number == -1 {
            // A landing pad expects the arguments of the call that it leaves to have been popped.
            let args_size = cursor.procedure().map_or(0, |procedure| procedure.args_size);
            cursor.registers[SP] = cursor.registers[SP].wrapping_add(args_size);
            cursor.is_exact = true;
        }
        cursor.registers[slot] = value;
        SUCCESS
    }
    fn unw_is_fpreg(_cursor: usize, number: c_int) -> c_int {
        machine::float_slot(number).is_some().into()
    }
    fn unw_get_fpreg(cursor: &Cursor, number: c_int, value: *mut f64) -> c_int {
        let Some(slot) = machine::float_slot(number) else { return BAD_REGISTER };
        value.write(f64::from_bits(cursor.registers[slot]));
        SUCCESS
    }
    fn unw_set_fpreg(cursor: &mut Cursor, number: c_int, value: f64) -> c_int {
        let Some(slot) = machine::float_slot(number) else { return BAD_REGISTER };
        cursor.registers[slot] = value.to_bits();
        SUCCESS
    }
    fn unw_regname(_cursor: usize, number: c_int) -> *const c_char {
        let name = machine::NAMES.split_inclusive('\0').nth(number.wrapping_add(2) as usize);
        name.filter(|name| name.len() > 1).unwrap_or("unknown register\0").as_ptr().cast()
    }

    fn unw_get_proc_info(cursor: &Cursor, info: *mut Info) -> c_int {
        info.write_bytes(0, 1);
        let Some(Procedure { start, end, lsda, personality, args_size, fde, fde_size }) =
            cursor.procedure() else { return NO_INFO };
        let module = UNWINDER.tables().image(start as usize).and_then(|(image, _)| {
            Some(image.segments().loads().next()?.vaddr.in_memory(image.bias()?) as u64)
        });
        let (format, fde_size, module) = (machine::DWARF_FORMAT, fde_size as u32, module.unwrap_or(0));
        info.write(Info { start, end, lsda, personality, args_size, flags: 0, format, fde_size, fde, module });
        SUCCESS
    }
    fn unw_get_proc_name(cursor: &Cursor, text: *mut c_char, size: usize, offset: *mut u64) -> c_int {
        let Some((name, distance)) = cursor.name() else { return UNSPECIFIED };
        copy_text(name.to_bytes(), text, size);
        offset.write(distance);
        SUCCESS
    }
}

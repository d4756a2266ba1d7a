//! The x86-64 processor: running a thread in ring 3 until it traps.

use core::arch::{asm, global_asm};

use crate::devices::TIMER_VECTOR;
use crate::memory::USER;

global_asm!(
    include_str!("boot.s"),
    include_str!("trap.s"),
    USER_START = const USER.start,
    USER_END = const USER.end,
    VECTORS = const VECTORS,
    options(att_syntax),
);

unsafe extern "C" {
    static mut segments: [u64; 6];
    static trap_entries: [[u8; 16]; VECTORS];
    fn enter_user_mode(registers: &mut Registers, sse: &mut Sse);
}

const VECTORS: usize = abi::VECTOR + 1;

// The selectors of `segments`. The low bits are the ring.
const KERNEL_CODE: u64 = 0x08;
const USER_CODE: usize = 0x10 | 3;
const USER_DATA: usize = 0x18 | 3;
const TASK: u16 = 0x20;

const INTERRUPTS_ON: usize = 1 << 9;
const FS_BASE: u32 = 0xc000_0100;

/// Where the processor looks for the stack to use in a trap.
#[repr(C, packed)]
struct TaskState(u32, *mut Registers, [u32; 22], u16, u16);

/// The last field is past the end, which denies ring 3 every I/O port.
static mut TASK_STATE: TaskState = TaskState(0, core::ptr::null_mut(), [0; _], 0, u16::MAX);
static mut GATES: [[u64; 2]; VECTORS] = [[0; 2]; _];

/// Tells the processor where to go in a trap.
///
/// # Safety
///
/// It is called once, before any thread runs.
pub unsafe fn set_up() {
    #[repr(C, packed)]
    struct TablePointer(u16, *const [[u64; 2]; VECTORS]);

    // SAFETY: nothing else uses these tables yet. Their formats are in volume 3 of Intel's manual,
    // and are shorter here because the kernel's addresses have 32 bits.
    unsafe {
        let (task, limit) = (&raw const TASK_STATE as u64, size_of::<TaskState>() as u64 - 1);
        segments[4] = limit | (task & 0xff_ffff) << 16 | 0x89 << 40 | (task >> 24) << 56;
        asm!("ltr {:x}", in(reg) TASK);

        GATES = core::array::from_fn(|vector| {
            let entry = trap_entries[vector].as_ptr() as u64;
            let kind = if vector == abi::VECTOR { 0xee } else { 0x8e }; // open to ring 3, or not
            [entry & 0xffff | KERNEL_CODE << 16 | kind << 40 | (entry >> 16) << 48, 0]
        });
        asm!("lidt [{}]", in(reg) &TablePointer(VECTORS as u16 * 16 - 1, &raw const GATES));
    }
}

/// In the order in which `trap.s` and the processor push them.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Registers {
    pub rax: usize,
    /// `rdi`, `rsi`, `rdx` and `rcx`.
    pub arguments: [usize; 4],
    others: [usize; 10],
    vector: usize,
    error_code: usize,
    pub rip: usize,
    cs: usize,
    rflags: usize,
    rsp: usize,
    ss: usize,
}

/// The floating-point and vector registers, as `fxsave` stores them.
#[repr(C, align(16))]
struct Sse([u32; 128]);

pub struct Thread {
    pub registers: Registers,
    sse: Sse,
    /// The base of `fs`, which is below the end of user memory.
    pub thread_pointer: usize,
}

/// Why a thread stopped running.
pub enum Trap {
    SystemCall,
    Timer,
    Fault { vector: usize, at: usize },
}

impl Thread {
    pub fn new(rip: usize, rsp: usize) -> Self {
        let (cs, ss, rflags) = (USER_CODE, USER_DATA, INTERRUPTS_ON);
        let registers = Registers { rip, cs, rflags, rsp, ss, ..Registers::default() };
        let mut sse = Sse([0; _]);
        (sse.0[0], sse.0[6]) = (0x37f, 0x1f80); // the control words that the ABI starts with
        Self { registers, sse, thread_pointer: 0 }
    }

    pub fn run(&mut self) -> Trap {
        // SAFETY: the thread runs in ring 3, where it can touch only user memory. The kernel holds
        // no reference to that meanwhile.
        unsafe {
            asm!("wrmsr", in("ecx") FS_BASE, in("eax") self.thread_pointer as u32, in("edx") 0);
            TASK_STATE.1 = (&raw mut self.registers).add(1);
            enter_user_mode(&mut self.registers, &mut self.sse);
        }
        match self.registers.vector {
            abi::VECTOR => Trap::SystemCall,
            TIMER_VECTOR.. => Trap::Timer,
            vector => Trap::Fault { vector, at: self.registers.rip },
        }
    }
}

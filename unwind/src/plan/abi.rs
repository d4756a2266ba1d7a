//! What planning needs to know about an architecture, in DWARF register numbers.

use core::ops::Range;

pub(crate) struct Abi {
    /// The size of an address, and of a saved register.
    pub(crate) word: u8,
    /// How many registers a context has room for.
    pub(crate) registers: u8,
    /// The registers whose rules are carried out. The rest cannot matter to a landing pad.
    pub(crate) tracked: [Range<u16>; 2],
    /// The registers that a call preserves, apart from the stack pointer.
    pub(crate) callee_saved: &'static [u8],
    pub(crate) stack_pointer: u8,
    pub(crate) return_address: u8,
    /// Whether a call pushes the return address. It is then just below the CFA, and its column
    /// stands for the program counter.
    pub(crate) call_pushes: bool,
    /// Whether an epilogue pops registers with no red zone to keep their slots. LLVM's rules go on
    /// naming such a slot, though a signal would overwrite it.
    pub(crate) loses_popped_slots: bool,
    /// What a compiler's CIE says of the moment at which a function is entered, in each way
    /// that assemblers write that.
    pub(crate) initial_instructions: &'static [&'static [u8]],
    /// The pseudo-register whose low bit says that the return address is signed.
    pub(crate) sign_state: Option<u8>,
}

impl Abi {
    /// How many registers are tracked.
    pub(crate) const fn columns(&self) -> usize {
        let [low, high] = &self.tracked;
        (low.end - low.start + high.end - high.start) as usize
    }

    /// Where a register is among those that are tracked.
    #[inline(always)]
    pub(crate) fn column(&self, register: u16) -> Option<usize> {
        let [low, high] = &self.tracked;
        if low.contains(&register) {
            return Some((register - low.start).into());
        }
        high.contains(&register).then(|| low.len() + usize::from(register - high.start))
    }

    /// The register in a column.
    #[inline(always)]
    pub(crate) fn register(&self, column: usize) -> u16 {
        let [low, high] = &self.tracked;
        match column.checked_sub(low.len()) {
            None => low.start + column as u16,
            Some(past_low) => high.start + past_low as u16,
        }
    }
}

/// System V x86-64 psABI, "DWARF Register Number Mapping".
pub(crate) const X86_64: Abi = Abi {
    word: 8,
    registers: 17,
    tracked: [0..17, 17..17],
    // `rbx`, `rbp`, and `r12` to `r15`.
    callee_saved: &[3, 6, 12, 13, 14, 15],
    stack_pointer: 7,
    return_address: 16,
    call_pushes: true,
    loses_popped_slots: false,
    // The CFA is `rsp + 8`, and the return address is one word below it.
    initial_instructions: &[&[0x0c, 7, 8, 0x90, 1]],
    sign_state: None,
};

/// DWARF for the Arm 64-bit Architecture, "DWARF register names".
pub(crate) const AARCH64: Abi = Abi {
    word: 8,
    registers: 97,
    tracked: [0..35, 72..80],
    // `x19` to `x30`, and `d8` to `d15`.
    callee_saved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 72, 73, 74, 75, 76, 77, 78, 79],
    stack_pointer: 31,
    return_address: 30,
    call_pushes: false,
    loses_popped_slots: false,
    // The CFA is `sp`.
    initial_instructions: &[&[0x0c, 31, 0]],
    sign_state: Some(34),
};

/// System V i386 psABI, "DWARF Register Number Mapping".
pub(crate) const I386: Abi = Abi {
    word: 4,
    registers: 17,
    tracked: [0..9, 9..9],
    // `ebx`, `ebp`, `esi` and `edi`.
    callee_saved: &[3, 5, 6, 7],
    stack_pointer: 4,
    return_address: 8,
    call_pushes: true,
    loses_popped_slots: true,
    // The CFA is `esp + 4`, and the return address is one word below it.
    initial_instructions: &[&[0x0c, 4, 4, 0x88, 1]],
    sign_state: None,
};

/// RISC-V psABI, "DWARF Register Numbers", for the LP64D calling convention.
pub(crate) const RISCV64: Abi = Abi {
    word: 8,
    registers: 66,
    tracked: [0..32, 40..60],
    // `ra`, `s0` to `s11`, and `fs0` to `fs11`.
    callee_saved: &[
        1, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 40, 41, 50, 51, 52, 53, 54, 55, 56, 57,
        58, 59,
    ],
    stack_pointer: 2,
    return_address: 1,
    call_pushes: false,
    loses_popped_slots: false,
    // The CFA is `sp`.
    initial_instructions: &[&[0x0d, 2], &[0x0c, 2, 0]],
    sign_state: None,
};

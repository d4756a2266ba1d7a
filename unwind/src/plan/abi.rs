//! What planning needs to know about an architecture, in DWARF register numbers.

pub(crate) struct Abi {
    /// Rules for registers from this number up are ignored.
    pub(crate) registers: u8,
    /// The registers that a call preserves, apart from the stack pointer.
    pub(crate) callee_saved: &'static [u8],
    pub(crate) stack_pointer: u8,
    pub(crate) return_address: u8,
    /// Whether a call pushes the return address. It is then just below the CFA, and its column
    /// stands for the program counter.
    pub(crate) call_pushes: bool,
    /// The pseudo-register whose low bit says that the return address is signed.
    pub(crate) sign_state: Option<u8>,
}

impl Abi {
    /// Where a register is in `callee_saved`.
    #[inline(always)]
    pub(crate) fn callee_saved_index(&self, register: u16) -> Option<usize> {
        self.callee_saved.iter().position(|&number| register == number.into())
    }
}

/// System V x86-64 psABI, "DWARF Register Number Mapping".
pub(crate) const X86_64: Abi = Abi {
    registers: 17,
    // `rbx`, `rbp`, and `r12` to `r15`.
    callee_saved: &[3, 6, 12, 13, 14, 15],
    stack_pointer: 7,
    return_address: 16,
    call_pushes: true,
    sign_state: None,
};

/// DWARF for the Arm 64-bit Architecture, "DWARF register names".
pub(crate) const AARCH64: Abi = Abi {
    registers: 97,
    // `x19` to `x30`, and `d8` to `d15`.
    callee_saved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 72, 73, 74, 75, 76, 77, 78, 79],
    stack_pointer: 31,
    return_address: 30,
    call_pushes: false,
    sign_state: Some(34),
};

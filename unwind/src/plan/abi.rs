//! What planning needs to know about an architecture, in DWARF register numbers.

pub(crate) struct Abi {
    /// Rules for registers from this number up are ignored. A register file has one more slot,
    /// with this number, for values that nobody wants.
    pub(crate) registers: u8,
    pub(crate) stack_pointer: u8,
    pub(crate) return_address: u8,
    /// Whether a call pushes the return address. It is then just below the CFA, and its column
    /// stands for the program counter.
    pub(crate) call_pushes: bool,
    /// The pseudo-register whose low bit says that the return address is signed.
    pub(crate) sign_state: Option<u8>,
}

/// System V x86-64 psABI, "DWARF Register Number Mapping".
pub(crate) const X86_64: Abi = Abi {
    registers: 17,
    stack_pointer: 7,
    return_address: 16,
    call_pushes: true,
    sign_state: None,
};

/// DWARF for the Arm 64-bit Architecture, "DWARF register names". `d8` to `d15` are 72 to 79.
pub(crate) const AARCH64: Abi = Abi {
    registers: 97,
    stack_pointer: 31,
    return_address: 30,
    call_pushes: false,
    sign_state: Some(34),
};

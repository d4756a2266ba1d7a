//! The architectures, and how each one's relocation numbers map onto neutral kinds.

use core::fmt;

use object::elf;

use crate::RelocationKind;

/// The architecture a file was built for: its `e_machine`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Machine(pub u16);

impl Machine {
    /// x86-64.
    pub const X86_64: Self = Self(elf::EM_X86_64.0);
    /// 64-bit Arm.
    pub const AARCH64: Self = Self(elf::EM_AARCH64.0);
    /// 32-bit x86.
    pub const I386: Self = Self(elf::EM_386.0);
    /// RISC-V.
    pub const RISCV: Self = Self(elf::EM_RISCV.0);

    /// The architecture this code was compiled for; `EM_NONE` if it is none of the above.
    pub const NATIVE: Self = if cfg!(target_arch = "x86_64") {
        Self::X86_64
    } else if cfg!(target_arch = "aarch64") {
        Self::AARCH64
    } else if cfg!(target_arch = "x86") {
        Self::I386
    } else if cfg!(target_arch = "riscv64") {
        Self::RISCV
    } else {
        Self(elf::EM_NONE.0)
    };

    /// Whether a file with these `e_flags` passes arguments in the usual way. Only RISC-V has others.
    #[inline]
    pub fn has_usual_calling_convention(self, flags: u32) -> bool {
        // The bits for the floating-point ABI and for the embedded one, and their value in LP64D.
        self != Self::RISCV || flags & 0b1110 == 0b0100
    }

    /// What a dynamic relocation's type number means on this architecture.
    #[inline]
    pub fn relocation_kind(self, number: u32) -> RelocationKind {
        let number = elf::RelocationType(number);
        match self {
            Self::X86_64 => x86_64(number),
            Self::AARCH64 => aarch64(number),
            Self::I386 => i386(number),
            Self::RISCV => riscv64(number),
            _ => RelocationKind::Other(number.0),
        }
    }
}

#[inline]
fn x86_64(number: elf::RelocationType) -> RelocationKind {
    match number {
        elf::R_X86_64_NONE => RelocationKind::None,
        elf::R_X86_64_RELATIVE => RelocationKind::Relative,
        elf::R_X86_64_IRELATIVE => RelocationKind::IndirectRelative,
        elf::R_X86_64_64 => RelocationKind::Absolute,
        elf::R_X86_64_32 => RelocationKind::Absolute32,
        elf::R_X86_64_PC32 => RelocationKind::PcRelative32,
        elf::R_X86_64_GLOB_DAT => RelocationKind::GlobalData,
        elf::R_X86_64_JUMP_SLOT => RelocationKind::JumpSlot,
        elf::R_X86_64_COPY => RelocationKind::Copy,
        elf::R_X86_64_SIZE64 => RelocationKind::Size,
        elf::R_X86_64_SIZE32 => RelocationKind::Size32,
        elf::R_X86_64_PC64 => RelocationKind::PcRelative64,
        elf::R_X86_64_DTPMOD64 => RelocationKind::TlsModule,
        elf::R_X86_64_DTPOFF64 => RelocationKind::TlsOffset,
        elf::R_X86_64_TPOFF64 => RelocationKind::TlsStatic,
        elf::R_X86_64_TLSDESC => RelocationKind::TlsDescriptor,
        other => RelocationKind::Other(other.0),
    }
}

#[inline]
fn aarch64(number: elf::RelocationType) -> RelocationKind {
    match number {
        elf::R_AARCH64_NONE => RelocationKind::None,
        elf::R_AARCH64_RELATIVE => RelocationKind::Relative,
        elf::R_AARCH64_IRELATIVE => RelocationKind::IndirectRelative,
        elf::R_AARCH64_ABS64 => RelocationKind::Absolute,
        elf::R_AARCH64_ABS32 => RelocationKind::Absolute32,
        elf::R_AARCH64_GLOB_DAT => RelocationKind::GlobalData,
        elf::R_AARCH64_JUMP_SLOT => RelocationKind::JumpSlot,
        elf::R_AARCH64_COPY => RelocationKind::Copy,
        elf::R_AARCH64_TLS_DTPMOD => RelocationKind::TlsModule,
        elf::R_AARCH64_TLS_DTPREL => RelocationKind::TlsOffset,
        elf::R_AARCH64_TLS_TPREL => RelocationKind::TlsStatic,
        elf::R_AARCH64_TLSDESC => RelocationKind::TlsDescriptor,
        other => RelocationKind::Other(other.0),
    }
}

#[inline]
fn i386(number: elf::RelocationType) -> RelocationKind {
    match number {
        elf::R_386_NONE => RelocationKind::None,
        elf::R_386_RELATIVE => RelocationKind::Relative,
        elf::R_386_IRELATIVE => RelocationKind::IndirectRelative,
        elf::R_386_32 => RelocationKind::Absolute,
        elf::R_386_PC32 => RelocationKind::PcRelative32,
        elf::R_386_GLOB_DAT => RelocationKind::GlobalData,
        elf::R_386_JMP_SLOT => RelocationKind::JumpSlot,
        elf::R_386_COPY => RelocationKind::Copy,
        elf::R_386_SIZE32 => RelocationKind::Size,
        elf::R_386_TLS_DTPMOD32 => RelocationKind::TlsModule,
        elf::R_386_TLS_DTPOFF32 => RelocationKind::TlsOffset,
        elf::R_386_TLS_TPOFF => RelocationKind::TlsStatic,
        elf::R_386_TLS_TPOFF32 => RelocationKind::TlsStaticNegated,
        elf::R_386_TLS_DESC => RelocationKind::TlsDescriptor,
        other => RelocationKind::Other(other.0),
    }
}

/// The global offset table has no type of its own here.
#[inline]
fn riscv64(number: elf::RelocationType) -> RelocationKind {
    match number {
        elf::R_RISCV_NONE => RelocationKind::None,
        elf::R_RISCV_RELATIVE => RelocationKind::Relative,
        elf::R_RISCV_IRELATIVE => RelocationKind::IndirectRelative,
        elf::R_RISCV_64 => RelocationKind::Absolute,
        elf::R_RISCV_32 => RelocationKind::Absolute32,
        elf::R_RISCV_JUMP_SLOT => RelocationKind::JumpSlot,
        elf::R_RISCV_COPY => RelocationKind::Copy,
        elf::R_RISCV_TLS_DTPMOD64 => RelocationKind::TlsModule,
        elf::R_RISCV_TLS_DTPREL64 => RelocationKind::TlsOffset,
        elf::R_RISCV_TLS_TPREL64 => RelocationKind::TlsStatic,
        elf::R_RISCV_TLSDESC => RelocationKind::TlsDescriptor,
        other => RelocationKind::Other(other.0),
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match elf::Machine(self.0) {
            elf::EM_X86_64 => "x86-64",
            elf::EM_AARCH64 => "aarch64",
            elf::EM_386 => "i386",
            elf::EM_ARM => "32-bit Arm",
            elf::EM_RISCV => "RISC-V",
            elf::EM_PPC64 => "PowerPC64",
            elf::EM_MIPS => "MIPS",
            elf::EM_LOONGARCH => "LoongArch",
            _ => return write!(f, "ELF machine {}", u64::from(self.0)),
        })
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

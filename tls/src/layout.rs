//! Where blocks go around the thread pointer: pure arithmetic, for any architecture on any host.
//!
//! A module's *block* is one thread's copy of its variables. The blocks of the program and of the
//! libraries it starts with are at the same distance from the thread pointer in every thread. They
//! are called *static TLS*, and the ELF TLS ABI has two ways to arrange them:
//!
//! ```text
//! variant I     thread pointer -> | TCB | program | library | library |
//! variant II    | library | library | program | <- thread pointer -> | TCB |
//! ```
//!
//! The linker writes the program's offset into its code, so the program must be placed first.

use crate::Error;
use underpin_elf::TlsTemplate;

/// The largest block that a module may have: 1 GiB.
pub const MAX_SIZE: u64 = 1 << 30;
/// The largest alignment that a module may ask for: 16 MiB.
pub const MAX_ALIGN: u64 = 1 << 24;

/// On which side of the thread pointer static TLS lies. The ELF TLS ABI has only these two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Above it, after a thread control block (TCB) whose size the ABI fixes.
    One {
        /// The size of that control block.
        tcb_size: u32,
    },
    /// Below it.
    Two,
}

impl Variant {
    /// The variant of x86-64 and i386.
    pub const X86: Self = Self::Two;
    /// The variant of aarch64.
    pub const AARCH64: Self = Self::One { tcb_size: 16 };
    /// The variant of RISC-V.
    pub const RISCV: Self = Self::One { tcb_size: 0 };
}

/// Static TLS in the making.
///
/// ```
/// use underpin_tls::layout::{StaticLayout, Variant};
/// use underpin_tls::{TlsTemplate, Vaddr};
///
/// let program = TlsTemplate { vaddr: Vaddr(0x3de0), file_size: 4, mem_size: 20, align: 16 };
/// assert_eq!(StaticLayout::new(Variant::X86).place(&program), Ok(-32));
/// assert_eq!(StaticLayout::new(Variant::AARCH64).place(&program), Ok(16));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaticLayout {
    variant: Variant,
    size: u64,
    align: u64,
}

impl StaticLayout {
    /// A layout with no blocks.
    pub const fn new(variant: Variant) -> Self {
        let size = match variant {
            Variant::One { tcb_size } => tcb_size as u64,
            Variant::Two => 0,
        };
        Self { variant, size, align: 1 }
    }

    /// Adds a block as near to the thread pointer as it can be, and returns its offset from there.
    ///
    /// # Errors
    /// If the template is inconsistent or beyond the limits. The layout is then unchanged.
    pub fn place(&mut self, template: &TlsTemplate) -> Result<i64, Error> {
        Shape::of(template).and_then(|shape| self.place_shape(shape))
    }

    pub(crate) fn place_shape(&mut self, shape: Shape) -> Result<i64, Error> {
        let (used, size) = (self.size as i64, shape.size as i64);
        // The sum of many blocks is bounded too, so that none of this overflows.
        if self.size > u64::MAX >> 2 {
            return Err(Error::TooLarge { size: self.size });
        }
        let (offset, extent) = match self.variant {
            Variant::One { .. } => {
                let offset = shape.at_or_above(used);
                (offset, offset + size)
            }
            Variant::Two => {
                let offset = shape.at_or_below(-(used + size));
                (offset, -offset)
            }
        };
        self.size = extent as u64;
        self.align = self.align.max(shape.align as u64);
        Ok(offset)
    }

    /// How far the layout reaches from the thread pointer. In variant I that includes the TCB.
    pub const fn size(&self) -> u64 {
        self.size
    }

    /// The alignment that the thread pointer needs for every block to have its own.
    pub const fn align(&self) -> u64 {
        self.align
    }
}

/// What a block asks of its address. All three numbers are within the limits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub size: usize,
    pub align: usize,
    /// The block's address modulo `align`. The linker aligned the variables by their link-time
    /// addresses, so a block that started at a multiple of `align` instead would misalign them.
    pub skew: usize,
}

impl Shape {
    pub fn of(template: &TlsTemplate) -> Result<Self, Error> {
        let TlsTemplate { vaddr, file_size, mem_size, align } = *template;
        if file_size > mem_size {
            return Err(Error::ImageExceedsBlock { file_size, mem_size });
        }
        // The gABI lets `p_align` be 0 for "none".
        let shape = Self::aligned(mem_size, align.max(1))?;
        let skew = (vaddr.0 % shape.align as u64) as usize;
        Ok(Self { skew, ..shape })
    }

    pub fn aligned(size: u64, align: u64) -> Result<Self, Error> {
        if !align.is_power_of_two() || align > MAX_ALIGN {
            return Err(Error::BadAlignment { align });
        }
        if size > MAX_SIZE {
            return Err(Error::TooLarge { size });
        }
        Ok(Self { size: size as usize, align: align as usize, skew: 0 })
    }

    /// The first offset from an aligned base, going up from `limit`, at which the block may start.
    pub fn at_or_above(self, limit: i64) -> i64 {
        limit + (self.skew as i64 - limit).rem_euclid(self.align as i64)
    }

    /// The same, going down.
    fn at_or_below(self, limit: i64) -> i64 {
        limit - (limit - self.skew as i64).rem_euclid(self.align as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use underpin_elf::Vaddr;

    fn template(vaddr: u64, mem_size: u64, align: u64) -> TlsTemplate {
        TlsTemplate { vaddr: Vaddr(vaddr), file_size: 0, mem_size, align }
    }

    proptest! {
        #[test]
        fn blocks_are_congruent_disjoint_and_as_near_as_possible(
            blocks in prop::collection::vec((any::<u64>(), 0..5000u64, 0..14u32), 1..12),
            variant in prop::sample::select(&[Variant::X86, Variant::AARCH64, Variant::RISCV][..]),
        ) {
            let mut layout = StaticLayout::new(variant);
            for (vaddr, size, log_align) in blocks {
                let (used, align) = (layout.size() as i64, 1i64 << log_align);
                let offset = layout.place(&template(vaddr, size, align as u64)).unwrap();
                prop_assert_eq!(offset.rem_euclid(align) as u64, vaddr % align as u64);
                let (near, far) = match variant {
                    Variant::One { .. } => (offset, offset + size as i64),
                    Variant::Two => (-offset - size as i64, -offset),
                };
                prop_assert!((0..align).contains(&(near - used)));
                prop_assert_eq!(far as u64, layout.size());
                prop_assert!(layout.align() >= align as u64);
            }
        }
    }

    #[test]
    fn a_bad_template_is_refused_and_changes_nothing() {
        let mut layout = StaticLayout::new(Variant::X86);
        let mut refused = |template| layout.place(&template).unwrap_err();
        for align in [3, MAX_ALIGN * 2] {
            assert_eq!(refused(template(0, 8, align)), Error::BadAlignment { align });
        }
        let size = u64::MAX;
        assert_eq!(refused(template(0, size, 8)), Error::TooLarge { size });
        let overfull = TlsTemplate { file_size: 9, ..template(0, 8, 8) };
        assert!(matches!(refused(overfull), Error::ImageExceedsBlock { .. }));
        assert_eq!(layout, StaticLayout::new(Variant::X86));
    }
}

//! Call frame information: how to get from a frame to its caller's.
//!
//! [`EhFrameHdr`] finds the [`Fde`] of an address in an [`EhFrame`], and the FDE gives the [`Row`]
//! of rules for that address. All of it is safe, allocates nothing, and reads x86-64, aarch64 and
//! i386 tables on any host.
//!
//! ```
//! use underpin_elf::Elf;
//! use underpin_unwind::Region;
//! use underpin_unwind::cfi::{EhFrame, EhFrameHdr};
//!
//! let file = std::fs::read(std::env::current_exe()?)?;
//! let elf = Elf::parse(&file)?;
//! let (address, bytes) = elf.eh_frame_hdr()?.ok_or("no .eh_frame_hdr")?;
//! let index = EhFrameHdr::parse(Region::new(address.0, bytes, elf.machine()))?;
//! let bytes = elf.bytes_from(underpin_elf::Vaddr(index.eh_frame()))?;
//! let eh_frame = EhFrame::new(Region::new(index.eh_frame(), bytes, elf.machine()));
//!
//! let entry = elf.header()?.entry.0;
//! let row = index.find(&eh_frame, entry)?.row_at(entry)?;
//! println!("at the entry point, the CFA is {:?}", row.cfa());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cie;
mod fde;
mod index;
mod instructions;
mod operands;
mod row;
mod usual;

pub use fde::{EhFrame, Fde};
pub use index::EhFrameHdr;
pub(crate) use instructions::{ADVANCE_LOC, Head, OFFSET, OPERAND_BITS, Packed, RESTORE, Rules};
pub use row::{CfaRule, Register, Row, Rule, SigningKey};
pub(crate) use usual::UsualFde;

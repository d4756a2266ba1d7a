//! What the C++ personality routine will say about a call site, as far as that can be known
//! without the exception. Only matching a type needs the routine itself.

use gimli::constants as dw;

use crate::error::Result;
use crate::lsda::{Action, Lsda};

/// The routine finds a call site among this many as quickly as a [`Shortcut`] is built.
const SHORT_TABLE: usize = 4;

/// What a call site does, whatever is thrown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// Zero if there is none.
    pub(crate) landing_pad: u64,
    /// The landing pad must be run even if no handler in the frame matches.
    pub(crate) cleans_up: bool,
    /// The frame stops exceptions of some types.
    pub(crate) catches: bool,
    /// The call site's action, if a [`Shortcut`] to it is safe and worth building; else zero.
    pub(crate) shortcut: u16,
}

impl Verdict {
    /// `None` if the table does not list `pc`, so that the routine will end the program.
    pub(crate) fn of(lsda: &Lsda<'_>, pc: u64) -> Result<Option<Self>> {
        let Some(site) = lsda.call_site_at(pc)? else { return Ok(None) };
        let mut verdict = Self { landing_pad: site.landing_pad().unwrap_or(0), ..Self::default() };
        // The routine keeps the LSDA's address to report a broken specification later.
        let mut keeps_lsda = false;
        for action in lsda.actions(&site) {
            match action? {
                Action::Cleanup => verdict.cleans_up = true,
                Action::Catch(_) => verdict.catches = true,
                Action::Specification(_) => (verdict.catches, keeps_lsda) = (true, true),
            }
        }
        if verdict.catches && !keeps_lsda && site.index >= SHORT_TABLE {
            verdict.shortcut = site.action.try_into().unwrap_or(0);
        }
        Ok(Some(verdict))
    }
}

/// An LSDA with a single call site, which leads to the real one's actions and types.
///
/// The routine reads call sites from the first until it finds its own, which in a large function
/// costs more than the rest of a throw. Given this in place of the real table, it reads one.
pub(crate) struct Shortcut {
    bytes: [u8; Self::SIZE],
    len: usize,
}

impl Shortcut {
    /// Four encodings or lengths, a call site's length, and four numbers of up to ten bytes.
    const SIZE: usize = 48;

    pub(crate) const fn new() -> Self {
        Self { bytes: [0; Self::SIZE], len: 0 }
    }

    /// Writes the table for `pc`, which is good only where it now is. Its offsets reach the real
    /// table from anywhere, because readers add them modulo the size of an address.
    pub(crate) fn write(
        &mut self,
        real: &Lsda<'_>,
        pc: u64,
        landing_pad: u64,
        action: u16,
    ) -> Option<&[u8]> {
        let (address, function) = (self.bytes.as_ptr().addr() as u64, real.bases.function);
        let (type_encoding, types) = real.types?;
        self.len = 0;
        self.push(dw::DW_EH_PE_omit.0);
        self.push(type_encoding.0);
        self.push_distance(address, types);
        self.push(dw::DW_EH_PE_uleb128.0);
        let length_at = self.len;
        self.push(0);
        self.push_uleb128(pc.wrapping_sub(function));
        self.push(1);
        let landing_pad = landing_pad.wrapping_sub(function);
        self.push_uleb128(landing_pad);
        self.push_distance(address, real.actions.wrapping_add(action.into()));
        self.bytes[length_at] = (self.len - length_at - 1) as u8;
        // An offset of zero would mean that there is no landing pad.
        (landing_pad != 0).then_some(&self.bytes[..self.len])
    }

    fn push(&mut self, byte: u8) {
        self.bytes[self.len] = byte;
        self.len += 1;
    }

    fn push_uleb128(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    /// The distance to `target` from the end of the number, which is padded to ten bytes.
    fn push_distance(&mut self, address: u64, target: u64) {
        let distance = target.wrapping_sub(address.wrapping_add(self.len as u64 + 10));
        (0..9).for_each(|group| self.push((distance >> (7 * group)) as u8 | 0x80));
        self.push((distance >> 63) as u8);
    }
}

//! The language-specific data area, in `.gcc_except_table`: what a function does about exceptions.
//!
//! It is Java's from/to/target/type table in another encoding. A [`CallSite`] gives from, to and
//! target. Its chain of [`Action`]s gives the types, in the order that they are tried. GCC, clang
//! and rustc all emit this format. The reader is safe and allocates nothing.
//!
//! ```
//! use underpin_unwind::lsda::{Action, Lsda};
//! use underpin_unwind::{Machine, Pointer, Region};
//!
//! // `try { bar(); } catch (T) {}` in a function at 0x1000, with T's type_info at 0x5000.
//! let bytes = [0xff, 0x03, 12, 0x01, 4, 4, 5, 0x20, 1, 1, 0, 0x00, 0x50, 0, 0];
//! let lsda = Lsda::parse(Region::new(0x2000, &bytes, Machine::X86_64), 0x1000)?;
//! let site = lsda.call_site_at(0x1008)?.expect("the call is in the table");
//! assert_eq!(site.landing_pad(), Some(0x1020));
//! assert_eq!(lsda.actions(&site).next(), Some(Ok(Action::Catch(1))));
//! assert_eq!(lsda.type_entry(1)?, Some(Pointer::Direct(0x5000)));
//! # Ok::<(), underpin_unwind::Error>(())
//! ```

use core::{iter, ops::Range};

use gimli::constants::{self as dw, DwEhPe};

use crate::cursor::{Bases, Cursor};
use crate::error::{ErrorKind, Result};
use crate::{Pointer, Region};

/// An action chain that is longer than this is taken for a cycle.
const MAX_ACTIONS: usize = 1 << 16;

/// One function's exception table.
#[derive(Clone, Copy, Debug)]
pub struct Lsda<'a> {
    region: Region<'a>,
    address: u64,
    bases: Bases,
    landing_pad_base: u64,
    /// The type table's encoding and its *end*: it is indexed backwards from there.
    types: Option<(DwEhPe, u64)>,
    site_encoding: DwEhPe,
    sites: u64,
    /// The action table, which is also the end of the call-site table.
    actions: u64,
}

/// A range of instructions that may throw, and where control goes if they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite {
    start: u64,
    end: u64,
    landing_pad: Option<u64>,
    /// One more than the offset of the first action, or zero for a plain cleanup.
    action: u64,
}

/// One thing that a landing pad does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Runs destructors, and lets the exception go on.
    Cleanup,
    /// Catches the type that [`Lsda::type_entry`] gives for this number.
    Catch(u64),
    /// Stops any exception but those that [`Lsda::specification`] lists for this number.
    Specification(u64),
}

impl CallSite {
    /// The instructions.
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// `None` if an exception passes through with nothing to do.
    pub fn landing_pad(&self) -> Option<u64> {
        self.landing_pad
    }
}

impl<'a> Lsda<'a> {
    /// Reads the header at the start of `region`. `function` is the start of the FDE's range.
    ///
    /// # Errors
    ///
    /// If the header is malformed or cut short.
    pub fn parse(region: Region<'a>, function: u64) -> Result<Self> {
        Self::parse_at(region, region.address(), Bases { function, ..Bases::default() })
    }

    #[inline(always)]
    pub(crate) fn parse_at(region: Region<'a>, address: u64, bases: Bases) -> Result<Self> {
        let mut cursor = region.cursor(address);
        let past = |cursor: &mut Cursor<'_>| Ok(cursor.uleb128()?.wrapping_add(cursor.address));
        let landing_pad_base = match cursor.encoding()? {
            Some(encoding) => cursor.address(encoding, bases)?,
            None => bases.function,
        };
        let types = match cursor.encoding()? {
            Some(encoding) => Some((encoding, past(&mut cursor)?)),
            None => None,
        };
        let site_encoding = DwEhPe(cursor.byte()?);
        let actions = past(&mut cursor)?;
        let sites = cursor.address;
        if actions < sites {
            return Err(ErrorKind::BadLsda.at(address));
        }
        Ok(Self { region, address, bases, landing_pad_base, types, site_encoding, sites, actions })
    }

    /// The call sites, in order of address. An error is the last item.
    pub fn call_sites(&self) -> impl Iterator<Item = Result<CallSite>> {
        let mut next = Some(self.region.cursor(self.sites));
        iter::from_fn(move || {
            let mut cursor = next.take().filter(|cursor| cursor.address < self.actions)?;
            let site = self.read_call_site(&mut cursor);
            Some(site.inspect(|_| next = Some(cursor)))
        })
    }

    #[inline(always)]
    fn read_call_site(&self, cursor: &mut Cursor<'_>) -> Result<CallSite> {
        let mut offset = || match self.site_encoding {
            dw::DW_EH_PE_uleb128 => cursor.uleb128(),
            encoding => cursor.address(encoding, Bases::default()),
        };
        let start = self.region.add(self.bases.function, offset()?);
        let (end, pad) = (start.saturating_add(offset()?), offset()?);
        let landing_pad = (pad != 0).then(|| self.region.add(self.landing_pad_base, pad));
        Ok(CallSite { start, end, landing_pad, action: cursor.uleb128()? })
    }

    /// The call site that covers `pc`. `None` means that nothing there should throw: C++ calls
    /// `std::terminate`. For a frame that is in a call, ask for its return address minus one.
    ///
    /// # Errors
    ///
    /// If a call site on the way cannot be read.
    #[inline(always)]
    pub fn call_site_at(&self, pc: u64) -> Result<Option<CallSite>> {
        let mut cursor = self.region.cursor(self.sites);
        while cursor.address < self.actions {
            let site = self.read_call_site(&mut cursor)?;
            if pc < site.end {
                return Ok((pc >= site.start).then_some(site));
            }
        }
        Ok(None)
    }

    /// The call site with this number, from 1, in a table for `setjmp` exceptions. Those list no
    /// instructions, and a landing pad is a number from 1 too. `None` means what it does above.
    ///
    /// # Errors
    ///
    /// If a call site on the way cannot be read.
    pub fn numbered_call_site(&self, number: u64) -> Result<Option<CallSite>> {
        let mut cursor = self.region.cursor(self.sites);
        for count in 1..=number {
            if cursor.address >= self.actions {
                break;
            }
            let (pad, action) = (cursor.uleb128()?, cursor.uleb128()?);
            if count == number {
                return Ok(Some(CallSite {
                    start: 0,
                    end: 0,
                    landing_pad: pad.checked_add(1),
                    action,
                }));
            }
        }
        Ok(None)
    }

    /// What a call site's landing pad does, in order; nothing if it has none. An error is the
    /// last item.
    pub fn actions(&self, site: &CallSite) -> impl Iterator<Item = Result<Action>> + use<'_, 'a> {
        let mut next = site.landing_pad.map(|_| self.actions.wrapping_add(site.action));
        let (plain_cleanup, mut count) = (site.action == 0, 0);
        let mut advance = move || {
            let Some(after_first_byte) = next.take() else { return Ok(None) };
            if plain_cleanup {
                return Ok(Some(Action::Cleanup));
            }
            count += 1;
            if count > MAX_ACTIONS {
                return Err(ErrorKind::BadLsda.at(self.address));
            }
            let mut cursor = self.region.cursor(after_first_byte.wrapping_sub(1));
            let (filter, link, distance) = (cursor.sleb128()?, cursor.address, cursor.sleb128()?);
            next = (distance != 0).then(|| link.wrapping_add_signed(distance).wrapping_add(1));
            Ok(Some(match filter {
                0 => Action::Cleanup,
                1.. => Action::Catch(filter.unsigned_abs()),
                _ => Action::Specification(filter.unsigned_abs()),
            }))
        };
        iter::from_fn(move || advance().transpose())
    }

    /// The `std::type_info` with this number, or `None` for `catch (...)`. In a file, an absolute
    /// entry that a relocation has yet to fill is `None` too: see [`Lsda::type_entry_address`].
    ///
    /// # Errors
    ///
    /// If there is no such entry, or it cannot be read.
    pub fn type_entry(&self, number: u64) -> Result<Option<Pointer>> {
        let (encoding, _) = self.type_table(number)?;
        self.region.cursor(self.type_entry_address(number)?).pointer(encoding, self.bases)
    }

    /// Where the type table's entry with this number is.
    ///
    /// # Errors
    ///
    /// If the number is zero or too large, or there is no table with entries of a fixed size.
    pub fn type_entry_address(&self, number: u64) -> Result<u64> {
        let (encoding, end) = self.type_table(number)?;
        let size = self.region.size_of(encoding).ok_or(ErrorKind::BadEncoding.at(self.address))?;
        let address = number.checked_mul(size).and_then(|distance| end.checked_sub(distance));
        address.ok_or(ErrorKind::BadLsda.at(self.address))
    }

    /// The types that an exception specification allows, as numbers for [`Lsda::type_entry`]. The
    /// list is empty for `throw()`. An error is the last item.
    pub fn specification(&self, number: u64) -> impl Iterator<Item = Result<u64>> {
        let first = self.type_table(number).map(|(_, end)| end.wrapping_add(number - 1));
        let mut next = Some(first.map(|address| self.region.cursor(address)));
        let mut advance = move || {
            let Some(mut cursor) = next.take().transpose()? else { return Ok(None) };
            let entry = Some(cursor.uleb128()?).filter(|&entry| entry != 0);
            next = entry.map(|_| Ok(cursor));
            Ok(entry)
        };
        iter::from_fn(move || advance().transpose())
    }

    fn type_table(&self, number: u64) -> Result<(DwEhPe, u64)> {
        self.types.filter(|_| number != 0).ok_or(ErrorKind::BadLsda.at(self.address))
    }
}

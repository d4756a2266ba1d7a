//! Symbol versions (Linux Standard Base, "Symbol Versioning"): those an object defines, those it
//! needs, and which one each dynamic symbol has.

use core::{ffi::CStr, iter};

use object::{Pod, elf};

use crate::error::Result;
use crate::header::{LE, Le};
use crate::span::Span;
use crate::{Dynamic, Error, Part};

const SHORT: Error = Error::Malformed(Part::Versions, "it runs past its segment");
const HIDDEN: u16 = elf::VERSYM_HIDDEN.0;

/// A version that an object defines or needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version<'a> {
    /// The number by which this object's symbols refer to it.
    pub index: u16,
    /// Its name, such as `GLIBC_2.34`.
    pub name: &'a CStr,
    /// The hash of the name, as the file gives it.
    pub hash: u32,
    /// The library it is needed from; `None` for a version that this object defines.
    pub library: Option<&'a CStr>,
    /// Whether the object can do without it.
    pub weak: bool,
}

/// The version of one dynamic symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolVersion(pub(crate) u16);

impl SymbolVersion {
    pub(crate) const NONE: Self = Self(1);

    /// The [`Version::index`], or `None` for a symbol with no version.
    #[inline]
    pub fn index(self) -> Option<u16> {
        Some(self.0 & !HIDDEN).filter(|&index| index > 1)
    }

    /// Whether this is an older definition (`name@VERSION`), not the default (`name@@VERSION`).
    #[inline]
    pub fn is_hidden(self) -> bool {
        self.0 & HIDDEN != 0
    }
}

/// An object's two lists of versions. Iterating reads the lists each time, so a loader collects
/// them once.
#[derive(Clone, Copy, Debug)]
pub struct Versions<'a> {
    defined: Option<Span<'a>>,
    needed: Option<Span<'a>>,
    defined_count: u8,
    strings: Span<'a>,
}

impl<'a> Dynamic<'a> {
    /// The versions that the object defines and needs.
    pub fn versions(&self) -> Result<Versions<'a>> {
        Ok(Versions {
            defined: self.open_table(Part::Versions, elf::DT_VERDEF)?,
            needed: self.open_table(Part::Versions, elf::DT_VERNEED)?,
            defined_count: self.value(elf::DT_VERDEFNUM).unwrap_or(0).min(255) as u8,
            strings: self.strings,
        })
    }
}

impl<'a> Versions<'a> {
    /// The versions it defines, without the base entry that only repeats the object's name.
    pub fn defined(&self) -> impl Iterator<Item = Result<Version<'a>>> + use<'a> {
        let versions = *self;
        list(self.defined, |raw: &elf::Verdef<Le>| raw.vd_next.get(LE))
            .filter(|entry| !matches!(entry, Ok((raw, _)) if raw.vd_flags.get(LE).0 & elf::VER_FLG_BASE.0 != 0))
            .map(move |entry| {
                let (raw, here) = entry?;
                let aux: elf::Verdaux<Le> = here.read(raw.vd_aux.get(LE).into()).ok_or(SHORT)?;
                Ok(Version {
                    index: raw.vd_ndx.get(LE).0 & !HIDDEN,
                    name: versions.string(aux.vda_name.get(LE))?,
                    hash: raw.vd_hash.get(LE),
                    library: None,
                    weak: raw.vd_flags.get(LE).0 & elf::VER_FLG_WEAK.0 != 0,
                })
            })
    }

    /// The versions it needs from other libraries.
    pub fn needed(&self) -> impl Iterator<Item = Result<Version<'a>>> + use<'a> {
        let versions = *self;
        let libraries = list(self.needed, |raw: &elf::Verneed<Le>| raw.vn_next.get(LE));
        let all = libraries.flat_map(move |library| {
            // An unreadable library gets an empty list, whose one item is the error.
            let first = library.ok().and_then(|(raw, here)| here.skip(raw.vn_aux.get(LE).into()));
            let file = library.and_then(|(raw, _)| versions.string(raw.vn_file.get(LE)));
            let next = |raw: &elf::Vernaux<Le>| raw.vna_next.get(LE);
            list(Some(first.unwrap_or_default()), next).map(move |entry| {
                let (raw, _) = entry?;
                Ok(Version {
                    index: raw.vna_other.get(LE).0 & !HIDDEN,
                    name: versions.string(raw.vna_name.get(LE))?,
                    hash: raw.vna_hash.get(LE),
                    library: Some(file?),
                    weak: raw.vna_flags.get(LE).0 & elf::VER_FLG_WEAK.0 != 0,
                })
            })
        });
        // Libraries can share a list, which would make this quadratic; indices have only 15 bits.
        all.take(usize::from(HIDDEN))
    }

    /// A guess at how many indices are in use, for sizing a table.
    #[doc(hidden)]
    pub fn count_hint(&self) -> usize {
        usize::from(self.defined_count) + 8
    }

    /// The version with an index, from either list.
    pub fn get(&self, index: u16) -> Result<Version<'a>> {
        self.defined()
            .chain(self.needed())
            .find(|version| version.as_ref().map_or(true, |version| version.index == index))
            .unwrap_or(Err(Error::OutsideTable(Part::Versions, index.into())))
    }

    fn string(&self, offset: u32) -> Result<&'a CStr> {
        self.strings.string(offset.into()).ok_or(Error::OutsideTable(Part::Strings, offset.into()))
    }
}

/// A list whose entries each give the distance to the next, with 0 for the last. Distances only
/// lead forward, so it ends. Each entry comes with the span that starts at it.
fn list<'a, T: Pod>(
    mut rest: Option<Span<'a>>,
    distance: impl Fn(&T) -> u32,
) -> impl Iterator<Item = Result<(T, Span<'a>)>> {
    iter::from_fn(move || {
        let here = rest.take()?;
        let Some(entry) = here.read(0) else {
            return Some(Err(SHORT));
        };
        rest = match distance(&entry) {
            0 => None,
            distance => Some(here.skip(distance.into()).unwrap_or_default()),
        };
        Some(Ok((entry, here)))
    })
}

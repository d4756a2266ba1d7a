//! A class's bases, from its `std::type_info` (Itanium C++ ABI, 2.9.5), with no recursion.

use super::library::Word;
use super::{Class, Error, Library};
use underpin_elf::{Pointee, Vaddr};

const MAX_DEPTH: usize = 64;
const MAX_BASES: usize = 1 << 16;

/// Flags in the byte below a base's offset.
const VIRTUAL: i64 = 1;
const PUBLIC: i64 = 2;

/// A direct or indirect base of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Base<'a> {
    /// Its mangled name.
    pub name: &'a [u8],
    /// Where it is in an object of the whole class.
    pub offset: u64,
    /// 1 for a direct base, 2 for a direct base of that, and so on.
    pub depth: usize,
    /// Whether the class that lists it inherits it virtually.
    pub is_virtual: bool,
    /// Whether the class that lists it inherits it publicly.
    pub is_public: bool,
    /// Whether its RTTI is in another library, so that its own bases are not listed.
    pub is_imported: bool,
}

/// A class's `type_info`.
#[derive(Clone, Copy)]
pub(super) struct TypeInfo<'a> {
    pub name: &'a [u8],
    record: Record,
}

#[derive(Clone, Copy)]
enum Record {
    Imported,
    NoBase,
    /// One public base at offset 0, whose pointer is at this address.
    OneBase(Vaddr),
    /// This many pairs of a pointer and a word of offset and flags.
    Bases(Vaddr, u32),
}

impl<'a> TypeInfo<'a> {
    pub fn read(library: &Library<'a>, pointer: Pointee<'a>) -> Result<Self, Error> {
        let malformed = Error::TypeInfo(pointer.address.unwrap_or_default());
        let Some(at) = pointer.address.filter(|&at| !library.is_copy(at)) else {
            let name = library.names(pointer).find_map(|name| name.strip_prefix(b"_ZTI"));
            return Ok(TypeInfo { name: name.ok_or(malformed)?, record: Record::Imported });
        };
        let Word::Pointer(vtable) = library.word(at)? else { return Err(malformed) };
        let after_name = library.step(at, 2);
        let record = match runtime_class(library, vtable).ok_or(malformed)? {
            b"N10__cxxabiv117__class_type_infoE" => Record::NoBase,
            b"N10__cxxabiv120__si_class_type_infoE" => Record::OneBase(after_name),
            b"N10__cxxabiv121__vmi_class_type_infoE" => {
                // Two 32-bit fields come first: flags, and the count.
                let count = library.elf().bytes(after_name.offset(4), 4)?.as_chunks().0[0];
                Record::Bases(after_name.offset(8), u32::from_le_bytes(count))
            }
            // libstdc++ has its own subclass of this record, for one exception class.
            b"St19__iosfail_type_info" => Record::OneBase(after_name),
            _ => return Err(malformed),
        };
        Ok(TypeInfo { name: name_in(library, at).ok_or(malformed)?, record })
    }

    pub fn is_local(&self) -> bool {
        !matches!(self.record, Record::Imported)
    }

    /// A direct base, with its offset and flags.
    fn base(&self, library: &Library<'a>, index: u32) -> Result<Option<(Self, i64)>, Error> {
        let (at, flags) = match self.record {
            Record::OneBase(at) if index == 0 => (at, PUBLIC),
            Record::Bases(first, count) if index < count => {
                let at = library.step(first, 2 * i64::from(index));
                (at, library.number(library.step(at, 1))?)
            }
            _ => return Ok(None),
        };
        let Word::Pointer(base) = library.word(at)? else { return Err(Error::TypeInfo(at)) };
        Ok(Some((TypeInfo::read(library, base)?, flags)))
    }
}

/// The name in the `type_info` at `at`, without the `*` by which g++ marks a local class.
fn name_in<'a>(library: &Library<'a>, at: Vaddr) -> Option<&'a [u8]> {
    let Ok(Word::Pointer(name)) = library.word(library.step(at, 1)) else { return None };
    let Some(address) = name.address else { return name.symbol?.strip_prefix(b"_ZTS") };
    let name = library.elf().string(address).ok()?.to_bytes();
    Some(name.strip_prefix(b"*").unwrap_or(name))
}

/// The class of a `type_info`, given its vtable pointer: from that vtable's symbol or, where the
/// C++ runtime is linked in and stripped, from that vtable's own RTTI.
fn runtime_class<'a>(library: &Library<'a>, vtable: Pointee<'a>) -> Option<&'a [u8]> {
    let mut start = vtable;
    start.address = vtable.address.map(|at| library.step(at, -2));
    library.names(start).find_map(|name| name.strip_prefix(b"_ZTV")).or_else(|| {
        match library.word(library.step(vtable.address?, -1)).ok()? {
            Word::Pointer(type_info) => name_in(library, type_info.address?),
            Word::Number(_) => None,
        }
    })
}

/// A class on the path from the whole class down to the base in hand.
#[derive(Clone, Copy)]
struct Frame<'a> {
    type_info: TypeInfo<'a>,
    offset: u64,
    next_base: u32,
}

pub(super) struct Bases<'l, 'a> {
    class: Class<'l, 'a>,
    /// The whole class's `type_info`, until the walk begins.
    root: Option<Pointee<'a>>,
    path: [Frame<'a>; MAX_DEPTH + 1],
    depth: usize,
    count: usize,
}

impl<'l, 'a> Bases<'l, 'a> {
    pub fn new(class: Class<'l, 'a>) -> Self {
        let type_info = TypeInfo { name: &[], record: Record::NoBase };
        let path = [Frame { type_info, offset: 0, next_base: 0 }; MAX_DEPTH + 1];
        Bases { class, root: class.vtable.type_info, path, depth: 0, count: 0 }
    }

    fn advance(&mut self) -> Result<Option<Base<'a>>, Error> {
        let library = self.class.library();
        if let Some(root) = self.root.take() {
            self.path[0].type_info = TypeInfo::read(library, root)?;
            self.depth = 1;
        }
        while let Some(derived) = self.path[..self.depth].last_mut() {
            let Some((type_info, flags)) = derived.type_info.base(library, derived.next_base)?
            else {
                self.depth -= 1;
                continue;
            };
            derived.next_base += 1;
            let (derived, depth) = (derived.offset, self.depth);
            self.count += 1;
            if depth > MAX_DEPTH || self.count > MAX_BASES {
                let root = self.class.vtable.type_info.and_then(|root| root.address);
                return Err(Error::TooManyBases(root.unwrap_or_default()));
            }
            let offset = self.offset_of_base(derived, flags)?;
            self.path[depth] = Frame { type_info, offset, next_base: 0 };
            self.depth += 1;
            return Ok(Some(Base {
                name: type_info.name,
                offset,
                depth,
                is_virtual: flags & VIRTUAL != 0,
                is_public: flags & PUBLIC != 0,
                is_imported: !type_info.is_local(),
            }));
        }
        Ok(None)
    }

    /// A virtual base's place depends on the whole class, so its record says only where in the
    /// derived class's vtable to find the offset.
    fn offset_of_base(&self, derived: u64, flags: i64) -> Result<u64, Error> {
        let malformed = Error::Vtable(self.class.vtable.first);
        let mut distance = flags >> 8;
        if flags & VIRTUAL != 0 {
            let table = self.class.table_at(derived)?.ok_or(malformed)?;
            distance = self.class.library().number(table.address().offset(distance as u64))?;
        }
        derived.checked_add_signed(distance).ok_or(malformed)
    }
}

impl<'a> Iterator for Bases<'_, 'a> {
    type Item = Result<Base<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.depth = 0).transpose()
    }
}

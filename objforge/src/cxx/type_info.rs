//! Builds a class's `std::type_info` at compile time (Itanium C++ ABI, 2.9.5).

use super::declaration::Declaration;
use super::each;
use super::vtable::Word;
use core::mem::offset_of;

// A `type_info` is itself a C++ object, of one of three classes of the C++ runtime.
unsafe extern "C" {
    #[link_name = "_ZTVN10__cxxabiv117__class_type_infoE"]
    static NO_BASE: [Word; 3];
    #[link_name = "_ZTVN10__cxxabiv120__si_class_type_infoE"]
    static ONE_BASE: [Word; 3];
    #[link_name = "_ZTVN10__cxxabiv121__vmi_class_type_infoE"]
    static MANY_BASES: [Word; 3];
}

/// A class flag: some base occurs twice.
const REPEATED_BASE: usize = 1;
/// A base flag, in the byte below its offset.
const PUBLIC: usize = 2;

/// Stands between a record and its name, where no C++ compiler puts anything like it.
const FORGED: [u8; 8] = *b"objforge";
const SMALLEST_PAGE: usize = 4096;

/// A `type_info` of `WORDS` words, with its name of `NAME` bytes.
#[repr(C)]
pub struct TypeInfo<const WORDS: usize, const NAME: usize> {
    record: [Word; WORDS],
    mark: [u8; 8],
    name: [u8; NAME],
}

impl Declaration {
    /// The length of the class's `type_info`.
    pub const fn type_info_words(&self) -> usize {
        match self.bases.len() {
            0 => 2,
            1 => 3,
            bases => 3 + 2 * bases,
        }
    }

    /// Whether `base`, at `offset`, or any base of it, also occurs earlier in this class.
    const fn repeats(&self, base: &Declaration, offset: usize) -> bool {
        each!(index, inner in base.bases => {
            if self.repeats(inner, offset + base.base_offset(index)) {
                return true;
            }
        });
        !self.is_first(base, offset)
    }
}

impl<const WORDS: usize, const NAME: usize> TypeInfo<WORDS, NAME> {
    /// The record of `class`, which will be at `this`, given those of its direct `bases`.
    pub const fn new(this: *const Self, class: &Declaration, bases: &[Word]) -> Self {
        assert!(offset_of!(Self, name) <= SMALLEST_PAGE, "too many direct bases");
        let mut record = [Word::number(0); WORDS];
        let vtable = match bases {
            [] => &raw const NO_BASE,
            [base] => {
                record[2] = *base;
                &raw const ONE_BASE
            }
            _ => {
                let flags = if class.repeats(class, 0) { REPEATED_BASE } else { 0 };
                record[2] = Word::number(bases.len() << 32 | flags);
                each!(index, base in bases => {
                    record[3 + 2 * index] = *base;
                    record[4 + 2 * index] = Word::number(class.base_offset(index) << 8 | PUBLIC);
                });
                &raw const MANY_BASES
            }
        };
        record[0] = Word(vtable.cast::<Word>().wrapping_add(2).cast());
        record[1] = Word(this.wrapping_byte_add(offset_of!(Self, name)).cast());

        let mut name = [0; NAME];
        name.split_at_mut(NAME - 1).0.copy_from_slice(class.name.as_bytes());
        TypeInfo { record, mark: FORGED, name }
    }
}

/// Whether this crate built the `type_info` at `record`.
///
/// # Safety
/// `record` is a `std::type_info`.
pub(super) unsafe fn is_forged(record: *const Word) -> bool {
    // SAFETY: every `type_info` has its name in its second word.
    let name = unsafe { record.add(1).read() }.0.cast::<[u8; 8]>();
    let distance = name.addr().wrapping_sub(record.addr());
    // SAFETY: the bytes lie between two mapped addresses too close to have a hole between them.
    // The read is volatile because, if C++ made the record, they belong to no object that we know.
    (offset_of!(TypeInfo<2, 1>, name)..=SMALLEST_PAGE).contains(&distance)
        && unsafe { name.wrapping_sub(1).read_volatile() } == FORGED
}

//! One vtable, and its slots.

use super::library::Word;
use super::{Error, Library};
use core::fmt;
use underpin_elf::{Pointee, Text, Vaddr};

/// The slots that one of an object's vtable pointers points to.
#[derive(Clone, Copy)]
pub struct Table<'l, 'a> {
    library: &'l Library<'a>,
    offset: u64,
    address: Vaddr,
    slots: usize,
    /// Whether the zeroes that follow it could be empty slots.
    is_open: bool,
}

impl<'l, 'a> Table<'l, 'a> {
    pub(super) fn new(
        library: &'l Library<'a>,
        offset: u64,
        address: Vaddr,
        slots: usize,
        is_open: bool,
    ) -> Self {
        Table { library, offset, address, slots, is_open }
    }

    /// Whether `slot`, though past its known end, could be an empty slot of it.
    #[allow(dead_code, reason = "`cxx` is not built for every target")]
    pub(crate) fn may_go_on_empty_to(&self, slot: usize) -> bool {
        let word = |index| self.library.word(self.library.step(self.address, index as i64));
        self.is_open
            && slot >= self.slots
            && (self.slots..=slot).all(|index| word(index) == Ok(Word::Number(0)))
    }

    /// Where the vtable pointer is in the object.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// What it points to: the address of the first slot.
    pub fn address(&self) -> Vaddr {
        self.address
    }

    /// The slots, in order.
    pub fn slots(
        &self,
    ) -> impl ExactSizeIterator<Item = Result<Slot<'l, 'a>, Error>> + use<'l, 'a> {
        let Table { library, address, .. } = *self;
        (0..self.slots).map(move |index| {
            let function = match library.word(library.step(address, index as i64))? {
                Word::Pointer(pointer) => pointer,
                Word::Number(0) => Pointee::default(),
                Word::Number(_) => return Err(Error::Vtable(address)),
            };
            Ok(Slot { library, function })
        })
    }
}

/// A virtual function.
#[derive(Clone, Copy)]
pub struct Slot<'l, 'a> {
    library: &'l Library<'a>,
    function: Pointee<'a>,
}

impl<'l, 'a> Slot<'l, 'a> {
    /// The function's address. `None` if it is in another library, or the slot is null.
    pub fn address(&self) -> Option<Vaddr> {
        self.function.address
    }

    /// The function's mangled name. `None` if that was stripped, or the slot is null.
    pub fn symbol(&self) -> Option<&'a [u8]> {
        self.symbols().next()
    }

    /// All its names: a compiler may give functions with the same code one address.
    pub fn symbols(&self) -> impl Iterator<Item = &'a [u8]> + use<'l, 'a> {
        self.library.names(self.function)
    }

    /// Whether a relocation names the function, so that [`symbol`](Self::symbol) is certainly the
    /// slot's own. If not, that is only a name of its address.
    pub fn is_bound_by_name(&self) -> bool {
        self.function.symbol.is_some()
    }

    /// Whether the slot is empty, as g++ leaves those of an abstract class's destructor.
    pub fn is_null(&self) -> bool {
        self.function == Pointee::default()
    }

    /// Whether the function cannot be called: it is pure or deleted, or the slot is null.
    pub fn is_pure(&self) -> bool {
        let stubs: [&[u8]; 2] = [b"__cxa_pure_virtual", b"__cxa_deleted_virtual"];
        self.is_null() || self.symbols().any(|symbol| stubs.contains(&symbol))
    }
}

impl fmt::Debug for Table<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table(offset {}, {} slots at {})", self.offset, self.slots, self.address)
    }
}

impl fmt::Debug for Slot<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slot({:?} at {:?})", self.symbol().map(Text), self.address())
    }
}

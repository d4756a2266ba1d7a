//! What a C++ class declares, and what follows from it at compile time: the offsets of its bases
//! and members (Itanium C++ ABI, 2.4), and the slot of each function (2.5.2).
//!
//! Every class here has a vtable and no virtual base, so the first base is always the primary one:
//! it lies at offset 0 and shares its vtable pointer.

use super::entry::Entry;
use super::inherit::Code;
use super::vtable::Word;
use super::{Member, each};
use core::alloc::Layout;
use core::any::TypeId;

/// `dyn Trait`, for a trait with [`#[interface]`](macro@super::interface).
///
/// # Safety
/// Only that macro implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not declared with `#[cxx::interface]`")]
pub unsafe trait Interface: 'static {
    #[doc(hidden)]
    const DECLARATION: &'static Declaration;
    #[doc(hidden)]
    const TYPE_INFO: Word;
    #[doc(hidden)]
    const CODE: &'static Code;

    /// Runs the C++ destructor of the base at `this`, if the trait names one.
    #[doc(hidden)]
    unsafe fn destroy(this: *mut u8);
}

/// Describes a data member.
pub const fn member<T: Member>() -> Layout {
    Layout::new::<T>()
}

/// A C++ class.
pub struct Declaration {
    /// Its mangled name.
    pub name: &'static str,
    /// Its size without tail padding, which a derived class reuses.
    pub size: usize,
    /// Its alignment.
    pub align: usize,
    /// The offsets of its bases, if they were given and are not to be worked out.
    base_offsets: &'static [usize],
    /// The Rust type that declares it.
    pub(super) type_id: TypeId,
    pub(super) bases: &'static [&'static Declaration],
    pub(super) entries: &'static [Entry],
    members: &'static [Layout],
    /// The length of its primary vtable.
    pub(super) slots: usize,
    /// Whether it or any base has a virtual destructor.
    pub(super) has_destructor: bool,
    /// Whether it or any base has a data member.
    pub has_members: bool,
    /// Whether its trait or that of any base demands `Sync`.
    is_sync: bool,
    /// Whether a class that derives from it runs any C++ code of it or of its bases.
    pub(super) has_code: bool,
    /// Whether it or any base is not valid until a C++ constructor has run.
    pub needs_constructor: bool,
}

/// A class within another.
#[derive(Clone, Copy)]
pub(super) struct Subobject {
    pub offset: usize,
    pub type_id: TypeId,
}

impl Declaration {
    /// Lays out the class that `T` declares.
    pub const fn new<T: ?Sized + 'static>(
        name: &'static str,
        bases: &'static [&'static Declaration],
        entries: &'static [Entry],
        members: &'static [Layout],
    ) -> Self {
        let mut this = Self {
            name,
            size: 0,
            align: align_of::<Word>(),
            base_offsets: &[],
            type_id: TypeId::of::<T>(),
            bases,
            entries,
            members,
            slots: 0,
            has_destructor: false,
            has_members: !members.is_empty(),
            is_sync: false,
            has_code: false,
            needs_constructor: false,
        };
        assert!(
            !bases.is_empty() || !entries.is_empty(),
            "a class needs a virtual function or a base that has one"
        );
        each!(index, base in bases => {
            assert!(base.find(name).is_none(), "a class cannot have the name of one of its bases");
            each!(earlier, other in bases => {
                let repeated = earlier < index && same(base.name, other.name);
                assert!(!repeated, "a class cannot list a base twice");
            });
            this.has_destructor |= base.has_destructor;
            this.has_members |= base.has_members;
            this.is_sync |= base.is_sync;
            this.has_code |= base.has_code;
            this.needs_constructor |= base.needs_constructor;
            if base.align > this.align {
                this.align = base.align;
            }
        });
        let destructors = this.destructors_before(entries.len());
        assert!(destructors <= 1, "a class has one destructor");
        this.has_destructor |= destructors == 1;
        this.size = this.members_end(members.len());
        this.slots = this.slot_of(entries.len()) + 2 * this.appends_destructor() as usize;
        this
    }

    /// Completes the declaration of a trait, which may list `Sync` among its supertraits.
    pub const fn of_interface(mut self, lists_sync: bool) -> Self {
        self.is_sync |= lists_sync;
        assert!(
            !(self.is_sync && self.has_members),
            "an interface that is `Sync` cannot have or inherit data members: they are `Cell`s"
        );
        self
    }

    /// Records that the trait names C++ code, and whether a constructor must run.
    pub const fn with_code(mut self, needs_constructor: bool) -> Self {
        self.has_code = true;
        self.needs_constructor |= needs_constructor;
        self
    }

    /// Takes the layout that the C++ compiler gave, for a class with parts that the trait leaves out.
    pub const fn laid_out(mut self, size: usize, align: usize, bases: &'static [usize]) -> Self {
        assert!(align.is_power_of_two() && align >= self.align, "a class cannot be so aligned");
        assert!(bases.len() == self.bases.len(), "give an offset for each base");
        let mut end = 0;
        each!(index, base in self.bases => {
            let offset = bases[index];
            let fits = offset >= end && offset.is_multiple_of(base.align) && (index > 0 || offset == 0);
            assert!(fits, "a base cannot lie at that offset");
            end = offset + base.size;
        });
        assert!(size >= end && size >= size_of::<Word>(), "the size is too small for the class");
        (self.size, self.align, self.base_offsets) = (size, align, bases);
        self
    }

    /// How many words cover [`size`](Self::size).
    pub const fn words(&self) -> usize {
        self.size.div_ceil(size_of::<Word>())
    }

    /// The offset of a direct base.
    pub const fn base_offset(&self, index: usize) -> usize {
        match index {
            0 => 0,
            _ if !self.base_offsets.is_empty() => self.base_offsets[index],
            _ => {
                let end = self.base_offset(index - 1) + self.bases[index - 1].size;
                end.next_multiple_of(self.bases[index].align)
            }
        }
    }

    /// A direct base.
    pub(super) const fn direct(&self, index: usize) -> Subobject {
        Subobject { offset: self.base_offset(index), type_id: self.bases[index].type_id }
    }

    /// The offset of a data member.
    pub const fn member_offset(&self, index: usize) -> usize {
        self.members_end(index).next_multiple_of(self.members[index].align())
    }

    /// Where the bases and the first `count` members end.
    const fn members_end(&self, count: usize) -> usize {
        let mut end = match self.bases {
            [] => size_of::<Word>(),
            [others @ .., last] => self.base_offset(others.len()) + last.size,
        };
        each!(index, member in self.members.split_at(count).0 => {
            end = end.next_multiple_of(member.align()) + member.size();
        });
        end
    }

    /// The slot of an entry in the primary vtable.
    pub const fn slot_of(&self, entry: usize) -> usize {
        let mut slot = if let [primary, ..] = self.bases { primary.slots } else { 0 };
        each!(index, earlier in self.entries.split_at(entry).0 => {
            slot += match earlier {
                Entry::Destructor => 2 * !self.inherits_destructor() as usize,
                Entry::Method(_) => 1,
                Entry::Override(it) => it.has_slot as usize,
            };
        });
        slot
    }

    const fn destructors_before(&self, entry: usize) -> usize {
        let mut count = 0;
        each!(index, earlier in self.entries.split_at(entry).0 => {
            count += matches!(earlier, Entry::Destructor) as usize;
        });
        count
    }

    /// Whether the primary base already has slots for the destructor.
    pub(super) const fn inherits_destructor(&self) -> bool {
        matches!(self.bases, [primary, ..] if primary.has_destructor)
    }

    /// Whether an implicit destructor, virtual because a later base's is, takes the last two slots.
    pub(super) const fn appends_destructor(&self) -> bool {
        self.has_destructor
            && !self.inherits_destructor()
            && self.destructors_before(self.entries.len()) == 0
    }

    /// What a slot of the primary vtable holds, and whether it is a destructor's second.
    pub(super) fn entry_at(&self, slot: usize) -> (Entry, bool) {
        if let Some(primary) = self.bases.first().filter(|primary| slot < primary.slots) {
            return primary.entry_at(slot);
        }
        let declared = self.entries.len();
        let index = (0..declared).find(|&index| slot < self.slot_of(index + 1));
        let entry = index.map_or(Entry::Destructor, |index| self.entries[index].original());
        (entry, slot > self.slot_of(index.unwrap_or(declared)))
    }

    /// The class that one of its vtable pointers is for, and that pointer's offset. 0 is its own.
    pub(super) fn table(&'static self, mut index: usize) -> Option<(&'static Self, usize)> {
        if index == 0 {
            return Some((self, 0));
        }
        for (position, base) in self.bases.iter().enumerate() {
            match base.table(index) {
                Some((class, offset)) => return Some((class, self.base_offset(position) + offset)),
                None => index -= base.tables(),
            }
        }
        None
    }

    fn tables(&self) -> usize {
        self.bases.iter().map(|base| base.tables()).sum::<usize>().max(1)
    }

    /// The first class called `name`, searching this one and then each base in turn.
    pub(super) const fn find(&self, name: &str) -> Option<Subobject> {
        if same(self.name, name) {
            return Some(Subobject { offset: 0, type_id: self.type_id });
        }
        each!(index, base in self.bases => {
            if let Some(found) = base.find(name) {
                return Some(Subobject { offset: self.base_offset(index) + found.offset, ..found });
            }
        });
        None
    }

    /// The first base `I`. Used in a constant, it stops the build if there is none.
    pub(super) const fn base<I: Interface + ?Sized>(&self) -> Subobject {
        self.find(I::DECLARATION.name).expect("the class does not have this base")
    }

    /// Whether `base`, which lies at `offset`, is the first of its class in this one.
    pub(super) const fn is_first(&self, base: &Declaration, offset: usize) -> bool {
        matches!(self.find(base.name), Some(first) if first.offset == offset)
    }
}

impl Subobject {
    /// The offset of a base that was found by `I`'s name.
    #[inline(always)]
    pub fn offset_as<I: Interface + ?Sized>(self) -> usize {
        // Constants cannot compare these. The optimiser does.
        assert!(self.type_id == TypeId::of::<I>(), "two traits declare the same C++ class");
        self.offset
    }
}

pub(super) const fn same(left: &str, right: &str) -> bool {
    let (left, right) = (left.as_bytes(), right.as_bytes());
    if left.len() != right.len() {
        return false;
    }
    each!(index, byte in left => {
        if *byte != right[index] {
            return false;
        }
    });
    true
}

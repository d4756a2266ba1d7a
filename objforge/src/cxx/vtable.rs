//! Builds a class's vtables at compile time (Itanium C++ ABI, 2.5).
//!
//! Each base that does not share a vtable pointer gets a table, and all lie end to end:
//!
//! ```text
//! | offset to top | type_info | slot | slot | ... | offset to top | type_info | slot | ...
//!                             ^ a vtable pointer
//! ```

use super::declaration::Declaration;
use super::entry::Entry;
use super::inherit::{self, Code};
use super::object::{deleter, destructor};
use super::{Class, each};
use core::marker::PhantomData;
use core::ptr;

/// A word of a vtable or a `type_info`: an address or a number.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Word(pub *const ());

// SAFETY: it gives access to nothing.
unsafe impl Sync for Word {}

impl Word {
    /// A word that is no address.
    pub const fn number(number: usize) -> Word {
        Word(ptr::without_provenance(number))
    }
}

/// The offset of a base in its object. It is a type so that a thunk can be generic over it.
pub trait Place {
    /// The offset.
    const OFFSET: usize;
}

/// The start of the object.
pub struct Top;

/// `N` bytes after `P`.
pub struct Plus<P, const N: usize>(PhantomData<P>);

impl Place for Top {
    const OFFSET: usize = 0;
}

impl<P: Place, const N: usize> Place for Plus<P, N> {
    const OFFSET: usize = P::OFFSET + N;
}

/// An interface that lies at `P` in class `T`.
///
/// # Safety
/// The thunks match the interface's declaration.
pub unsafe trait Implement<T, P> {
    /// Its functions.
    const THUNKS: &'static Thunks;
}

/// The functions that implement one base. Each steps back from its `this` to the Rust value.
pub struct Thunks {
    /// One for each of the base's entries. Those of the destructor and of opaque functions are null.
    pub methods: &'static [Word],
    /// The methods that no base of it has, for a `this` that is the whole object.
    pub direct: &'static [Word],
    /// For both of the destructor's slots.
    pub destructor: Word,
    /// For the second of them instead, if the object is in a `Box`.
    pub deleter: Word,
    /// Those of each of its own bases.
    pub bases: &'static [&'static Thunks],
}

/// All the vtables of a class.
pub struct Group {
    class: &'static Declaration,
    code: &'static Code,
    type_info: Word,
    thunks: Thunks,
    is_boxed: bool,
}

/// Where a group is laid out to. What does not fit is only counted.
struct Output<'a> {
    vtables: &'a mut [Word],
    length: usize,
    /// The bases of a new object, whose vtable pointers point into `address`.
    object: &'a mut [Word],
    address: *const Word,
    group: &'a Group,
}

impl Group {
    /// The vtables of `T`, given the thunks of each direct base.
    pub const fn new<T: Class>(bases: &'static [&'static Thunks]) -> Self {
        let (destructor, deleter) = (destructor::<T, Top>(), deleter::<T, Top>());
        let thunks = Thunks { methods: &[], direct: &[], destructor, deleter, bases };
        Group {
            class: T::DECLARATION,
            code: T::CODE,
            type_info: T::TYPE_INFO,
            thunks,
            is_boxed: false,
        }
    }

    /// The same for an object in a `Box`.
    pub const fn boxed(self) -> Self {
        Group { is_boxed: true, ..self }
    }

    /// The length of the vtables.
    pub const fn words(&self) -> usize {
        self.lay_out(&mut [], &mut [], ptr::null())
    }

    /// The vtables.
    pub const fn vtables<const N: usize>(&self) -> [Word; N] {
        let mut vtables = [Word::number(0); N];
        self.lay_out(&mut vtables, &mut [], ptr::null());
        vtables
    }

    /// The bases of a new object: pointers into the `vtables`, and zeroes for data members.
    pub const fn new_bases<const N: usize>(&self, vtables: *const Word) -> [Word; N] {
        let mut object = [Word::number(0); N];
        self.lay_out(&mut [], &mut object, vtables);
        object
    }

    const fn lay_out(&self, vtables: &mut [Word], object: &mut [Word], at: *const Word) -> usize {
        let (class, thunks) = (self.class, &self.thunks);
        let output = &mut Output { vtables, length: 0, object, address: at, group: self };
        output.start_table(0, self.type_info);
        output.slots(class.bases[0], thunks.bases[0], 0);
        self.overrides(output, class, thunks, 0);
        if class.appends_destructor() {
            output.destructor(thunks);
        }
        self.secondary_tables(output, class, thunks, 0);
        output.length
    }

    /// The class overrides every function. Those that the primary base lacks get new slots.
    const fn overrides(&self, output: &mut Output, base: &Declaration, thunks: &Thunks, at: usize) {
        if at != 0 && self.class.is_first(base, at) {
            each!(index, method in thunks.direct => { output.push(*method); });
        }
        each!(index, inner in base.bases => {
            self.overrides(output, inner, thunks.bases[index], at + base.base_offset(index));
        });
    }

    const fn secondary_tables(
        &self,
        output: &mut Output,
        class: &Declaration,
        thunks: &Thunks,
        at: usize,
    ) {
        each!(index, base in class.bases => {
            let (offset, thunks) = (at + class.base_offset(index), thunks.bases[index]);
            if index != 0 {
                output.start_table(offset, self.type_info);
                output.slots(base, thunks, offset);
            }
            self.secondary_tables(output, base, thunks, offset);
        });
    }
}

impl Output<'_> {
    const fn push(&mut self, word: Word) {
        if self.length < self.vtables.len() {
            self.vtables[self.length] = word;
        }
        self.length += 1;
    }

    const fn start_table(&mut self, offset: usize, type_info: Word) {
        self.push(Word::number(offset.wrapping_neg()));
        self.push(type_info);
        if !self.object.is_empty() {
            let pointer = self.address.wrapping_add(self.length);
            self.object[offset / size_of::<Word>()] = Word(pointer.cast());
        }
    }

    /// The slots of `class`'s primary vtable, where it lies `at` an offset.
    const fn slots(&mut self, class: &'static Declaration, thunks: &Thunks, at: usize) {
        if let [primary, ..] = class.bases {
            self.slots(primary, thunks.bases[0], at);
        }
        each!(index, entry in class.entries => {
            match entry {
                Entry::Destructor if class.inherits_destructor() => {}
                Entry::Destructor => self.destructor(thunks),
                Entry::Override(it) if !it.has_slot => {}
                Entry::Method(_) | Entry::Override(_) => self.push(match entry.as_opaque(class, index) {
                    Some(it) => inherit::opaque(self.group.class, self.group.code, &it, at),
                    None => thunks.methods[index],
                }),
            }
        });
        if class.appends_destructor() {
            self.destructor(thunks);
        }
    }

    /// The second slot is the one that `delete` calls. It frees only what `Owned` allocated.
    const fn destructor(&mut self, thunks: &Thunks) {
        self.push(thunks.destructor);
        self.push(if self.group.is_boxed { thunks.deleter } else { thunks.destructor });
    }
}

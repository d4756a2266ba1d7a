//! .NET objects outside the garbage collector's heap, as 64-bit CoreCLR lays them out.
//!
//! ```text
//! object | header | method table | fields ...
//! string | header | method table | length (4) | UTF-16 ... | 0
//! array  | header | method table | length (4) | unused (4) | elements ...
//!                 ^ a reference
//! ```
//!
//! This module only writes into the caller's words, so it is safe. The hazards begin when managed
//! code treats an address as a reference: read those in `docs/objforge.md` first.
//!
//! ```
//! use underpin_objforge::dotnet::{Class, Error, Region};
//!
//! /// The runtime orders fields as it likes, so the managed side supplies their offsets.
//! fn with_point(class: Class, [x, y]: [usize; 2], visit: fn(*mut u8)) -> Result<(), Error> {
//!     let mut words = [0; 3];
//!     let point = Region::new(&mut words).object(class)?;
//!     point.set(x, 8_i32)?;
//!     point.set(y, 16_i32)?;
//!     visit(point.as_ptr());
//!     Ok(())
//! }
//! # use underpin_objforge::dotnet::TypeHandle;
//! # with_point(Class { handle: TypeHandle(0x1000), size: 24 }, [8, 12], |_| ()).unwrap();
//! ```

use core::cell::Cell;
use core::marker::PhantomData;
use core::{fmt, ptr};

const WORD: usize = size_of::<u64>();
/// The header, the method table and one more word: the collector knows no smaller object.
const MIN_WORDS: usize = 3;
/// Offsets from a reference.
const FIELDS_AT: usize = 8;
const CHARACTERS_AT: usize = 12;
const ELEMENTS_AT: usize = 16;

/// `typeof(T).TypeHandle.Value`, the address of a method table. It holds in one process only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TypeHandle(pub usize);

/// A class, as the managed side describes it. It is two `nint`s there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Class {
    /// Its type handle.
    pub handle: TypeHandle,
    /// The bytes that allocating one takes on the managed heap, header included.
    pub size: usize,
}

/// Lays objects out end to end in the caller's words: a stack buffer, or a frozen segment to be.
///
/// Adding one fails if the words run out, or if no .NET object has its handle, size or length.
#[derive(Debug)]
pub struct Region<'a> {
    words: &'a [Cell<u64>],
    used: usize,
    lifetime: Invariant<'a>,
}

impl<'a> Region<'a> {
    /// An empty region.
    #[inline]
    pub fn new(words: &'a mut [u64]) -> Self {
        Region { words: Cell::from_mut(words).as_slice_of_cells(), used: 0, lifetime: PhantomData }
    }

    /// An instance of `class` with every field zero. No constructor runs.
    #[inline]
    pub fn object(&mut self, class: Class) -> Result<Object<'a>, Error> {
        if class.size < MIN_WORDS * WORD || !class.size.is_multiple_of(WORD) {
            return Err(Error::Size(class.size));
        }
        self.allocate(class.handle, class.size / WORD)
    }

    /// A `System.String`, whose type handle is `handle`.
    pub fn string(&mut self, handle: TypeHandle, text: &str) -> Result<Object<'a>, Error> {
        let length = text.encode_utf16().count();
        self.sequence(handle, CHARACTERS_AT, length, 1, text.encode_utf16())
    }

    /// A one-dimensional array, whose own type handle (that of `int[]`, say) is `handle`.
    pub fn array<T: Value<'a>>(
        &mut self,
        handle: TypeHandle,
        elements: &[T],
    ) -> Result<Object<'a>, Error> {
        self.sequence(handle, ELEMENTS_AT, elements.len(), 0, elements.iter().copied())
    }

    /// The objects so far, as `GC._RegisterFrozenSegment` takes them: an address and a length.
    pub fn segment(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.words.as_ptr().cast_mut().cast(), self.used * WORD)
    }

    /// A length and the elements, with room for `spare` more.
    fn sequence<T: Value<'a>>(
        &mut self,
        handle: TypeHandle,
        start: usize,
        length: usize,
        spare: usize,
        elements: impl Iterator<Item = T>,
    ) -> Result<Object<'a>, Error> {
        let stored = i32::try_from(length).map_err(|_| Error::TooLong(length))?;
        let object =
            self.allocate(handle, 1 + (start + (length + spare) * T::SIZE).div_ceil(WORD))?;
        object.set(FIELDS_AT, stored)?;
        for (index, element) in elements.enumerate() {
            object.set(start + index * T::SIZE, element)?;
        }
        Ok(object)
    }

    #[inline]
    fn allocate(&mut self, handle: TypeHandle, length: usize) -> Result<Object<'a>, Error> {
        if handle.0 == 0 || !handle.0.is_multiple_of(WORD) {
            return Err(Error::Handle(handle));
        }
        let free = &self.words[self.used..];
        let Some(words @ [header, method_table, first, rest @ ..]) = free.get(..length) else {
            return Err(Error::Full { needed: length * WORD, remaining: free.len() * WORD });
        };
        self.used += length;
        header.set(0);
        method_table.set(handle.0 as u64);
        first.set(0);
        rest.iter().for_each(|word| word.set(0));
        Ok(Object(words, PhantomData))
    }
}

/// An object in a [`Region`].
#[derive(Clone, Copy, Debug)]
pub struct Object<'a>(&'a [Cell<u64>], Invariant<'a>);

/// Keeps an object from passing as shorter-lived, and so from referring to one that is.
type Invariant<'a> = PhantomData<Cell<&'a ()>>;

impl<'a> Object<'a> {
    /// What managed code holds as a reference.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(1).cast_mut().cast()
    }

    /// Writes the field that is `offset` bytes from the reference. It fails if that is misaligned,
    /// or not among the fields.
    #[inline]
    pub fn set<T: Value<'a>>(self, offset: usize, value: T) -> Result<(), Error> {
        let field = self.field(offset, T::SIZE)?;
        // SAFETY: `field` checked the range, and the words are cells.
        unsafe { value.store(field) };
        Ok(())
    }

    /// Reads the field that is `offset` bytes from the reference. It fails as [`set`](Self::set)
    /// does.
    #[inline]
    pub fn get<T: Number>(self, offset: usize) -> Result<T, Error> {
        // SAFETY: `field` checked the range, and any bytes are a number.
        Ok(unsafe { self.field(offset, size_of::<T>())?.cast::<T>().read_unaligned() })
    }

    #[inline]
    fn field(self, offset: usize, size: usize) -> Result<*mut u8, Error> {
        let last = size_of_val(self.0) - WORD - size;
        if offset < FIELDS_AT || offset > last || !offset.is_multiple_of(size) {
            return Err(Error::Field { offset, size });
        }
        Ok(self.as_ptr().wrapping_add(offset))
    }
}

mod sealed {
    pub trait Store: Copy {
        const SIZE: usize = size_of::<Self>();

        /// # Safety
        /// `SIZE` bytes at `field` may be written.
        #[inline]
        unsafe fn store(self, field: *mut u8) {
            // SAFETY: the caller's contract. No implementor that uses this has padding.
            unsafe { field.cast::<Self>().write_unaligned(self) }
        }
    }
}

/// What a field or an element can hold: a [`Number`], a `bool`, or a reference to another
/// [`Object`] (`None` is null). There is deliberately no way to refer to the managed heap.
pub trait Value<'a>: sealed::Store {}

/// The fixed-size numbers. A .NET `char` is a `u16`.
pub trait Number: for<'a> Value<'a> {}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl sealed::Store for $number {}
        impl Value<'_> for $number {}
        impl Number for $number {}
    )*};
}

numbers!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64);

impl sealed::Store for bool {}
impl Value<'_> for bool {}
impl<'a, 'b: 'a> Value<'a> for Option<Object<'b>> {}

impl sealed::Store for Option<Object<'_>> {
    const SIZE: usize = WORD;

    unsafe fn store(self, field: *mut u8) {
        let address = self.map_or(0, |object| object.as_ptr().expose_provenance());
        // SAFETY: the caller's contract.
        unsafe { (address as u64).store(field) }
    }
}

/// Why an object could not be laid out, or a field reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Error {
    /// The object takes `needed` bytes, and the region has `remaining`.
    #[non_exhaustive]
    Full { needed: usize, remaining: usize },
    /// The type handle is null, or is not that of a class, a string or an array.
    Handle(TypeHandle),
    /// No class has this size.
    Size(usize),
    /// A string or an array cannot have this length.
    TooLong(usize),
    /// The `size` bytes at `offset` are misaligned, or not among the object's fields.
    #[non_exhaustive]
    Field { offset: usize, size: usize },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full { needed, remaining } => {
                write!(f, "the region is full: {needed} bytes needed, {remaining} left")
            }
            Self::Handle(handle) => write!(f, "{:#x} is not a method table", handle.0),
            Self::Size(size) => write!(f, "an object's size is 24, 32, 40 and so on, not {size}"),
            Self::TooLong(length) => write!(f, "{length} elements are too many for .NET"),
            Self::Field { offset, size } => {
                write!(f, "the {size} bytes at offset {offset} are not a field of the object")
            }
        }
    }
}

impl core::error::Error for Error {}

//! `std::string` and `std::string_view`, as libstdc++ and libc++ lay them out.

use super::exception::allocate;
use super::{Out, Pass, Returned};
use core::marker::{PhantomData, PhantomPinned};
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::str::Utf8Error;
use core::{fmt, ptr, slice};

unsafe extern "C" {
    #[link_name = "_ZdlPv"]
    fn operator_delete(memory: *mut u8);
}

/// A C++ standard library: [`Libstdcxx`] or [`Libcxx`].
pub trait Library: layout::Layout {}

/// GCC's library, with the strings that it has had since GCC 5.
#[derive(Clone, Copy, Debug)]
pub enum Libstdcxx {}

/// LLVM's library, in its default layout for Linux.
#[derive(Clone, Copy, Debug)]
pub enum Libcxx {}

impl Library for Libstdcxx {}
impl Library for Libcxx {}

mod layout {
    use super::{Libcxx, Libstdcxx, MaybeUninit, allocate};

    /// A string's bytes are within it if they are few, and else come from `operator new`. Either
    /// way a NUL follows them.
    pub trait Layout: 'static {
        type String;
        type View: Copy;

        /// The bytes of a valid `string`, their number, and whether they were allocated.
        unsafe fn parts(string: *const Self::String) -> (*const u8, usize, bool);
        /// Makes vacant storage a string of `length` bytes, and returns where to write them.
        unsafe fn reserve(string: *mut Self::String, length: usize) -> *mut u8;
        fn view(bytes: *const u8, length: usize) -> Self::View;
        fn viewed(view: Self::View) -> (*const u8, usize);
    }

    #[repr(C)]
    pub struct GnuString {
        bytes: *mut u8,
        length: usize,
        /// A short string's bytes. For a long one, the first word is its capacity.
        buffer: [MaybeUninit<usize>; 2],
    }

    #[derive(Clone, Copy)]
    #[repr(C)]
    pub struct Pair<A, B>(A, B);

    impl Layout for Libstdcxx {
        type String = GnuString;
        type View = Pair<usize, *const u8>;

        #[inline]
        unsafe fn parts(string: *const GnuString) -> (*const u8, usize, bool) {
            // SAFETY: the caller's contract.
            let string = unsafe { &*string };
            let buffer = string.buffer.as_ptr().cast();
            let is_long = string.bytes.cast_const() != buffer;
            (if is_long { string.bytes } else { buffer }, string.length, is_long)
        }

        #[inline]
        unsafe fn reserve(string: *mut GnuString, length: usize) -> *mut u8 {
            // SAFETY: the caller's contract.
            unsafe {
                let buffer = &raw mut (*string).buffer;
                let is_short = length < size_of::<[usize; 2]>();
                let bytes = if is_short { buffer.cast() } else { allocate(length + 1) };
                string.write(GnuString { bytes, length, buffer: [MaybeUninit::new(length); 2] });
                bytes
            }
        }

        #[inline]
        fn view(bytes: *const u8, length: usize) -> Self::View {
            Pair(length, bytes)
        }

        #[inline]
        fn viewed(Pair(length, bytes): Self::View) -> (*const u8, usize) {
            (bytes, length)
        }
    }

    /// A long string. A short one has twice its length in the first byte, and then its bytes.
    #[repr(C)]
    pub struct LlvmString {
        /// The size of the allocation, which is even, plus one to say that the string is long.
        allocated: usize,
        length: usize,
        bytes: *mut u8,
    }

    impl Layout for Libcxx {
        type String = MaybeUninit<LlvmString>;
        type View = Pair<*const u8, usize>;

        #[inline]
        unsafe fn parts(string: *const Self::String) -> (*const u8, usize, bool) {
            // SAFETY: the caller's contract. The first byte says which form it has.
            unsafe {
                let first = string.cast::<u8>().read();
                if first & 1 == 0 {
                    return (string.cast::<u8>().add(1), usize::from(first >> 1), false);
                }
                let long = (*string).assume_init_ref();
                (long.bytes, long.length, true)
            }
        }

        #[inline]
        unsafe fn reserve(string: *mut Self::String, length: usize) -> *mut u8 {
            // SAFETY: the caller's contract.
            unsafe {
                if length + 2 <= size_of::<LlvmString>() {
                    string.cast::<u8>().write((length << 1) as u8);
                    return string.cast::<u8>().add(1);
                }
                // It is rounded up to more than a short string holds, as libc++ expects.
                let size = (length + 1).next_multiple_of(16);
                let bytes = allocate(size);
                string.write(MaybeUninit::new(LlvmString { allocated: size | 1, length, bytes }));
                bytes
            }
        }

        #[inline]
        fn view(bytes: *const u8, length: usize) -> Self::View {
            Pair(bytes, length)
        }

        #[inline]
        fn viewed(Pair(bytes, length): Self::View) -> (*const u8, usize) {
            (bytes, length)
        }
    }
}

/// A `std::string`. It can point into itself, so it is only ever made in the place where it stays.
///
/// | In C++ | In Rust |
/// |---|---|
/// | `const std::string &` | `&StdString<L>` |
/// | `std::string &`, or a parameter by value | `Pin<&mut StdString<L>>` |
/// | A result | `Out<StdString<L>>` |
///
/// ```
/// use std::pin::pin;
/// use underpin_objforge::Slot;
/// use underpin_objforge::cxx::{self, Libstdcxx, StdString};
///
/// #[link(name = "stdc++")]
/// unsafe extern "C" {}
///
/// let slot = pin!(Slot::new());
/// let mut name = cxx::receive(slot, |out| StdString::<Libstdcxx>::write(out, "Ada"));
/// name.as_mut().assign("Ada, Countess of Lovelace");
/// assert_eq!(name.to_str(), Ok("Ada, Countess of Lovelace"));
/// ```
#[repr(transparent)]
pub struct StdString<L: Library>(L::String, PhantomPinned);

// SAFETY: it owns its bytes, and any thread may free them.
unsafe impl<L: Library> Send for StdString<L> {}
// SAFETY: a shared string is only read.
unsafe impl<L: Library> Sync for StdString<L> {}

impl<L: Library> StdString<L> {
    /// Makes a copy of `bytes` the result of a method. With no memory, `operator new` throws.
    pub fn write<'r>(out: Out<'r, Self>, bytes: impl AsRef<[u8]>) -> Returned<'r, Self> {
        let bytes = bytes.as_ref();
        // SAFETY: the place is vacant, and `fill` leaves a string there.
        unsafe { out.construct(|place| Self::fill(place, bytes)) }
    }

    /// Replaces the contents. If `operator new` throws, they stay as they were.
    pub fn assign(self: Pin<&mut Self>, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let old = self.allocation();
        // SAFETY: the string stays where it is. `fill` writes nothing until it has its memory.
        unsafe {
            Self::fill(self.get_unchecked_mut(), bytes);
            old.inspect(|&old| operator_delete(old));
        }
    }

    /// The contents, without the final NUL.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the string is valid, and owns that many bytes.
        unsafe {
            let (bytes, length, _) = L::parts(&raw const self.0);
            slice::from_raw_parts(bytes, length)
        }
    }

    /// The contents, if they are UTF-8.
    pub fn to_str(&self) -> Result<&str, Utf8Error> {
        str::from_utf8(self.as_bytes())
    }

    fn allocation(&self) -> Option<*mut u8> {
        // SAFETY: the string is valid.
        let (bytes, _, is_long) = unsafe { L::parts(&raw const self.0) };
        is_long.then_some(bytes.cast_mut())
    }

    /// # Safety
    /// `place` is storage for a string, and does not overlap `bytes`.
    unsafe fn fill(place: *mut Self, bytes: &[u8]) {
        // SAFETY: `reserve` gives room for the bytes and a NUL.
        unsafe {
            let room = L::reserve(place.cast(), bytes.len());
            ptr::copy_nonoverlapping(bytes.as_ptr(), room, bytes.len());
            room.add(bytes.len()).write(0);
        }
    }
}

impl<L: Library> Drop for StdString<L> {
    fn drop(&mut self) {
        // SAFETY: the string owns that memory.
        self.allocation().inspect(|&memory| unsafe { operator_delete(memory) });
    }
}

impl<L: Library> fmt::Debug for StdString<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        StringView::<L>::new(self.as_bytes()).fmt(f)
    }
}

/// A `std::string_view`, which is passed and returned by value.
#[repr(transparent)]
pub struct StringView<'a, L: Library>(L::View, PhantomData<&'a [u8]>);

// SAFETY: it is two words, in the order of the library's own trivial class.
unsafe impl<L: Library> Pass for StringView<'_, L> {}
// SAFETY: it is a `&[u8]`.
unsafe impl<L: Library> Send for StringView<'_, L> {}
// SAFETY: as above.
unsafe impl<L: Library> Sync for StringView<'_, L> {}

impl<'a, L: Library> StringView<'a, L> {
    /// A view of `bytes`.
    pub fn new(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        StringView(L::view(bytes.as_ptr(), bytes.len()), PhantomData)
    }

    /// The bytes.
    pub fn as_bytes(self) -> &'a [u8] {
        match L::viewed(self.0) {
            // An empty view may have a null pointer, which a slice may not.
            (_, 0) => &[],
            // SAFETY: the view borrows that many bytes for `'a`.
            (bytes, length) => unsafe { slice::from_raw_parts(bytes, length) },
        }
    }

    /// The bytes, if they are UTF-8.
    pub fn to_str(self) -> Result<&'a str, Utf8Error> {
        str::from_utf8(self.as_bytes())
    }
}

impl<L: Library> Clone for StringView<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L: Library> Copy for StringView<'_, L> {}

impl<L: Library> fmt::Debug for StringView<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

//! The three kinds of reference inside a segment. Each holds a distance from its own address.
//!
//! None can be copied or moved out of a segment, so one that is held by value is always a *draft*,
//! made by a writer. A draft has a bit pattern that validation refuses, and following it panics.

use super::format::ROOT_AT;
use super::{Class, Target};
use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroU64;
use core::ops::Deref;
use core::{ptr, slice, str};

/// The address `distance` bytes from `origin`.
///
/// A reference may only be used to reach its own bytes, so this goes by way of the whole segment,
/// which [`Link::root`] exposed.
#[inline]
fn follow<T>(origin: &T, distance: u32) -> *const u8 {
    let address = ptr::from_ref(origin).addr();
    ptr::with_exposed_provenance(address.wrapping_add_signed(distance.cast_signed() as isize))
}

#[cold]
#[inline(never)]
fn followed_a_draft() -> ! {
    panic!("a link, list or string can be followed only in an opened segment")
}

/// Set in the class number of a draft, whose distance means something to the writer.
const DRAFT: u32 = 1 << 31;

/// A link to an object of class `T`, or to any that implements `dyn Trait`. Links may share and
/// may form cycles. `Option<Link<T>>` has the same eight bytes.
#[repr(transparent)]
pub struct Link<T: ?Sized> {
    /// The class number above the distance, so that a call need not wait for the object's memory.
    bits: NonZeroU64,
    /// Invariant, since two types that differ only in lifetimes may have different schemas.
    target: PhantomData<*mut T>,
}

// SAFETY: a link acts as a shared reference to its target.
unsafe impl<T: ?Sized + Sync> Send for Link<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Link<T> {}

impl<T: Target + ?Sized> Link<T> {
    /// # Safety
    /// `segment` is valid, and its root is a `T`.
    pub(super) unsafe fn root(segment: &[u8]) -> &Self {
        let start = segment.as_ptr();
        start.expose_provenance();
        // SAFETY: the header of a valid segment holds an aligned, non-zero link.
        unsafe { &*start.add(ROOT_AT).cast() }
    }

    #[cfg(feature = "alloc")]
    pub(super) fn draft(class: u32, draft: u32) -> Self {
        let mark = const { NonZeroU64::new((DRAFT as u64) << 32).unwrap() };
        Link { bits: mark | u64::from(class) << 32 | u64::from(draft), target: PhantomData }
    }

    pub(super) fn draft_parts(&self) -> (u32, u32) {
        let (class, draft) = self.halves();
        (class & !DRAFT, draft)
    }

    #[inline]
    fn halves(&self) -> (u32, u32) {
        ((self.bits.get() >> 32) as u32, self.bits.get() as u32)
    }

    /// The class number and the address of the target, which validation has checked.
    #[inline]
    fn object(&self) -> (u32, *const u8) {
        let (class, distance) = self.halves();
        if class & DRAFT != 0 {
            followed_a_draft();
        }
        (class, follow(self, distance))
    }

    /// Calls `visit` with the target. It means the same as `visit(&**self)`, but is compiled once
    /// for each class, so that virtual calls in it become direct calls and can be inlined.
    #[inline(always)]
    pub fn dispatch<'a, R>(&'a self, visit: impl FnOnce(&'a T) -> R) -> R {
        let (class, fields) = self.object();
        // SAFETY: validation checked the class, and the segment is borrowed as long as the link.
        unsafe { T::dispatch(class, fields, visit) }
    }

    /// The target, if its class is `C`.
    #[inline]
    pub fn downcast_ref<C: Class<Schema = T::Schema>>(&self) -> Option<&C> {
        let (class, fields) = self.object();
        // SAFETY: in this schema the number means a `C`, and validation checked it as one.
        (class == C::NUMBER).then(|| unsafe { &*fields.cast() })
    }

    /// The target's address, which identifies it when walking a graph with sharing or cycles.
    #[inline]
    pub fn address(this: &Self) -> usize {
        this.object().1.addr()
    }
}

impl<T: Target + ?Sized> Deref for Link<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.dispatch(|target| target)
    }
}

/// Does not follow the link, which may be part of a cycle.
impl<T: Target + ?Sized> fmt::Debug for Link<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Link<{}>({:#x})", T::NAME, self.bits)
    }
}

/// A run of bytes or elements. A draft's `length` is complemented, and so negative, and its
/// `distance` means something to the writer.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Span {
    pub distance: u32,
    pub length: i32,
}

impl Span {
    #[inline]
    fn parts(&self) -> (*const u8, usize) {
        match usize::try_from(self.length) {
            Ok(length) => (follow(self, self.distance), length),
            Err(_) => followed_a_draft(),
        }
    }
}

/// A string in a segment.
#[repr(transparent)]
pub struct Str(pub(super) Span);

impl Deref for Str {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        let (start, length) = self.0.parts();
        // SAFETY: validation found whole characters of the segment's text there.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(start, length)) }
    }
}

impl fmt::Display for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.length {
            ..0 => f.write_str("<draft>"),
            _ => fmt::Debug::fmt(&**self, f),
        }
    }
}

/// A slice in a segment. It belongs to one object: to share it, link to that object.
#[repr(transparent)]
pub struct List<T>(pub(super) Span, pub(super) PhantomData<T>);

impl<T> List<T> {
    pub(super) fn is_draft(&self) -> bool {
        self.0.length < 0
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let (start, length) = self.0.parts();
        // SAFETY: validation found that many valid, aligned elements there.
        unsafe { slice::from_raw_parts(start.cast(), length) }
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.length {
            ..0 => f.write_str("<draft>"),
            _ => fmt::Debug::fmt(&**self, f),
        }
    }
}

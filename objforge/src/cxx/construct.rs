//! Runs the C++ constructors of an object's bases, where the object will stay.

use super::declaration::Declaration;
use super::vtable::Word;
use super::{Class, Interface, Object, each};
use core::ffi::c_void;
use core::marker::PhantomData;
use core::{fmt, mem};

/// A call of one of `I`'s constructors, still to be made. `<dyn I>::new(...)` gives one.
#[must_use = "pass it to `Object::construct` or `Owned::construct`"]
pub struct Constructor<I: ?Sized, F>(F, PhantomData<*mut I>);

impl<I: Interface + ?Sized, F: FnOnce(*mut c_void)> Constructor<I, F> {
    /// Makes one of any code that constructs an `I`.
    ///
    /// # Safety
    /// - If `construct` returns, it has constructed an `I` at the address that it was given, and has
    ///   written nothing outside the class's size.
    /// - With that base, an object meets the contract of [`Ref::from_raw`](super::Ref::from_raw),
    ///   and may be destroyed on any thread that its Rust value may be sent to.
    pub unsafe fn new(construct: F) -> Self {
        Constructor(construct, PhantomData)
    }
}

impl<I: ?Sized, F> fmt::Debug for Constructor<I, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Constructor").finish_non_exhaustive()
    }
}

/// The constructors for the direct bases of `T`: one [`Constructor`], or a tuple of up to four in
/// the order of the bases. Tuples can be nested.
///
/// # Safety
/// Only this crate implements it.
pub unsafe trait Constructors<T: Class> {
    /// A bit for each base that they construct.
    #[doc(hidden)]
    const BASES: u64;

    /// # Safety
    /// Those bases are still to be constructed.
    #[doc(hidden)]
    unsafe fn run(self, progress: &mut Progress<T>);
}

// SAFETY: the contract of `Constructor::new`.
unsafe impl<T: Class, I: Interface + ?Sized, F: FnOnce(*mut c_void)> Constructors<T>
    for Constructor<I, F>
{
    const BASES: u64 = 1 << T::DECLARATION.direct_base(I::DECLARATION);

    #[inline]
    unsafe fn run(self, progress: &mut Progress<T>) {
        let index = const { T::DECLARATION.direct_base(I::DECLARATION) };
        let offset = const { T::DECLARATION.direct(T::DECLARATION.direct_base(I::DECLARATION)) };
        self.0(progress.object.wrapping_add(offset.offset_as::<I>()).cast());
        progress.constructed |= 1 << index;
    }
}

macro_rules! tuples {
    ($(($($part:ident),*))*) => {$(
        // SAFETY: it runs each part, and no base is in two of them.
        unsafe impl<T: Class, $($part: Constructors<T>),*> Constructors<T> for ($($part,)*) {
            const BASES: u64 = in_order(&[$($part::BASES),*]);

            #[inline]
            #[allow(non_snake_case)]
            unsafe fn run(self, progress: &mut Progress<T>) {
                let ($($part,)*) = self;
                // SAFETY: the caller's contract.
                unsafe { $($part.run(progress);)* }
            }
        }
    )*};
}

tuples! { (A, B) (A, B, C) (A, B, C, D) }

/// A constructor may write the tail padding of its class, so what lies there must come later.
const fn in_order(parts: &[u64]) -> u64 {
    let mut all = 0;
    each!(index, part in parts => {
        assert!(all < 1 << part.trailing_zeros(), "list one constructor for each base, in order");
        all |= *part;
    });
    all
}

/// The bases of an object that have been constructed. If an exception drops it, it destroys them.
pub struct Progress<T: Class> {
    object: *mut u8,
    constructed: u64,
    class: PhantomData<T>,
}

impl<T: Class> Drop for Progress<T> {
    fn drop(&mut self) {
        // SAFETY: these bases were constructed, and the object will not come to be.
        unsafe { T::destroy_bases(self.object, |index| has(self.constructed, index)) }
    }
}

const fn has(bases: u64, index: usize) -> bool {
    index < u64::BITS as usize && bases >> index & 1 == 1
}

/// Constructs the bases of an object, gives them the vtable pointers in `words`, and adds its value.
///
/// # Safety
/// `place` is vacant, and the object will stay there. `words` are `T`'s `NEW_BASES` or `BOXED_BASES`.
#[inline]
pub(super) unsafe fn object<T: Class, C: Constructors<T>>(
    place: *mut Object<T>,
    words: &[Word],
    calls: C,
    value: impl FnOnce() -> T,
) {
    const {
        each!(index, base in T::DECLARATION.bases => {
            let is_served = has(C::BASES, index) || !base.needs_constructor;
            assert!(is_served, "a base of the class needs a constructor, and none was given");
        });
    }
    let (class, pointers) = (T::DECLARATION, place.cast::<Word>());
    let mut progress = Progress { object: place.cast(), constructed: 0, class: PhantomData };
    // SAFETY: the words cover the bases, and an object is a whole number of words.
    unsafe {
        pointers.copy_from_nonoverlapping(words.as_ptr(), words.len());
        calls.run(&mut progress);
        place.byte_add(Object::<T>::VALUE).cast::<T>().write(value());
        mem::forget(progress);
        // Each constructor has left its own class's vtables, as it does in C++.
        for (_, offset) in (0..).map_while(|index| class.table(index)) {
            pointers.byte_add(offset).write(words[offset / size_of::<Word>()]);
        }
    }
}

impl Declaration {
    const fn direct_base(&self, wanted: &Declaration) -> usize {
        each!(index, base in self.bases => {
            if super::declaration::same(base.name, wanted.name) {
                return index;
            }
        });
        panic!("a constructor must be that of a direct base of the class")
    }
}

//! The general `dynamic_cast` (C++, \[expr.dynamic.cast\]): one walk through all of an object's bases.

use core::ffi::c_int;
use core::ops::ControlFlow;
use core::ptr;

use super::Type;
use super::bases::{Base, Bases, Found, Visited};

/// Any cast at all.
///
/// # Safety
///
/// The source is a subobject of that type in `whole`, which has that type.
#[inline(never)]
pub(super) unsafe fn search(
    source: *mut u8,
    source_type: Type,
    target_type: Type,
    hint: isize,
    whole: *mut u8,
    whole_type: Type,
) -> *mut u8 {
    // SAFETY: the whole object is polymorphic too.
    unsafe {
        if is_unfinished(whole, whole_type) {
            return ptr::null_mut();
        }
        let expected = if hint >= 0 { source.wrapping_offset(-hint) } else { ptr::null_mut() };
        let mut search = Search::new(source, source_type, target_type, expected);
        if search.visit(whole_type, whole, Path::FROM_WHOLE).is_break() {
            return expected;
        }
        let across = || search.targets.unique_and_public().filter(|_| search.is_source_public);
        search.around_source.unique_and_public().or_else(across).unwrap_or(ptr::null_mut())
    }
}

/// How a walk came to a subobject.
#[derive(Clone, Copy, PartialEq)]
struct Path {
    /// The target that it passed through, or null.
    target: *mut u8,
    /// Which of the two parts of the path have been public all the way.
    public: u8,
}

const SINCE_WHOLE: u8 = 1;
const SINCE_TARGET: u8 = 2;

impl Path {
    const FROM_WHOLE: Self = Self { target: ptr::null_mut(), public: SINCE_WHOLE };
}

/// Two subobjects of one type never have the same address, so addresses tell them apart.
struct Search {
    source: *mut u8,
    source_type: Type,
    target_type: Type,
    /// Where the hint puts the target, or null. A target that is there ends the search.
    expected: *mut u8,
    /// The targets that derive from the source, for a cast down.
    around_source: Found<*mut u8>,
    /// All targets, for a cast across.
    targets: Found<*mut u8>,
    is_source_public: bool,
    visited: Visited<(*mut u8, Path)>,
}

impl Search {
    #[inline(always)]
    fn new(source: *mut u8, source_type: Type, target_type: Type, expected: *mut u8) -> Self {
        let (around_source, targets) = (Found::Nothing, Found::Nothing);
        Self {
            source,
            source_type,
            target_type,
            expected,
            around_source,
            targets,
            is_source_public: false,
            visited: Visited::new(),
        }
    }

    /// # Safety
    ///
    /// `object` is a subobject of that class.
    #[inline(always)]
    unsafe fn visit(
        &mut self,
        mut class: Type,
        object: *mut u8,
        mut path: Path,
    ) -> ControlFlow<()> {
        loop {
            let is_source = object == self.source
                && (class.is(self.source_type)
                    || !class.is(self.target_type) && class == self.source_type);
            if is_source {
                self.is_source_public |= path.public & SINCE_WHOLE != 0;
                if !path.target.is_null() {
                    self.around_source.add(path.target, path.public & SINCE_TARGET != 0);
                }
                // A compiler does a cast to one of the source's own bases itself.
                return ControlFlow::Continue(());
            } else if path.target.is_null() && class == self.target_type {
                if object == self.expected {
                    return ControlFlow::Break(());
                }
                self.targets.add(object, path.public & SINCE_WHOLE != 0);
                path = Path { target: object, public: path.public | SINCE_TARGET };
            }
            // SAFETY: the caller vouches for the object, and so for its bases.
            match unsafe { class.bases() } {
                Bases::None => return ControlFlow::Continue(()),
                Bases::Single(base) => class = base,
                // SAFETY: as above.
                Bases::Listed(bases) => return unsafe { self.visit_each(bases, object, path) },
            }
        }
    }

    /// # Safety
    ///
    /// `object` is a subobject of a class that has these bases.
    unsafe fn visit_each(
        &mut self,
        bases: &[Base],
        object: *mut u8,
        path: Path,
    ) -> ControlFlow<()> {
        for base in bases {
            let path = Path { public: if base.is_public() { path.public } else { 0 }, ..path };
            // An object has one virtual base of each type.
            let visit = (base.class.address().as_ptr(), path);
            if base.is_virtual() && self.visited.contains(visit) {
                continue;
            }
            // SAFETY: the caller vouches for the object.
            unsafe { self.visit(base.class, base.within(object), path) }?;
            if base.is_virtual() {
                self.visited.add(visit);
            }
        }
        ControlFlow::Continue(())
    }
}

// Two values of `__sub_kind`, which says how one subobject lies in another.
const NOT_CONTAINED: c_int = 1;
pub(super) const CONTAINED_PUBLIC: c_int = 6;

/// `__do_find_public_src`: whether the source is a public base of `object`, as a `__sub_kind`.
pub unsafe extern "C" fn find_public_source(
    class: Type,
    _hint: isize,
    object: *mut u8,
    source_type: Type,
    source: *mut u8,
) -> c_int {
    // SAFETY: the object is of that class, and `void` is no base of anything.
    unsafe {
        let mut search = Search::new(source, source_type, type_info!("v"), ptr::null_mut());
        _ = search.visit(class, object, Path::FROM_WHOLE);
        if search.is_source_public { CONTAINED_PUBLIC } else { NOT_CONTAINED }
    }
}

/// While one base is being constructed, another may already claim to be part of the finished object,
/// whose virtual bases cannot be found yet.
///
/// # Safety
///
/// The object is polymorphic.
#[inline(always)]
pub(super) unsafe fn is_unfinished(whole: *mut u8, whole_type: Type) -> bool {
    // SAFETY: its vtable has a type.
    unsafe { *(*whole.cast::<*const *mut u8>()).sub(1) != whole_type.address().as_ptr() }
}

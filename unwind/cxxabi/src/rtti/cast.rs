//! `dynamic_cast` (Itanium C++ ABI, 2.9.7), with short cuts for the usual kinds of class.

use core::ffi::c_int;
use core::ptr;

use super::Type;
use super::bases::{Base, Bases, Layout};
pub use super::search::find_public_source;
use super::search::{CONTAINED_PUBLIC, is_unfinished, search};
use crate::System;

/// `__dynamic_cast`.
///
/// A hint from zero up is the offset of the source within the target, of which it is a public base and
/// not a virtual one. The others go unused: clang says "no public base" of some that are.
pub unsafe extern "C" fn dynamic_cast(
    source: *mut u8,
    source_type: Type,
    target_type: Type,
    hint: isize,
) -> *mut u8 {
    if source.is_null() {
        return source;
    }
    // SAFETY: the source is polymorphic. Its vtable has the offset and the type of the whole object.
    unsafe {
        let vtable = *source.cast::<*const isize>();
        let whole = source.wrapping_offset(*vtable.sub(2));
        // A class that was compiled with `-fno-rtti` has no type.
        let Some(whole_type) = *vtable.cast::<Option<Type>>().sub(1) else {
            return ptr::null_mut();
        };

        // Most casts go down a line of single inheritance, and most types have one `type_info`.
        let mut class = whole_type;
        loop {
            if class.is(target_type) {
                if hint >= 0 && source.wrapping_offset(-hint) == whole {
                    return whole;
                }
            } else if class.is(source_type) && source == whole {
                // Every class that derives from the source is on the line, so only names are left to try.
                return by_name(whole_type, class, target_type, whole);
            }
            match class.usual_layout() {
                Some(Layout::Single) => class = *class.extension(),
                Some(Layout::Listed) if !class.repeats_a_base() => {
                    return glance(source, source_type, target_type, hint, whole, whole_type);
                }
                _ => return search(source, source_type, target_type, hint, whole, whole_type),
            }
        }
    }
}

/// `whole`, if the target is on the line of single inheritance from `class` to just before `end`.
///
/// # Safety
///
/// There is such a line.
#[inline(never)]
unsafe fn by_name(mut class: Type, end: Type, target_type: Type, whole: *mut u8) -> *mut u8 {
    while !class.is(end) {
        if class == target_type {
            return whole;
        }
        // SAFETY: the class has a single base.
        class = unsafe { *class.extension() };
    }
    ptr::null_mut()
}

/// A cast in an object with no repeated base. It succeeds if both classes are public bases, which can
/// mostly be seen without comparing a name. Otherwise it is left to [`search`].
///
/// # Safety
///
/// As for [`search`], and no base is repeated.
#[inline(never)]
unsafe fn glance(
    source: *mut u8,
    source_type: Type,
    target_type: Type,
    hint: isize,
    whole: *mut u8,
    whole_type: Type,
) -> *mut u8 {
    // With an offset, the only target has the only source, and there is no need to look at the object.
    let (missing, object) =
        if hint >= 0 { (TARGET, ptr::null_mut()) } else { (TARGET | SOURCE, whole) };
    let mut glance =
        Glance { source_type, target_type, target: ptr::null_mut(), missing, patience: 64 };
    // SAFETY: the caller's promise is the same.
    unsafe {
        if !is_unfinished(whole, whole_type) {
            // The first list of bases is read here, since it is mostly the only one.
            let bases = glance.descend(whole_type, object);
            glance.visit_each(bases, object);
        }
        match glance.missing {
            0 if hint >= 0 => source.wrapping_offset(-hint),
            0 => glance.target,
            _ => search(source, source_type, target_type, hint, whole, whole_type),
        }
    }
}

const SOURCE: u8 = 1;
const TARGET: u8 = 2;

struct Glance {
    source_type: Type,
    target_type: Type,
    target: *mut u8,
    /// Which of the two classes it has yet to see.
    missing: u8,
    /// How many more lists of bases it may read. A stack of diamonds has very many paths.
    patience: u8,
}

/// Each method here needs `object` to be null, or a subobject of the class, or of one with the bases.
impl Glance {
    /// Goes down a line of single inheritance, and gives the bases that are still to be visited.
    #[inline(always)]
    unsafe fn descend<'a>(&mut self, mut class: Type, object: *mut u8) -> &'a [Base] {
        loop {
            if class.is(self.source_type) {
                self.missing &= !SOURCE;
                return &[];
            } else if class.is(self.target_type) {
                (self.target, self.missing) = (object, self.missing & !TARGET);
                if self.missing == 0 {
                    return &[];
                }
            }
            // SAFETY: the caller vouches for the object, and so for its bases.
            match unsafe { class.bases() } {
                Bases::None => return &[],
                Bases::Single(base) => class = base,
                Bases::Listed(bases) => return bases,
            }
        }
    }

    #[inline(always)]
    unsafe fn visit_each(&mut self, bases: &[Base], object: *mut u8) {
        for base in bases.iter().filter(|base| base.is_public()) {
            // SAFETY: the caller vouches for the object.
            unsafe {
                let inner = if object.is_null() { object } else { base.within(object) };
                let deeper = self.descend(base.class, inner);
                if !deeper.is_empty() {
                    self.visit_deeper(deeper, inner);
                }
            }
            if self.missing == 0 {
                return;
            }
        }
    }

    #[inline(never)]
    unsafe fn visit_deeper(&mut self, bases: &[Base], object: *mut u8) {
        if let Some(patience) = self.patience.checked_sub(1) {
            self.patience = patience;
            // SAFETY: the caller's promise is the same.
            unsafe { self.visit_each(bases, object) };
        }
    }
}

/// The start of libsupc++'s `__dyncast_result`.
#[repr(C)]
pub struct CastResult {
    target: *mut u8,
    /// A `__sub_kind` each: the target in the whole object, the source in that, and the source in the target.
    paths: [c_int; 3],
}

/// `__do_dyncast`, by which a library that has libsupc++ casts one of the program's objects.
pub unsafe extern "C" fn cast_for_libsupcxx<S: System>(
    class: Type,
    hint: isize,
    _path: c_int,
    target_type: Type,
    _object: *mut u8,
    source_type: Type,
    source: *mut u8,
    result: *mut CastResult,
) -> bool {
    // SAFETY: the source is polymorphic, and the result is writable.
    unsafe {
        if !class.is(*(*source.cast::<*const Type>()).sub(1)) {
            refuse::<S>();
        }
        // That runtime accepts a target to which every path is public.
        let target = dynamic_cast(source, source_type, target_type, hint);
        result.write(CastResult { target, paths: [CONTAINED_PUBLIC; _] });
    }
    false
}

/// libsupc++ is part of the way through the bases of a class, of which only some have our vtables. It
/// keeps the state of that walk in a form that no header defines.
pub extern "C" fn refuse<S: System>() -> ! {
    S::abort(format_args!(
        "libsupc++ was given a type_info of Underpin's: link one C++ runtime, not parts of two"
    ))
}

//! The direct bases of a class (Itanium C++ ABI, 2.9.5), and what a walk through all of them needs.

use core::mem::MaybeUninit;
use core::slice;

use super::Type;

/// `__base_class_type_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Base {
    pub(super) class: Type,
    offset_and_flags: isize,
}

impl Base {
    pub(super) fn is_virtual(self) -> bool {
        self.offset_and_flags & 1 != 0
    }

    pub(super) fn is_public(self) -> bool {
        self.offset_and_flags & 2 != 0
    }

    /// From the derived object to the base; or for a virtual base, where the vtable has that.
    pub(super) fn offset(self) -> isize {
        self.offset_and_flags >> 8
    }

    /// # Safety
    ///
    /// `derived` is an object of the class that lists this base.
    #[inline(always)]
    pub(super) unsafe fn within(self, derived: *mut u8) -> *mut u8 {
        derived.wrapping_offset(match self.is_virtual() {
            // SAFETY: a class with a virtual base has a vtable, which has the base's offset.
            true => unsafe { *(*derived.cast::<*const isize>()).byte_offset(self.offset()) },
            false => self.offset(),
        })
    }
}

pub(super) enum Bases<'a> {
    None,
    /// One that is public, not virtual, and at the same address.
    Single(Type),
    Listed(&'a [Base]),
}

/// Which of the three kinds of [`Bases`] a class has.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    Root,
    Single,
    Listed,
}

impl Type {
    /// # Safety
    ///
    /// The type is a class.
    #[inline(always)]
    pub(super) unsafe fn bases<'a>(self) -> Bases<'a> {
        let layout = self.usual_layout().unwrap_or_else(|| self.unusual_layout());
        // SAFETY: there is one base; or else flags, a count, and that many bases.
        unsafe {
            match layout {
                Layout::Root => Bases::None,
                Layout::Single => Bases::Single(*self.extension()),
                Layout::Listed => {
                    let words = self.extension::<u32>();
                    Bases::Listed(slice::from_raw_parts(
                        words.add(2).cast(),
                        *words.add(1) as usize,
                    ))
                }
            }
        }
    }

    /// Whether two subobjects of the class have the same type.
    ///
    /// # Safety
    ///
    /// Its bases are [`Bases::Listed`].
    #[inline(always)]
    pub(super) unsafe fn repeats_a_base(self) -> bool {
        // SAFETY: the flags come first, and cover indirect bases too.
        unsafe { *self.extension::<u32>() & 1 != 0 }
    }

    /// `None` unless this has one of the runtime's own vtables for a class.
    #[inline(always)]
    pub(super) fn usual_layout(self) -> Option<Layout> {
        Some(match self.vtable().cast::<()>() {
            vtable if vtable == vtable!("N10__cxxabiv120__si_class_type_infoE") => Layout::Single,
            vtable if vtable == vtable!("N10__cxxabiv117__class_type_infoE") => Layout::Root,
            vtable if vtable == vtable!("N10__cxxabiv121__vmi_class_type_infoE") => Layout::Listed,
            _ => return None,
        })
    }

    /// For a vtable that is a copy, another runtime's, or that of a class derived from one of ours.
    #[cold]
    #[inline(never)]
    fn unusual_layout(self) -> Layout {
        // SAFETY: a vtable has its class's `type_info`, or null, just before its address point.
        let layout = unsafe {
            (*self.vtable().cast::<Option<Type>>().sub(1)).and_then(|class| layout_of(class))
        };
        layout.expect("a class has a type_info whose own type is unknown")
    }
}

/// The layout that objects of `class` start with, if it derives from `__class_type_info`.
///
/// # Safety
///
/// The type is a class.
unsafe fn layout_of(class: Type) -> Option<Layout> {
    // SAFETY: the caller vouches for the class, and so for its bases.
    unsafe {
        let known = [
            (type_info!("N10__cxxabiv117__class_type_infoE"), Layout::Root),
            (type_info!("N10__cxxabiv120__si_class_type_infoE"), Layout::Single),
            (type_info!("N10__cxxabiv121__vmi_class_type_infoE"), Layout::Listed),
        ];
        known.into_iter().find_map(|(known, layout)| (known == class).then_some(layout)).or_else(
            || match class.bases() {
                Bases::None => None,
                Bases::Single(base) => layout_of(base),
                Bases::Listed(bases) => bases.iter().find_map(|base| layout_of(base.class)),
            },
        )
    }
}

/// The virtual bases that a walk has lately finished with, and how it came to each. Without this, each
/// diamond in a stack of them would double the work.
pub(super) struct Visited<T> {
    ring: [MaybeUninit<T>; 16],
    count: usize,
}

impl<T: Copy + PartialEq> Visited<T> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { ring: [const { MaybeUninit::uninit() }; _], count: 0 }
    }

    #[inline(always)]
    pub(super) fn contains(&self, visit: T) -> bool {
        // SAFETY: `add` fills the ring from its start.
        self.ring.iter().take(self.count).any(|known| unsafe { known.assume_init() } == visit)
    }

    #[inline(always)]
    pub(super) fn add(&mut self, visit: T) {
        self.ring[self.count % self.ring.len()].write(visit);
        self.count += 1;
    }
}

/// The subobjects of some type that a walk has met, each named by a `T`.
#[derive(Clone, Copy)]
pub(super) enum Found<T> {
    Nothing,
    /// One, and whether any path to it is public.
    One(T, bool),
    Several,
}

impl<T: Copy + PartialEq> Found<T> {
    #[inline(always)]
    pub(super) fn add(&mut self, subobject: T, is_public: bool) {
        *self = match *self {
            Self::Nothing => Self::One(subobject, is_public),
            Self::One(known, was_public) if known == subobject => {
                Self::One(known, was_public | is_public)
            }
            _ => Self::Several,
        };
    }

    #[inline(always)]
    pub(super) fn unique_and_public(self) -> Option<T> {
        if let Self::One(subobject, true) = self { Some(subobject) } else { None }
    }
}

//! Remembers what libstdc++'s personality routine answers for a call site and a thrown type, so
//! that the next such exception needs no call to it.
//!
//! The answer is a function of those two only if all of these hold, and each is checked:
//!
//! - The thrown type is no pointer. Otherwise the answer depends on what it points to.
//! - Every `type_info` involved is of a kind that the ABI defines, and so matches by fixed rules.
//! - The thrown `type_info` is read-only, in a module whose stamp covers its relocations.
//! - No exception specification is involved.
//! - The exception's header has been seen to have the layout that the ABI gives it.

use core::ffi::{CStr, c_char};
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cache::{Reading, WORDS};
use super::describe::follow;
use super::frame::Frame;
use super::itanium::Exception;
use super::tables::{Stamp, Tables, is_read_only};
use super::{Unwinder, load, memory};
use crate::lsda::{Action, Lsda};

/// The class of a thrown object's own exception. One more is that of an exception which refers to
/// another's object, as `std::rethrow_exception` makes.
const PRIMARY: u64 = u64::from_be_bytes(*b"GNUCC++\0");

/// The end of `__cxa_exception`, just before the `_Unwind_Exception` (Itanium C++ ABI, 2.2.1).
#[repr(C)]
struct Header {
    /// The `type_info` in a primary exception; the thrown object in a dependent one.
    subject: u64,
    unused: [u64; 4],
    handler_count: i32,
    selector: i32,
    action_record: u64,
    lsda: u64,
    landing_pad: u64,
    adjusted_object: u64,
}

const HEADER_SIZE: u64 = size_of::<Header>() as u64;
const EXCEPTION_SIZE: u64 = size_of::<Exception>() as u64;

/// For each of the two classes, whether a routine has been seen to fill a [`Header`] in as
/// expected. Other runtimes borrow libstdc++'s classes without quite sharing its layout.
pub(super) struct Layouts([AtomicBool; 2]);

/// A C++ exception.
#[derive(Clone, Copy)]
pub(super) struct Thrown {
    header: *mut Header,
    /// Zero for a primary exception, one for a dependent one.
    class: usize,
}

/// What the routine says in phase 1.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// It cannot be known without asking.
    Ask,
    Pass,
    Catch(Catch),
}

#[derive(Clone, Copy)]
pub(super) struct Catch {
    /// Positive: which handler the landing pad is to run.
    selector: i32,
    /// From the thrown object to the base class that is caught.
    adjustment: u32,
    /// From the LSDA to the action that matched.
    action_offset: u32,
}

/// An answer as it is cached, with what it depends on.
pub(super) struct Record {
    type_info: u64,
    frame_stamp: Stamp,
    pub(super) type_stamp: Stamp,
    pub(super) answer: Answer,
}

impl Layouts {
    pub(super) const fn new() -> Self {
        Self([const { AtomicBool::new(false) }; 2])
    }

    #[inline(always)]
    pub(super) fn knows(&self, thrown: Thrown) -> bool {
        // A dependent exception's type is read from its primary's header.
        self.0[0].load(Relaxed) && self.0[thrown.class].load(Relaxed)
    }

    /// Checks the header after the routine has found a handler in `frame`, given `lsda`.
    ///
    /// # Safety
    ///
    /// The exception is valid.
    pub(super) unsafe fn check(&self, thrown: Thrown, frame: &Frame, lsda: u64) {
        // SAFETY: any runtime's header is at least this long, and it is all integers.
        let (header, object) = unsafe { (&*thrown.header, thrown.object()) };
        if (header.lsda, header.landing_pad, header.adjusted_object)
            == (lsda, frame.landing_pad, object)
        {
            self.0[thrown.class].store(true, Relaxed);
        }
    }
}

impl Thrown {
    /// # Safety
    ///
    /// `exception` is valid. The methods of the result need it to stay so and, but for `object`,
    /// need its layout to be known.
    #[inline(always)]
    pub(super) unsafe fn of(exception: *mut Exception) -> Option<Self> {
        // SAFETY: the caller vouches for the exception.
        let class = unsafe { (*exception).class }.wrapping_sub(PRIMARY) as usize;
        (class < 2).then(|| Self { header: exception.cast::<Header>().wrapping_sub(1), class })
    }

    #[inline(always)]
    unsafe fn object(self) -> u64 {
        match self.class {
            0 => self.header.expose_provenance() as u64 + HEADER_SIZE + EXCEPTION_SIZE,
            // SAFETY: see `of`.
            _ => unsafe { (*self.header).subject },
        }
    }

    #[inline(always)]
    pub(super) unsafe fn type_info(self) -> u64 {
        // SAFETY: see `of`. A thrown object follows its primary exception's header.
        unsafe { load(self.object() - EXCEPTION_SIZE - HEADER_SIZE) }
    }

    /// Leaves in the header what the routine would have, for phase 2 and `__cxa_begin_catch`.
    #[inline(always)]
    pub(super) unsafe fn set_handler(self, frame: &Frame, catch: Catch) {
        // SAFETY: see `of`. Until it is caught, the exception is this thread's alone.
        let (object, header) = unsafe { (self.object(), &mut *self.header) };
        header.selector = catch.selector;
        header.action_record = frame.lsda + u64::from(catch.action_offset);
        (header.lsda, header.landing_pad) = (frame.lsda, frame.landing_pad);
        header.adjusted_object = object + u64::from(catch.adjustment);
    }

    /// The handler's number, if phase 1 chose an ordinary `catch` in `frame`. In phase 2, the
    /// routine would do no more than pass it to the landing pad.
    #[inline(always)]
    pub(super) unsafe fn selector(self, frame: &Frame) -> Option<u64> {
        // SAFETY: see `of`.
        let header = unsafe { &*self.header };
        (header.selector > 0 && header.landing_pad == frame.landing_pad)
            .then_some(header.selector as u64)
    }

    /// What the routine has just left in the header.
    unsafe fn handler(self, frame: &Frame) -> Option<Catch> {
        // SAFETY: see `of`.
        let (selector, object, header) =
            unsafe { (self.selector(frame)?, self.object(), &*self.header) };
        Some(Catch {
            selector: selector as i32,
            adjustment: header.adjusted_object.checked_sub(object)?.try_into().ok()?,
            action_offset: header.action_record.checked_sub(frame.lsda)?.try_into().ok()?,
        })
    }
}

impl Record {
    /// Given the type, the key gives the address back, so only the type need be stored.
    #[inline(always)]
    fn key(pc: u64, type_info: u64) -> u64 {
        pc ^ type_info.rotate_left(29)
    }

    /// Frames share the cache. Their first word is a stamp, so the two cannot be confused.
    fn pack(&self) -> (u32, [u64; WORDS]) {
        let (tag, offsets) = match self.answer {
            Answer::Ask => (-1, 0),
            Answer::Pass => (0, 0),
            Answer::Catch(catch) => {
                (catch.selector, u64::from(catch.action_offset) << 32 | u64::from(catch.adjustment))
            }
        };
        let mut words = [Stamp::UNKNOWN.0; WORDS];
        words[1..5].copy_from_slice(&[
            self.type_info,
            self.frame_stamp.0,
            self.type_stamp.0,
            offsets,
        ]);
        (tag as u32, words)
    }

    #[inline(always)]
    fn unpack(slot: Reading<'_>) -> Option<Self> {
        let (adjustment, action_offset) = (slot.word(4) as u32, (slot.word(4) >> 32) as u32);
        (slot.word(0) == Stamp::UNKNOWN.0).then(|| Self {
            type_info: slot.word(1),
            frame_stamp: Stamp(slot.word(2)),
            type_stamp: Stamp(slot.word(3)),
            answer: match slot.half() as i32 {
                ..0 => Answer::Ask,
                0 => Answer::Pass,
                selector => Answer::Catch(Catch { selector, adjustment, action_offset }),
            },
        })
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// The record for this type at `frame`, whose `type_stamp` is for the caller to check.
    #[inline(always)]
    pub(super) fn recall_answer(&self, pc: u64, frame: &Frame, type_info: u64) -> Option<Record> {
        let reading = self.cache.find(Record::key(pc, type_info), self.cache.mask())?;
        let record = Record::unpack(reading).filter(|_| reading.is_intact())?;
        (record.type_info == type_info && record.frame_stamp == frame.step.stamp).then_some(record)
    }

    /// Caches the answer that the routine has just given, or else that it must always be asked.
    ///
    /// # Safety
    ///
    /// `frame` is on this thread's stack at `pc`. The exception is valid, and its layout is known.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn remember_answer(
        &self,
        pc: u64,
        frame: &Frame,
        thrown: Thrown,
        caught: bool,
    ) {
        // SAFETY: the caller vouches for both, and a type outlives the exceptions that have it.
        let (type_info, known) = unsafe {
            let type_info = thrown.type_info();
            let known = || {
                let answer =
                    if caught { Answer::Catch(thrown.handler(frame)?) } else { Answer::Pass };
                // For `catch (...)` the routine never looks at the type, which may then be no type.
                if !compares_types(pc, frame)? {
                    return Some((Stamp::FOREVER, answer));
                }
                let (image, stamp) = self.tables.image(type_info as usize)?;
                let fixed = stamp != Stamp::UNKNOWN && !stamp.ignores_relocations();
                (fixed && is_read_only(&image, type_info as usize) && is_object_type(type_info))
                    .then_some((stamp, answer))
            };
            (type_info, known())
        };
        let (type_stamp, answer) = known.unwrap_or((Stamp::FOREVER, Answer::Ask));
        let (half, words) =
            Record { type_info, frame_stamp: frame.step.stamp, type_stamp, answer }.pack();
        self.cache.write(Record::key(pc, type_info), half, &words);
    }
}

/// Whether the call site tries any type before a `catch (...)`. `None` if it tries a specification,
/// or a type that is not of the ABI's own kinds.
///
/// # Safety
///
/// `frame` is on this thread's stack at `pc`.
unsafe fn compares_types(pc: u64, frame: &Frame) -> Option<bool> {
    let mut compares = false;
    // SAFETY: the frame keeps its tables loaded, and the types that they name.
    unsafe {
        let lsda = Lsda::parse_at(memory(), frame.lsda, frame.bases).ok()?;
        for action in lsda.actions(&lsda.call_site_at(pc).ok()??) {
            match action.ok()? {
                Action::Cleanup => {}
                Action::Specification(_) => return None,
                Action::Catch(number) => match follow(lsda.type_entry(number).ok()?) {
                    0 => break,
                    type_info => compares = abi_kind(type_info).map(|_| true)?,
                },
            }
        }
    }
    Some(compares)
}

/// Whether a handler gets a pointer into the thrown object: not so for pointers and `nullptr`.
///
/// # Safety
///
/// `type_info` is the address of one.
unsafe fn is_object_type(type_info: u64) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe {
        abi_kind(type_info).is_some_and(|kind| kind != b"19__pointer_type_infoE")
            && name(type_info) != b"Dn"
    }
}

/// The mangled name of the `type_info`'s own class, within `__cxxabiv1`; `None` if it is elsewhere.
///
/// # Safety
///
/// `type_info` is the address of one, which outlives `'a`.
unsafe fn abi_kind<'a>(type_info: u64) -> Option<&'a [u8]> {
    // SAFETY: the word before a vtable's address point is its class's `type_info`, or null.
    unsafe {
        let class = Some(load(load(type_info) - 8)).filter(|&class| class != 0)?;
        name(class).strip_prefix(b"N10__cxxabiv1")
    }
}

/// # Safety
///
/// `type_info` is the address of one, which outlives `'a`.
unsafe fn name<'a>(type_info: u64) -> &'a [u8] {
    // SAFETY: its second word points to its mangled name.
    unsafe {
        CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(load(type_info + 8) as usize))
            .to_bytes()
    }
}

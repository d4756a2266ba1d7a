//! Checks of `set_thread_pointer`, `thread_id`, `wait` and `wake`.

use core::mem;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::memory::Block;
use super::{Kit, Outcome, Stop, require};
use crate::platform::Platform;

const NOT_ALLOWED: Stop = Stop::Skipped("the kit may not set the thread pointer");

/// What a thread that the kit starts is to do.
pub struct Task {
    platform: &'static dyn Platform,
    /// How often the threads, between them, have reached [`meet`](Self::meet).
    arrivals: AtomicU32,
    /// How many of them have begun, if they are to set their thread pointers.
    begun: Option<AtomicUsize>,
    seats: [Seat; THREADS],
}

/// The caller and two more, so that a `wake` that wakes only one is noticed.
const THREADS: usize = 3;

/// What one thread saw. Its thread pointer points here.
#[derive(Default)]
#[repr(C, align(64))]
struct Seat {
    /// x86-64 reads the thread pointer from this word.
    own_address: AtomicUsize,
    thread_pointer_later: AtomicUsize,
    id: AtomicUsize,
    id_later: AtomicUsize,
}

impl Seat {
    /// # Safety
    ///
    /// The calling thread makes no more use of its thread-local storage.
    unsafe fn take(&'static self, platform: &dyn Platform) {
        let pointer = (&raw const *self).cast_mut().cast::<u8>();
        self.own_address.store(pointer.expose_provenance(), SeqCst);
        // SAFETY: the seat is never freed, and the caller gives up the old pointer.
        unsafe { platform.set_thread_pointer(pointer) };
    }

    fn look(&self) {
        self.thread_pointer_later.store(underpin_tls::thread_pointer().addr(), SeqCst);
    }

    fn was_kept(&self) -> bool {
        self.thread_pointer_later.load(SeqCst) == self.own_address.load(SeqCst)
    }
}

impl Task {
    /// A task in a page that is never freed, since the kit cannot know when a thread has ended.
    fn new(kit: &Kit<'_>, sets_thread_pointers: bool) -> Outcome<&'static Self> {
        let block = mem::ManuallyDrop::new(Block::allocate(kit, 1)?);
        let (arrivals, seats) = Default::default();
        let begun = sets_thread_pointers.then_some(AtomicUsize::new(0));
        let task = block.start.cast();
        const { assert!(size_of::<Self>() <= 4096) };
        // SAFETY: the page is ours for good, and is large and aligned enough.
        unsafe {
            task.write(Self { platform: kit.platform, arrivals, begun, seats });
            Ok(task.as_ref())
        }
    }

    /// Plays one thread's part.
    ///
    /// # Safety
    ///
    /// The caller is the thread that was started for this task, and calls this once.
    pub unsafe fn run(&'static self) {
        let seat = self.begun.as_ref().map(|begun| &self.seats[begun.fetch_add(1, SeqCst)]);
        if let Some(seat) = seat {
            // SAFETY: there are seats only after `Kit::with_thread_pointer`, whose caller vouched
            // for the threads that the kit starts.
            unsafe { seat.take(self.platform) };
            seat.id.store(self.platform.thread_id(), SeqCst);
        }
        // Every thread is switched out and in again between setting its pointer and looking.
        (1..=3).for_each(|round| self.meet(round));
        if let Some(seat) = seat {
            seat.look();
            seat.id_later.store(self.platform.thread_id(), SeqCst);
        }
        self.meet(4);
    }

    /// Waits until every thread has got this far. Only the last to arrive wakes the others.
    fn meet(&self, round: u32) {
        let everyone = round * THREADS as u32;
        let mut arrived = self.arrivals.fetch_add(1, SeqCst) + 1;
        if arrived == everyone {
            self.platform.wake(&self.arrivals);
        }
        while arrived < everyone {
            self.platform.wait(&self.arrivals, arrived);
            arrived = self.arrivals.load(SeqCst);
        }
    }

    fn run_on_threads(kit: &Kit<'_>, sets_thread_pointers: bool) -> Outcome<&'static Self> {
        let spawn = kit.spawn.ok_or(Stop::Skipped("the kit cannot start threads"))?;
        let task = Self::new(kit, sets_thread_pointers)?;
        require((1..THREADS).all(|_| spawn(task)), "a thread could not be started")?;
        // SAFETY: this is the kit's own thread, and its one part in the task.
        unsafe { task.run() };
        Ok(task)
    }
}

impl core::fmt::Debug for Task {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

pub(super) fn thread_pointer(kit: &Kit<'_>) -> Outcome {
    kit.may_set_thread_pointer.then_some(()).ok_or(NOT_ALLOWED)?;
    for seat in &Task::new(kit, true)?.seats {
        // SAFETY: the caller of `with_thread_pointer` vouched for this thread.
        unsafe { seat.take(kit.platform) };
        // A system call, in case the kernel loses the pointer on its way back.
        Block::allocate(kit, 1)?;
        seat.look();
        require(seat.was_kept(), "the thread pointer is not what was set")?;
    }
    Ok(())
}

pub(super) fn waiting(kit: &Kit<'_>) -> Outcome {
    // Nobody wakes this: `wait` must see that the word has changed already.
    kit.platform.wait(&AtomicU32::new(1), 0);
    Task::run_on_threads(kit, false).map(drop)
}

pub(super) fn identities(kit: &Kit<'_>) -> Outcome {
    kit.may_set_thread_pointer.then_some(()).ok_or(NOT_ALLOWED)?;
    let seats = &Task::run_on_threads(kit, true)?.seats;
    require(seats.iter().all(Seat::was_kept), "switching threads must switch the thread pointer")?;
    let ids = seats.each_ref().map(|seat| seat.id.load(SeqCst));
    let later = seats.each_ref().map(|seat| seat.id_later.load(SeqCst));
    require(ids == later, "a thread's id changed")?;
    let is_unique = |id: &usize| *id != 0 && ids.iter().filter(|other| *other == id).count() == 1;
    require(ids.iter().all(is_unique), "thread_id must be non-zero and differ between threads")
}

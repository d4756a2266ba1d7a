//! What both embedders know of glibc's private data, for glibc 2.34 and later.
//!
//! Offsets come from the `_thread_db_*` symbols that glibc exports for debuggers, or are confirmed
//! by what is found there. What cannot be confirmed is a [`Mismatch`], and is never guessed.

mod library;
pub mod tokens;
mod words;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{iter, ptr};

use underpin_tls::kernel;

pub use self::library::{ImportSlot, Library, Memory, Mismatch, Relro, confirm};
pub use self::words::{STACKS_DENIED, STACKS_FORBIDDEN, describe, error_number};

const WORD: usize = size_of::<usize>();

/// Where the two recursive mutexes of glibc's `loader` are: the one that it holds while it opens or
/// closes, and the one that it holds while it changes its list or runs a `dl_iterate_phdr` callback.
///
/// `_rtld_global` starts with sixteen namespaces, whose size differs between releases. The count of
/// those in use follows, and then the mutexes.
pub fn loader_mutexes(loader: &Library<'_>) -> Result<[usize; 2], Mismatch> {
    const NAMESPACES: usize = 16;
    // From `<bits/struct_mutex.h>`: the size, the offset of the kind, and the recursive kind.
    const MUTEX: usize = if cfg!(target_arch = "x86_64") { 40 } else { 48 };
    const KIND: usize = 16;
    const RECURSIVE: u32 = 1;
    let state = loader.variable("_rtld_global", 1024)?;
    // SAFETY: `field` keeps each read inside the variable. Aligned words are read whole.
    let read = |at| unsafe { AtomicU32::from_ptr(state.field(at)) }.load(Relaxed);
    let is_count = |&at: &usize| {
        (1..=NAMESPACES as u32).contains(&read(at))
            && [read(at + WORD + KIND), read(at + WORD + MUTEX + KIND)] == [RECURSIVE; 2]
    };
    let mut places = (NAMESPACES * 64..state.size - 3 * MUTEX).step_by(NAMESPACES * WORD);
    let first = places.find(is_count).ok_or(Mismatch::Field("the loader's lock"))? + WORD;
    Ok([state.start + first, state.start + first + MUTEX])
}

/// One of libc's circular lists of threads, in the order in which `_rtld_global` has their heads.
#[derive(Clone, Copy, Debug)]
pub enum ThreadList {
    /// The threads whose stacks libc allocated.
    Used,
    /// The threads with other stacks, the main one among them.
    User,
    /// The ended threads whose stacks libc keeps for later ones.
    Cached,
}

/// Where those lists are.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    heads: usize,
    /// Where a thread's link is in its descriptor, libc's `struct pthread`.
    pub link: usize,
}

impl Threads {
    /// A link is a `next` and a `prev` pointer.
    const LINK: usize = 2 * WORD;
    /// The lock follows the three heads and two more words, and ends `_rtld_global`.
    const LOCK: usize = 3 * Self::LINK + 2 * WORD;
    /// The lock's values are 0 for free, 1 for held, and this for held with threads asleep on it.
    const WANTED: u32 = 2;

    /// The offsets are libc's and the size is its loader's, so this also proves the two a pair.
    pub fn find(libc: &Library<'_>, loader: &Library<'_>) -> Result<Self, Mismatch> {
        let state = loader.variable("_rtld_global", 1024)?;
        let used = libc.described("_thread_db_rtld_global__dl_stack_used")?;
        let user = libc.described("_thread_db_rtld_global__dl_stack_user")?;
        let ends_with_lists = user == used + Self::LINK && used + Self::LOCK + WORD == state.size;
        confirm(ends_with_lists, "the end of _rtld_global")?;
        Ok(Self { heads: state.start + used, link: libc.described("_thread_db_pthread_list")? })
    }

    /// The address of a list's head.
    pub fn head(self, list: ThreadList) -> usize {
        self.heads + list as usize * Self::LINK
    }

    /// Runs `action` with the lists' lock held, so that no listed thread's memory is freed.
    ///
    /// # Safety
    ///
    /// The libraries given to [`find`](Self::find) are running this process's threads.
    pub unsafe fn locked<T>(self, action: impl FnOnce(&LockedThreads) -> T) -> T {
        let word = ptr::with_exposed_provenance_mut(self.heads + Self::LOCK);
        // SAFETY: `find` confirmed the structure, which lives as long as the process.
        let word = unsafe { AtomicU32::from_ptr(word) };
        if word.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while word.swap(Self::WANTED, Acquire) != 0 {
                kernel::wait(word, Self::WANTED);
            }
        }
        let result = action(&LockedThreads(self));
        if word.swap(0, Release) == Self::WANTED {
            kernel::wake(word, 1);
        }
        result
    }
}

/// The lists, held still.
#[derive(Debug)]
pub struct LockedThreads(Threads);

impl LockedThreads {
    /// The addresses of the descriptors in `lists`.
    pub fn descriptors(&self, lists: &[ThreadList]) -> impl Iterator<Item = usize> {
        // SAFETY: under the lock each list is whole, and every thread in it is mapped.
        let next =
            |&link: &usize| Some(unsafe { ptr::with_exposed_provenance::<usize>(link).read() });
        let links =
            move |head| iter::successors(next(&head), next).take_while(move |&link| link != head);
        lists.iter().flat_map(move |&list| links(self.0.head(list))).map(|link| link - self.0.link)
    }
}

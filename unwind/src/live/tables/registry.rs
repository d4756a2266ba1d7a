//! Tables that are announced at run time, by a JIT or by a loader.
//!
//! A registration is one allocation: a header, then an index node for each range of code. Readers
//! take no lock. They count themselves in and out, and a removed registration is freed by the
//! first writer who sees that nobody is reading.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::fmt;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

use underpin_elf::Elf;

use super::own_section::OwnSection;
use super::skip_list::{Node, SkipList};
use super::{Found, Stamp, Tables, image};
use crate::cfi::EhFrame;
use crate::error::{ErrorKind, Result};
use crate::live::{memory, os};

/// Ranges of code whose tables have been registered. A look-up takes logarithmic time, no lock
/// and no memory; registering takes memory from `A`, about 100 bytes for each FDE or module.
///
/// Keep it in a `static`, as part of an [`Unwinder`](crate::Unwinder): dropping it frees nothing.
/// [`export_registry!`](crate::export_registry) gives it the `__register_frame` interface.
pub struct Registry<A> {
    /// The stamp of all registered code. It changes when any that may be cached is removed.
    epoch: AtomicU64,
    /// These are kept apart, because a function may be registered in the middle of a module.
    modules: SkipList<Code>,
    functions: SkipList<Code>,
    own_section: OwnSection,
    /// Registrations, by the address that names them.
    registrations: SkipList<Registration>,
    readers: AtomicUsize,
    /// The process whose thread is the writer, or zero.
    writer: AtomicU32,
    serial: UnsafeCell<u64>,
    /// Removed, but perhaps still being read.
    retired: AtomicPtr<Node<Registration>>,
    allocator: A,
}

// SAFETY: only the writer touches `serial` and frees nodes, and the rest is atomic or immutable.
unsafe impl<A: Sync> Sync for Registry<A> {}
// SAFETY: the nodes belong to no thread.
unsafe impl<A: Send> Send for Registry<A> {}

/// A range of code, which starts at its node's key.
struct Code {
    end: usize,
    /// The address of its FDE or, for a module, of its `.eh_frame_hdr`.
    table: usize,
    owner: NonNull<Node<Registration>>,
}

struct Registration {
    source: Source,
    ranges: usize,
    /// Whether a look-up has found it, so that the cache may hold something of it.
    used: AtomicBool,
    next_retired: AtomicPtr<Node<Registration>>,
}

#[derive(Clone, Copy)]
enum Source {
    Module,
    /// `token` is what the C interface hands back when the registration is removed.
    Fdes {
        text: u64,
        data: u64,
        token: usize,
    },
}

impl<A> Registry<A> {
    /// An empty registry.
    pub const fn new(allocator: A) -> Self {
        Self {
            epoch: AtomicU64::new(Stamp::UNKNOWN.0),
            modules: SkipList::new(),
            functions: SkipList::new(),
            own_section: OwnSection::new(),
            registrations: SkipList::new(),
            readers: AtomicUsize::new(0),
            writer: AtomicU32::new(0),
            serial: UnsafeCell::new(0),
            retired: AtomicPtr::new(ptr::null_mut()),
            allocator,
        }
    }

    /// Makes all that is cached about registered code stale.
    fn renew_epoch(&self) {
        self.epoch.store(Stamp::unique().0, SeqCst);
    }

    fn list_for(&self, source: Source) -> &SkipList<Code> {
        match source {
            Source::Module => &self.modules,
            Source::Fdes { .. } => &self.functions,
        }
    }

    /// Where the range in `list` that holds `pc` starts, where its table is, and what kind that is.
    fn look_up(&self, list: &SkipList<Code>, pc: usize) -> Option<(usize, usize, Source)> {
        if list.is_empty() {
            return None;
        }
        self.readers.fetch_add(1, SeqCst);
        fence(SeqCst);
        // SAFETY: nothing that is in the list now is freed until `readers` falls.
        let found = unsafe {
            let node = list.at_or_before(pc).map(|node| node.as_ref());
            node.filter(|node| pc < node.value.end).map(|node| {
                let owner = &node.value.owner.as_ref().value;
                owner.used.store(true, SeqCst);
                (node.key(), node.value.table, owner.source)
            })
        };
        self.readers.fetch_sub(1, Release);
        found
    }
}

impl<A> fmt::Debug for Registry<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

impl<A: GlobalAlloc> Registry<A> {
    /// Registers a module that occupies `range`, by its `.eh_frame_hdr`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], and nothing is registered.
    ///
    /// # Safety
    ///
    /// The tables are well formed and describe the code. They, and the first byte of `range`, stay
    /// readable until the module is removed, which must be before its addresses are used again. If
    /// `range` starts with an ELF header, the module is mapped as that says.
    pub unsafe fn add_module(&self, range: Range<usize>, eh_frame_hdr: usize) -> Result<()> {
        self.add(range.start, Source::Module, &|each| {
            each(range.clone(), eh_frame_hdr);
            Ok(())
        })
    }

    /// Forgets the module that starts at `start`, and says whether there was one.
    ///
    /// # Safety
    ///
    /// None of its frames is on a stack that is being unwound.
    pub unsafe fn remove_module(&self, start: usize) -> bool {
        self.remove(start).is_some()
    }

    /// Registers every FDE from `start`, which is a CIE or an FDE, up to a zero length.
    ///
    /// # Errors
    ///
    /// If a record cannot be read or there is no memory. Nothing is then registered.
    ///
    /// # Safety
    ///
    /// The records are well formed and describe their code. They stay as they are until they are
    /// removed, which must be before the code's addresses are used again.
    pub unsafe fn add_eh_frame(&self, start: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.__add_sections(start, &[start], [0; 2], 0) }
    }

    /// Forgets the FDEs that were registered from `start`, and says whether there were any.
    ///
    /// # Safety
    ///
    /// None of their frames is on a stack that is being unwound.
    pub unsafe fn remove_eh_frame(&self, start: usize) -> bool {
        self.remove(start).is_some()
    }

    /// Registers several sections under one name, with their text and data bases. This and the next
    /// are for `export_registry!`, and are no part of the API.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_eh_frame`], for each section.
    #[doc(hidden)]
    pub unsafe fn __add_sections(
        &self,
        name: usize,
        sections: &[usize],
        [text, data]: [u64; 2],
        token: usize,
    ) -> Result<()> {
        if (sections, text, data) == (&[name], 0, 0)
            // SAFETY: the caller vouches for the section.
            && unsafe { self.own_section.adopt(name, token, &self.allocator) }.is_some()
        {
            self.renew_epoch();
            return Ok(());
        }
        self.add(name, Source::Fdes { text, data, token }, &|each| {
            for &start in sections {
                // SAFETY: the caller vouches for the section.
                let section = EhFrame::at(unsafe { memory() }, start as u64);
                for fde in section.with_bases(text, data).fdes() {
                    let (code, address) = fde.map(|fde| (fde.range(), fde.address()))?;
                    each(code.start as usize..code.end as usize, address as usize);
                }
            }
            Ok(())
        })
    }

    /// Removes a registration and gives its token, or zero.
    ///
    /// # Safety
    ///
    /// As for [`Self::remove_eh_frame`].
    #[doc(hidden)]
    pub unsafe fn __remove_sections(&self, name: usize) -> usize {
        if let Some(Source::Fdes { token, .. }) = self.remove(name) { token } else { 0 }
    }

    /// `ranges` lists each range of code and its table, and gives the same list twice.
    #[inline(never)]
    fn add(&self, name: usize, source: Source, ranges: &Ranges<'_>) -> Result<()> {
        let mut count = 0;
        ranges(&mut |_, _| count += 1)?;
        // SAFETY: the layout includes the header, so its size is not zero.
        let block = layout(count).map(|layout| unsafe { self.allocator.alloc(layout) });
        let header = block.and_then(NonNull::new).ok_or(ErrorKind::OutOfMemory.at(name as u64))?;
        let header = header.cast::<Node<Registration>>();

        self.write(|serial| {
            let mut next_serial = || {
                *serial += 1;
                *serial
            };
            let mut linked = 0;
            let mut overlaps = self.epoch.load(Relaxed) == Stamp::UNKNOWN.0;
            let (used, next_retired) = Default::default();
            let registration = Registration { source, ranges: count, used, next_retired };
            // SAFETY: the block has room for the header and `count` nodes, which stay until they
            // have been removed and retired. This thread is the writer.
            unsafe {
                header.write(Node::new(name, next_serial(), registration));
                let listed = ranges(&mut |code, table| {
                    assert!(linked < count, "an unwind table changed while it was registered");
                    let node = range_of(header, linked);
                    let value = Code { end: code.end, table, owner: header };
                    node.write(Node::new(code.start, next_serial(), value));
                    let [before, after] = self.list_for(source).insert(node);
                    let hidden = matches!(source, Source::Module)
                        .then(|| self.functions.at_or_before(code.end.wrapping_sub(1)));
                    let reaches = |node: NonNull<Node<Code>>| node.as_ref().value.end > code.start;
                    overlaps |= before.is_some_and(reaches)
                        || hidden.flatten().is_some_and(reaches)
                        || after.is_some_and(|node| node.as_ref().key() < code.end);
                    linked += 1;
                });
                assert!(
                    listed.is_ok() && linked == count,
                    "an unwind table changed while it was registered"
                );
                self.registrations.insert(header);
            }
            // The new tables may hide older ones that the cache has seen.
            if overlaps {
                self.renew_epoch();
            }
        });
        Ok(())
    }

    #[inline(never)]
    fn remove(&self, name: usize) -> Option<Source> {
        // SAFETY: this thread is the writer, so no node is freed under it; and a registration's
        // nodes are all in the lists.
        let indexed = self.write(|_| unsafe {
            let header = self.registrations.at_or_before(name)?;
            let registration = &Some(header.as_ref()).filter(|node| node.key() == name)?.value;
            self.registrations.remove(header.as_ref());
            for index in 0..registration.ranges {
                self.list_for(registration.source).remove(range_of(header, index).as_ref());
            }
            if registration.used.load(SeqCst) {
                self.renew_epoch();
            }
            registration.next_retired.store(self.retired.load(Relaxed), Relaxed);
            self.retired.store(header.as_ptr(), Release);
            Some(registration.source)
        });
        indexed.or_else(|| {
            let token = self.own_section.remove(name)?;
            self.renew_epoch();
            Some(Source::Fdes { text: 0, data: 0, token })
        })
    }

    /// Runs `change` as the only writer, then frees what nobody can be reading.
    fn write<R>(&self, change: impl FnOnce(&mut u64) -> R) -> R {
        // A writer in another process is a thread that was lost in a `fork`. The lists are whole
        // wherever it stopped, so the child takes over.
        let process = os::process_id();
        let mut attempts = 0_u32;
        while self.writer.swap(process, Acquire) == process {
            attempts = attempts.saturating_add(1);
            os::let_others_run(attempts);
        }
        // SAFETY: only the writer touches the counter.
        let result = change(unsafe { &mut *self.serial.get() });
        // A reader who starts after this fence cannot reach what was unlinked before it.
        fence(SeqCst);
        let quiet = self.readers.load(SeqCst) == 0;
        let mut garbage =
            if quiet { self.retired.swap(ptr::null_mut(), Relaxed) } else { ptr::null_mut() };
        self.writer.store(0, Release);

        while let Some(header) = NonNull::new(garbage) {
            // SAFETY: the block is unreachable now, and was allocated with this layout.
            unsafe {
                let registration = &header.as_ref().value;
                garbage = registration.next_retired.load(Relaxed);
                if let Some(layout) = layout(registration.ranges) {
                    self.allocator.dealloc(header.as_ptr().cast(), layout);
                }
            }
        }
        result
    }
}

type Ranges<'a> = dyn Fn(&mut dyn FnMut(Range<usize>, usize)) -> Result<()> + 'a;

fn layout(ranges: usize) -> Option<Layout> {
    let nodes = Layout::array::<Node<Code>>(ranges).ok()?;
    Some(Layout::new::<Node<Registration>>().extend(nodes).ok()?.0)
}

/// # Safety
///
/// `header` starts a block with room for more than `index` ranges.
unsafe fn range_of(header: NonNull<Node<Registration>>, index: usize) -> NonNull<Node<Code>> {
    const { assert!(align_of::<Node<Registration>>() == align_of::<Node<Code>>()) };
    // SAFETY: the nodes follow the header with no padding.
    unsafe { header.add(1).cast::<Node<Code>>().add(index) }
}

// SAFETY: whoever registered the tables vouched for them, and the stamp changes when tables that
// have been found are removed or hidden.
unsafe impl<A> Tables for Registry<A> {
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // Read first, so that a change during the search leaves the result with an old stamp.
        let stamp = Stamp(self.epoch.load(SeqCst));
        let in_module = match self.look_up(&self.modules, pc) {
            // SAFETY: the caller keeps the code at `pc`, and its tables stay as long as it does.
            Some((_, table, _)) => unsafe { Found::in_eh_frame_hdr(table, pc, stamp) },
            None => Err(ErrorKind::NoModule.at(pc as u64)),
        };
        in_module.or_else(|error| match self.look_up(&self.functions, pc) {
            Some((_, fde, Source::Fdes { text, data, .. })) => {
                Ok(Found { fde: fde as u64, text_base: text, data_base: data, stamp })
            }
            _ => self.own_section.find(pc).map(|fde| Found::at(fde, stamp)).ok_or(error),
        })
    }

    #[inline(always)]
    unsafe fn is_current(&self, _pc: usize, stamp: Stamp) -> bool {
        stamp == self.likely_stamp()
    }

    #[inline(always)]
    fn likely_stamp(&self) -> Stamp {
        Stamp(self.epoch.load(Acquire))
    }

    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        let stamp = Stamp(self.epoch.load(SeqCst));
        let (start, ..) = self.look_up(&self.modules, address)?;
        // SAFETY: the module's first byte is readable, and the caller keeps it loaded.
        Some((unsafe { image::at(start) }?, stamp))
    }
}

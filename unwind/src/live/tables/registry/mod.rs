//! Tables that are announced at run time, by a JIT or by a loader.
//!
//! Modules are listed here, FDEs in [`functions`], and a static program's own in [`own_section`].
//! [`access`] lets look-ups run beside a change, and [`register_frame`] is the C interface.

mod access;
mod functions;
mod own_section;
mod register_frame;
mod skip_list;

use core::alloc::GlobalAlloc;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::{fmt, iter};

use underpin_elf::Elf;

use self::access::{Access, Writer};
use self::functions::{Entry, Functions, Record};
use self::own_section::OwnSection;
use self::skip_list::{Node, SkipList};
use super::{Found, Stamp, Tables, image};
use crate::error::{ErrorKind, Result};

/// Ranges of code whose tables have been registered. A look-up takes logarithmic time and no
/// memory, and never waits. Registering takes memory from `A`: about 240 bytes for each FDE, however
/// many registrations reach it, and 110 for each registration or module.
///
/// Keep it in a `static`, as part of an [`Unwinder`](crate::Unwinder): dropping it frees nothing.
/// [`export_registry!`](crate::export_registry) gives it the `__register_frame` interface.
pub struct Registry<A> {
    epoch: Epoch,
    /// These are kept apart, because a function may be registered in the middle of a module.
    modules: SkipList<Module>,
    functions: Functions,
    own_section: OwnSection,
    /// What keeps FDEs in `functions`, by the address that names it. Only the writer reads it.
    registrations: SkipList<Registration>,
    access: Access,
    allocator: A,
}

// SAFETY: only the writer touches the cells and frees nodes, and the rest is atomic or immutable.
unsafe impl<A: Sync> Sync for Registry<A> {}
// SAFETY: the nodes belong to no thread.
unsafe impl<A: Send> Send for Registry<A> {}

/// The stamp of all registered code. It is [`Stamp::UNKNOWN`] until the registry is first changed.
struct Epoch(AtomicU64);

impl Epoch {
    /// Makes all that is cached about registered code stale.
    fn renew(&self) {
        self.0.store(Stamp::unique().0, SeqCst);
    }

    /// Read it before a search, so that a change meanwhile leaves the result with an old stamp.
    fn get(&self) -> Stamp {
        Stamp(self.0.load(SeqCst))
    }
}

/// It starts at its node's key.
struct Module {
    end: usize,
    eh_frame_hdr: usize,
    /// Whether a look-up has found it, so that the cache may hold something of it.
    used: AtomicBool,
}

/// One section of a registration. Several with one name are removed newest first.
struct Registration {
    first: Option<Entry>,
    /// What the C interface hands back when it is removed. Only the first section has that.
    token: Option<usize>,
}

impl<A> Registry<A> {
    /// An empty registry.
    pub const fn new(allocator: A) -> Self {
        Self {
            epoch: Epoch(AtomicU64::new(Stamp::UNKNOWN.0)),
            modules: SkipList::new(),
            functions: Functions::new(),
            own_section: OwnSection::new(),
            registrations: SkipList::new(),
            access: Access::new(),
            allocator,
        }
    }

    /// Where the module that holds `address` starts, and where its `.eh_frame_hdr` is.
    fn module_at(&self, address: usize) -> Option<(usize, usize)> {
        if self.modules.is_empty() {
            return None;
        }
        self.access.read(|| {
            // SAFETY: no node is freed during a read.
            let node = unsafe { self.modules.at_or_before(address)?.as_ref() };
            (address < node.value.end).then(|| {
                node.value.used.store(true, SeqCst);
                (node.key(), node.value.eh_frame_hdr)
            })
        })
    }

    /// # Safety
    ///
    /// As for [`Tables::find`].
    #[inline(never)]
    unsafe fn search(&self, pc: usize, stamp: Stamp) -> Result<Found> {
        let in_module = match self.module_at(pc) {
            // SAFETY: the caller keeps the code at `pc`, and its tables stay as long as it does.
            Some((_, table)) => unsafe { Found::in_eh_frame_hdr(table, pc, stamp) },
            None => Err(ErrorKind::NoModule.at(pc as u64)),
        };
        in_module.or_else(|error| {
            // SAFETY: as above.
            match unsafe { self.functions.find(pc, &self.access, &self.epoch) } {
                Some(Record { address, bases: [text_base, data_base] }) => {
                    Ok(Found { text_base, data_base, ..Found::at(address as u64, stamp) })
                }
                None => self.own_section.find(pc).map(|fde| Found::at(fde, stamp)).ok_or(error),
            }
        })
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
        self.write(|writer| {
            let module = Module { end: range.end, eh_frame_hdr, used: AtomicBool::new(false) };
            let node = self.allocate(range.start, module, writer)?;
            // SAFETY: this thread is the writer, and the node stays until it is retired.
            let hides = unsafe {
                let [before, after] = self.modules.insert(node);
                before.is_some_and(|before| before.as_ref().value.end > range.start)
                    || after.is_some_and(|after| after.as_ref().key() < range.end)
                    || self.functions.overlap(&range)
            };
            // The cache may have seen the tables that are hidden now.
            if hides {
                self.epoch.renew();
            }
            Ok(())
        })
    }

    /// Forgets the module that starts at `start`, and says whether there was one.
    ///
    /// # Safety
    ///
    /// None of its frames is on a stack that is being unwound.
    pub unsafe fn remove_module(&self, start: usize) -> bool {
        // SAFETY: this thread is the writer, and the node is unlinked before it is retired.
        self.write(|writer| unsafe {
            let Some(node) = self.modules.get(start) else { return false };
            self.modules.remove(node.as_ref());
            if node.as_ref().value.used.load(SeqCst) {
                self.epoch.renew();
            }
            writer.retire(node);
            true
        })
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
    /// removed, which must be before the code's addresses are used again. But an FDE's address and
    /// length may be filled in later, while no look-up is going on: those of a null address at any
    /// time, and others before the next look-up.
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
        self.remove(start, false).is_some()
    }

    /// Registers the one FDE at `address`. What follows it is not read.
    ///
    /// # Errors
    ///
    /// If that is no FDE, or there is no memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_eh_frame`], for the FDE and its CIE.
    pub unsafe fn add_fde(&self, address: usize) -> Result<()> {
        // SAFETY: the caller vouches for the record.
        unsafe {
            if !self.__is_fde(address) {
                return Err(ErrorKind::BadRecord.at(address as u64));
            }
            let record = Record { address, bases: [0; 2] };
            self.write(|writer| self.add(name_of_fde(address), record, true, Some(0), writer))
        }
    }

    /// Undoes every [`Self::add_fde`] of `address`, as LLVM's unwinder does, and says whether there
    /// was one.
    ///
    /// # Safety
    ///
    /// No frame of its code is on a stack that is being unwound.
    pub unsafe fn remove_fde(&self, address: usize) -> bool {
        let removed = self.write(|writer| self.take_fde(address, writer));
        self.access.wait_for_scans();
        removed
    }

    /// Whether the record at `address` is an FDE. This and the next two are for `export_registry!`,
    /// and are no part of the API.
    ///
    /// # Safety
    ///
    /// A record or a terminator is there.
    #[doc(hidden)]
    pub unsafe fn __is_fde(&self, address: usize) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { functions::step_over(address) }.is_some_and(|(is_fde, _)| is_fde)
    }

    /// Registers several sections under one name, with their text and data bases.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_eh_frame`], for each section.
    #[doc(hidden)]
    #[inline(never)]
    pub unsafe fn __add_sections(
        &self,
        name: usize,
        sections: &[usize],
        bases: [u64; 2],
        token: usize,
    ) -> Result<()> {
        if (sections, bases) == (&[name], [0; 2])
            // SAFETY: the caller vouches for the section.
            && unsafe { self.own_section.adopt(name, token, &self.allocator) }.is_some()
        {
            self.epoch.renew();
            return Ok(());
        }
        // A list with nothing in it still has a token to hand back.
        static TERMINATOR: u32 = 0;
        let nothing = [(&raw const TERMINATOR).expose_provenance()];
        let sections = if sections.is_empty() { &nothing } else { sections };
        self.write(|writer| {
            for (index, &address) in sections.iter().enumerate() {
                let (start, token) = (Record { address, bases }, (index == 0).then_some(token));
                // SAFETY: the caller vouches for the section.
                if let Err(error) = unsafe { self.add(name, start, false, token, writer) } {
                    if index != 0 {
                        self.take(name, writer);
                    }
                    return Err(error);
                }
            }
            Ok(())
        })
        .inspect_err(|_| self.access.wait_for_scans())
    }

    /// Removes a registration or a lone FDE, and gives its token or zero.
    ///
    /// # Safety
    ///
    /// As for [`Self::remove_eh_frame`].
    #[doc(hidden)]
    pub unsafe fn __remove_sections(&self, name: usize) -> usize {
        self.remove(name, true).unwrap_or(0)
    }

    /// # Safety
    ///
    /// As for [`Functions::hold`].
    #[inline(never)]
    unsafe fn add(
        &self,
        name: usize,
        start: Record,
        alone: bool,
        token: Option<usize>,
        writer: &Writer<'_>,
    ) -> Result<()> {
        let mut node = self.allocate(name, Registration { first: None, token }, writer)?;
        // SAFETY: this thread is the writer, the node is in no list yet, and the caller vouches for
        // the records.
        unsafe {
            let held = self.functions.hold(start, alone, (writer, &self.allocator), &self.epoch);
            let first = held.inspect_err(|_| writer.retire(node))?;
            node.as_mut().value.first = first;
            self.registrations.insert(node);
        }
        Ok(())
    }

    /// Removes the newest registration called `name`, and gives its token; or, if `or_fde`, the lone
    /// FDE there. Its FDEs are not read after this returns, unless another registration reaches them.
    #[inline(never)]
    fn remove(&self, name: usize, or_fde: bool) -> Option<usize> {
        let indexed = self.write(|writer| match or_fde && self.take_fde(name, writer) {
            true => Some(0),
            false => self.take(name, writer),
        });
        self.access.wait_for_scans();
        indexed.or_else(|| self.own_section.remove(name).inspect(|_| self.epoch.renew()))
    }

    fn take_fde(&self, address: usize, writer: &Writer<'_>) -> bool {
        iter::from_fn(|| self.take(name_of_fde(address), writer)).count() != 0
    }

    fn take(&self, name: usize, writer: &Writer<'_>) -> Option<usize> {
        loop {
            // SAFETY: this thread is the writer, and the node is unlinked before it is retired.
            unsafe {
                let node = self.registrations.get(name)?;
                let Registration { first, token } = node.as_ref().value;
                self.registrations.remove(node.as_ref());
                self.functions.release(first, writer, &self.epoch);
                writer.retire(node);
                if token.is_some() {
                    return token;
                }
            }
        }
    }

    fn allocate<V>(&self, key: usize, value: V, writer: &Writer<'_>) -> Result<NonNull<Node<V>>> {
        let node = access::allocate(&self.allocator, Node::new(key, writer.next_serial(), value));
        node.ok_or(ErrorKind::OutOfMemory.at(key as u64))
    }

    fn write<R>(&self, change: impl FnOnce(&Writer<'_>) -> R) -> R {
        // SAFETY: every node is from this allocator, and `access` is what guards `functions`.
        unsafe {
            self.access.write(&self.allocator, |writer| {
                self.functions.recover(writer);
                if self.epoch.get() == Stamp::UNKNOWN {
                    self.epoch.renew();
                }
                change(writer)
            })
        }
    }
}

/// The name of a lone FDE, which differs from that of a section that starts with it.
fn name_of_fde(address: usize) -> usize {
    !address
}

// SAFETY: whoever registered the tables vouched for them, and the stamp changes when tables that
// have been found are removed or hidden.
unsafe impl<A> Tables for Registry<A> {
    #[inline]
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        match self.epoch.get() {
            Stamp::UNKNOWN => Err(ErrorKind::NoModule.at(pc as u64)),
            // SAFETY: the caller's promise is the same.
            stamp => unsafe { self.search(pc, stamp) },
        }
    }

    #[inline(always)]
    unsafe fn is_current(&self, _pc: usize, stamp: Stamp) -> bool {
        stamp == self.likely_stamp()
    }

    #[inline(always)]
    fn likely_stamp(&self) -> Stamp {
        Stamp(self.epoch.0.load(Acquire))
    }

    #[inline(never)]
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        let stamp = self.epoch.get();
        let (start, _) = self.module_at(address)?;
        // SAFETY: the module's first byte is readable, and the caller keeps it loaded.
        Some((unsafe { image::at(start) }?, stamp))
    }
}

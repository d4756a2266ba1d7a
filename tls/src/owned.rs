//! Owning the thread pointer, as a program interpreter or a C library does: we lay out static TLS,
//! and are told when each thread begins and ends.

use crate::layout::{Shape, StaticLayout, Variant};
use crate::registry::Source;
use crate::reserve::OPTIONAL_BYTES;
use crate::runtime::Mode;
use crate::thread::{Dtv, Origin, Verdict};
use crate::{Error, Region, Runtime, arch};
use core::alloc::Layout;
use core::ptr::NonNull;

pub(crate) const ADVICE: &str = "link the program against the library or preload it, or build it \
                                 with -ftls-model=global-dynamic";

/// The least alignment of a thread pointer, which bounds that of later initial-exec modules.
const MIN_ALIGN: usize = 64;

/// The C library's own record of a thread, which lies next to the thread pointer.
///
/// On x86-64 and i386 it starts at the thread pointer, and its first word is ours: the ABI wants that to
/// hold its own address. On aarch64 and riscv64 it lies just below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadBlock {
    /// Its size, which may be zero.
    pub size: usize,
    /// Its alignment.
    pub align: usize,
}

/// The plan of one thread's static TLS and thread block, from which threads are made.
#[derive(Clone, Copy, Debug)]
pub struct StaticArea {
    runtime: &'static Runtime,
    memory: Layout,
    thread_pointer_at: usize,
    thread_block_offset: isize,
    dtv_offset: isize,
}

impl Runtime {
    /// Sets the runtime up to own the thread pointer.
    ///
    /// The modules registered so far go into static TLS, in order; the program must have been
    /// first. `surplus` bytes are kept for initial-exec modules that come later, and 512 more that
    /// they share with small modules that use descriptors.
    ///
    /// # Errors
    /// If a runtime has been set up before, a size is beyond the limits, or memory runs out.
    ///
    /// # Safety
    /// No other thread is using the runtime. From now on, a thread uses variables, asks for their
    /// addresses or handles destructors only while its thread pointer is one from the result.
    pub unsafe fn own_threads(
        &'static self,
        block: ThreadBlock,
        surplus: usize,
    ) -> Result<StaticArea, Error> {
        let block = Shape::aligned(block.size as u64, block.align as u64)?;
        let surplus = Shape::aligned(surplus as u64, MIN_ALIGN as u64)?.size;
        let reserve = Shape::aligned((surplus + OPTIONAL_BYTES) as u64, MIN_ALIGN as u64)?;
        let dtv = Shape::aligned(size_of::<Dtv>() as u64, align_of::<Dtv>() as u64)?;

        let mut guard = self.lock_modules();
        let state = &mut *guard;
        if self.mode.is_completed() {
            return Err(Error::AlreadySetUp);
        }
        let mut set_up = || {
            let mut layout = StaticLayout::new(arch::VARIANT);
            let mut place = |shape| layout.place_shape(shape).map(|offset| offset as isize);
            for entry in state.registry.entries() {
                if let Source::Image(image) = entry.source {
                    entry.static_offset = Some(place(image.shape)?);
                }
            }
            let dtv_offset = place(dtv)?;
            let reserve_at = place(reserve)?;
            let area = StaticArea::new(self, &layout, block, dtv_offset)?;

            let optional = Region::new(reserve_at + surplus as isize, OPTIONAL_BYTES, area.align());
            state.reserve.add(self.system, optional.optional())?;
            state.reserve.add(self.system, Region::new(reserve_at, reserve.size, area.align()))?;
            self.set_up(Mode { host: None, dtv_offset: Some(dtv_offset) }).map(|()| area)
        };
        set_up().inspect_err(|_| {
            state.reserve.clear();
            state.registry.entries().iter_mut().for_each(|entry| entry.static_offset = None);
        })
    }
}

impl StaticArea {
    fn new(
        runtime: &'static Runtime,
        layout: &StaticLayout,
        block: Shape,
        dtv_offset: isize,
    ) -> Result<Self, Error> {
        let too_large = Error::TooLarge { size: layout.size() };
        // Within this, no offset has been cut short and no sum below can overflow.
        let tls = isize::try_from(layout.size()).map_err(|_| too_large)? as usize;
        let align = layout.align() as usize;
        let align = align.max(block.align);
        let block_size = (block.size.max(arch::MIN_THREAD_BLOCK)).next_multiple_of(block.align);
        let (below, above, thread_block_offset) = match arch::VARIANT {
            Variant::One { .. } => (block_size, tls, -(block_size as isize)),
            Variant::Two => (tls, block_size, 0),
        };
        let thread_pointer_at = below.next_multiple_of(align);
        let memory = Layout::from_size_align(thread_pointer_at + above, align);
        Ok(Self {
            runtime,
            memory: memory.map_err(|_| too_large)?,
            thread_pointer_at,
            thread_block_offset,
            dtv_offset,
        })
    }

    /// The bytes that a thread needs, its thread block included.
    pub const fn size(&self) -> usize {
        self.memory.size()
    }

    /// The alignment of those bytes, and of the thread pointer.
    pub const fn align(&self) -> usize {
        self.memory.align()
    }

    /// How far into those bytes the thread pointer points.
    pub const fn thread_pointer_at(&self) -> usize {
        self.thread_pointer_at
    }

    /// Where the [`ThreadBlock`] is from the thread pointer.
    pub const fn thread_block_offset(&self) -> isize {
        self.thread_block_offset
    }

    /// Makes a thread's storage, with a zeroed thread block, and returns its thread pointer.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn create_thread(&self) -> Result<NonNull<u8>, Error> {
        let memory = {
            let _allocating = self.runtime.lock();
            self.runtime.system.allocate_zeroed(self.memory)
        };
        // SAFETY: the memory is fresh and has the area's layout; on failure nothing refers to it.
        unsafe {
            let thread_pointer = memory.ok_or(Error::OutOfMemory)?.add(self.thread_pointer_at);
            self.init_thread(thread_pointer)
                .inspect_err(|_| self.destroy_thread(thread_pointer))?;
            Ok(thread_pointer)
        }
    }

    /// Frees a thread's storage.
    ///
    /// # Safety
    /// `thread_pointer` came from [`create_thread`](Self::create_thread), and is not used again.
    pub unsafe fn destroy_thread(&self, thread_pointer: NonNull<u8>) {
        // SAFETY: the caller gives up the thread, and this is the address that was allocated.
        unsafe {
            self.release_thread(thread_pointer);
            let memory = thread_pointer.sub(self.thread_pointer_at);
            let _allocating = self.runtime.lock();
            self.runtime.system.deallocate(memory, self.memory);
        }
    }

    /// Makes a thread's storage in the caller's memory, which may be dirty. Of the thread block,
    /// only the word that the ABI defines is written.
    ///
    /// # Errors
    /// If memory runs out.
    ///
    /// # Safety
    /// `thread_pointer` is [`thread_pointer_at`](Self::thread_pointer_at) bytes into memory of the
    /// area's size and alignment. That holds no unreleased thread, and stays valid until
    /// [`release_thread`](Self::release_thread).
    pub unsafe fn init_thread(&self, thread_pointer: NonNull<u8>) -> Result<(), Error> {
        let mut state = self.runtime.lock();
        // SAFETY: every offset lies in the area, and registered modules have readable images.
        let dtv = unsafe {
            arch::init_control_block(thread_pointer);
            for entry in state.registry.entries().iter().filter(|e| e.published) {
                if let (Source::Image(image), Some(offset)) = (entry.source, entry.static_offset) {
                    image.initialise(thread_pointer.as_ptr().offset(offset));
                }
            }
            let dtv = thread_pointer.offset(self.dtv_offset).cast();
            dtv.write(Dtv::new());
            dtv.as_ref()
        };
        let origin = Origin::Owned(thread_pointer);
        let mut thread = state.threads.add(self.runtime.system, origin, dtv)?;
        if state.registry.mirror().is_none() {
            return Ok(());
        }
        // SAFETY: the record is new, we hold the lock, and the thread has not started.
        unsafe {
            let outcome =
                thread.as_mut().bring_up_to_date(self.runtime.system, &mut state.registry, dtv);
            drop(state);
            outcome.inspect_err(|_| self.release_thread(thread_pointer))
        }
    }

    /// Frees what a thread allocated and forgets it, leaving its own memory to the caller. Doing so
    /// twice is harmless.
    ///
    /// # Safety
    /// `thread_pointer` has been through [`init_thread`](Self::init_thread), and its thread will
    /// not use its variables again.
    pub unsafe fn release_thread(&self, thread_pointer: NonNull<u8>) {
        let mut guard = self.runtime.lock();
        let state = &mut *guard;
        // SAFETY: `init_thread` put a vector there, and it names a record only while that is listed.
        unsafe {
            let dtv = thread_pointer.offset(self.dtv_offset).cast::<Dtv>();
            if let Some(thread) = dtv.replace(Dtv::new()).thread() {
                (state.threads).release(self.runtime.system, &mut state.registry, thread);
            }
        }
    }

    /// Releases every thread whose thread pointer `gone` accepts, as the child of a `fork` may.
    ///
    /// # Safety
    /// Those threads will not use their variables again. `gone` does not call the runtime.
    pub unsafe fn release_threads(&self, mut gone: impl FnMut(NonNull<u8>) -> bool) {
        let mut guard = self.runtime.lock();
        let state = &mut *guard;
        let judge = |origin| match origin {
            Origin::Owned(thread_pointer) if gone(thread_pointer) => {
                // SAFETY: a listed thread's memory is valid, and has a vector there.
                unsafe { (thread_pointer.offset(self.dtv_offset).cast()).write(Dtv::new()) };
                Verdict::Release
            }
            _ => Verdict::Keep,
        };
        // SAFETY: the caller vouches for `gone`.
        unsafe { (state.threads).sweep(self.runtime.system, &mut state.registry, judge) };
    }
}

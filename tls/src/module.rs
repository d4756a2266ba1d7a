//! A registered module: the values for its relocations, its move into static TLS, and its removal.

use crate::argument::Arguments;
use crate::lock::Guard;
use crate::registry::{Entry, Image, Source};
use crate::reserve::Need;
use crate::runtime::{Mode, State, static_block};
use crate::thread::Origin;
use crate::{Descriptor, Error, ModuleId, Runtime};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicIsize, AtomicU8};

/// In [`Module::placement`]: nobody has asked.
const UNDECIDED: isize = isize::MIN;
/// In [`Module::placement`]: a descriptor asked, and there was no room.
const DYNAMIC: isize = isize::MIN + 1;

/// In [`Module::progress`]: [`Module::publish`] has been called.
const RELOCATED: u8 = 1;
/// In [`Module::progress`]: the module has a place in static TLS, or may be getting one.
const MAY_BE_STATIC: u8 = 2;

/// A program's or a library's thread-local storage.
///
/// Dropping it frees its block in every thread, its id and its share of the reserve. That is how a
/// failed load is undone, and how a library is unloaded.
#[derive(Debug)]
#[must_use = "dropping a module removes it"]
pub struct Module {
    runtime: &'static Runtime,
    index: usize,
    /// The entry's static offset once we have seen it, so that most relocations take no lock.
    placement: AtomicIsize,
    /// Static blocks are filled when both of its bits are set, by whoever sets the second. Most
    /// modules never get both, and so are published without the lock.
    progress: AtomicU8,
    arguments: Arguments,
}

impl Module {
    pub(crate) fn new(runtime: &'static Runtime, entry: Entry) -> Result<Self, Error> {
        let mut state = runtime.lock_modules();
        Ok(Self {
            runtime,
            index: state.registry.add(runtime.system, entry)?,
            placement: AtomicIsize::new(entry.static_offset.unwrap_or(UNDECIDED)),
            // Setting the runtime up may place the modules that came before.
            progress: AtomicU8::new(if runtime.mode.is_completed() { 0 } else { MAY_BE_STATIC }),
            arguments: Arguments::new(),
        })
    }

    /// The value of a `DTPMOD` relocation. Ask after the runtime is set up.
    pub fn id(&self) -> ModuleId {
        ModuleId(self.runtime.mode().map_or(1, Mode::first_id) + self.index)
    }

    /// Where the block is from the thread pointer: the base of a `TPOFF` relocation. A module that
    /// is not in static TLS yet is given a place in the reserve.
    ///
    /// # Errors
    /// If it does not fit, or if some thread already has a block for it elsewhere.
    pub fn thread_pointer_offset(&self) -> Result<isize, Error> {
        match self.placement.load(Acquire) {
            UNDECIDED | DYNAMIC => self.make_static(Need::Required),
            offset => Ok(offset),
        }
    }

    /// The value of a `TLSDESC` relocation for the variable at `offset` in the block.
    ///
    /// # Errors
    /// If the offset is beyond any block, the runtime is not set up, or memory runs out.
    pub fn descriptor(&self, offset: isize) -> Result<Descriptor, Error> {
        let mode = self.runtime.mode()?;
        let short = i32::try_from(offset).map_err(|_| Error::BadOffset { offset })?;
        if self.placement.load(Acquire) == UNDECIDED && self.make_static(Need::Optional).is_err() {
            let _ = (self.placement).compare_exchange(UNDECIDED, DYNAMIC, Relaxed, Relaxed);
        }
        Ok(match self.placement.load(Acquire) {
            DYNAMIC => {
                let argument = self.arguments.get(self.runtime, self.index, short)?;
                Descriptor::dynamic(argument, mode.dtv_offset.is_some())
            }
            block => Descriptor::fixed(block.wrapping_add(offset)),
        })
    }

    /// Says that the image is relocated. If the module is in static TLS, every thread's block gets
    /// its initial value now. Call it before the module's own code runs; further calls do nothing.
    ///
    /// # Errors
    /// If the host cannot reach its threads.
    pub fn publish(&self) -> Result<(), Error> {
        if self.progress.fetch_or(RELOCATED, AcqRel) & MAY_BE_STATIC == 0 {
            return Ok(());
        }
        let mut state = self.runtime.lock_modules();
        let entry = state.registry[self.index];
        if let (Source::Image(image), Some(offset), false) =
            (entry.source, entry.static_offset, entry.published)
        {
            state = self.fill(state, image, offset)?;
        }
        // A start-up module was given its place without being told.
        if let Some(offset) = entry.static_offset {
            self.placement.store(offset, Release);
        }
        state.registry[self.index].published = true;
        Ok(())
    }

    /// The address of the calling thread's variable at `offset` in the block, as `dlsym` gives it.
    ///
    /// # Errors
    /// If this is the thread's first use of the module and memory runs out.
    #[inline]
    pub fn address(&self, offset: usize) -> Result<NonNull<u8>, Error> {
        let block = match self.runtime.mode()?.dtv().block(self.index) {
            Some(block) => block,
            None => self.runtime.first_access(self.index)?,
        };
        NonNull::new(block.as_ptr().wrapping_add(offset))
            .ok_or(Error::BadOffset { offset: offset as isize })
    }

    /// The calling thread's block, if it has one, as `dl_iterate_phdr` reports it. This takes no
    /// lock and allocates nothing.
    pub fn existing_block(&self) -> Option<NonNull<u8>> {
        match self.placement.load(Acquire) {
            UNDECIDED | DYNAMIC => self.runtime.mode().ok()?.dtv().block(self.index),
            offset => Some(static_block(offset)),
        }
    }

    /// Gives the calling thread's block, if it has one of ours, its initial value again.
    ///
    /// # Safety
    /// The module is published, and nothing is using the block.
    #[doc(hidden)]
    pub unsafe fn reset_block(&self) {
        let source = self.runtime.lock().registry[self.index].source;
        if let (Source::Image(image), Some(block)) = (source, self.existing_block()) {
            // SAFETY: `self` is registered, and the block is one of its own.
            unsafe { image.initialise(block.as_ptr()) };
        }
    }

    /// Finds the place that the module has in static TLS, or gives it one.
    fn make_static(&self, need: Need) -> Result<isize, Error> {
        let entry = self.runtime.lock().registry[self.index];
        let offset = match (entry.static_offset, entry.source) {
            (Some(offset), _) => offset,
            (None, Source::Image(image)) if entry.users == 0 => {
                let claim = self.claim(image, need)?;
                let moved = self.move_to(claim, image);
                if moved != Ok(claim) {
                    self.runtime.lock_modules().reserve.release(claim);
                }
                moved?
            }
            _ => return Err(Error::AlreadyDynamic),
        };
        self.placement.store(offset, Release);
        Ok(offset)
    }

    /// Takes room from the reserve, which the host may enlarge for a module that has no choice.
    fn claim(&self, image: Image, need: Need) -> Result<isize, Error> {
        let (system, host, shape) = (self.runtime.system, self.runtime.mode()?.host, image.shape);
        let advice = host.map_or(crate::owned::ADVICE, |host| host.advice());
        let claim = || self.runtime.lock_modules().reserve.claim(system, shape, need, advice);
        match (claim(), host, need) {
            (Ok(offset), Some(host), Need::Optional) if !host.fills_quickly(image.len) => {
                self.runtime.lock_modules().reserve.release(offset);
                Err(Error::AlreadyDynamic)
            }
            (Err(error), Some(host), Need::Required) if error != Error::OutOfMemory => {
                let region = host.grow_reserve(shape.skew + shape.size.max(1), shape.align);
                self.runtime.lock_modules().reserve.add(system, region.ok_or(error)?)?;
                claim()
            }
            (result, ..) => result,
        }
    }

    /// Makes `offset` the module's place, unless another thread has just chosen one.
    ///
    /// Threads may be using a published module already. So its static blocks are filled first, and
    /// only then can a thread find them.
    fn move_to(&self, offset: isize, image: Image) -> Result<isize, Error> {
        let mut state = self.runtime.lock_modules();
        if self.progress.fetch_or(MAY_BE_STATIC, AcqRel) & RELOCATED != 0 {
            state.registry[self.index].published = true;
            state = self.fill(state, image, offset)?;
        }
        let entry = &mut state.registry[self.index];
        if entry.static_offset.is_none() && entry.users > 0 {
            return Err(Error::AlreadyDynamic);
        }
        let offset = *entry.static_offset.get_or_insert(offset);
        let State { threads, registry, .. } = &mut *state;
        if registry.mirror().is_some()
            && let Some(dtv_offset) = self.runtime.mode()?.dtv_offset
        {
            threads.reflect_static(self.runtime.system, registry, (self.index, offset), dtv_offset);
        }
        Ok(offset)
    }

    /// Gives the block at `offset` its initial value in every thread.
    fn fill(
        &self,
        state: Guard<'static, State>,
        image: Image,
        offset: isize,
    ) -> Result<Guard<'static, State>, Error> {
        if let Ok(Mode { host: Some(host), .. }) = self.runtime.mode() {
            // The host takes its own lock, whose holder may be waiting for ours in a signal handler.
            drop(state);
            // SAFETY: `self` is registered, and the reserve lent it these bytes.
            unsafe { host.fill(offset, image.bytes(), image.shape.size)? };
            return Ok(self.runtime.lock_modules());
        }
        for thread in state.threads.iter() {
            if let Origin::Owned(thread_pointer) = thread.origin {
                // SAFETY: `self` is registered, and an owned thread's static TLS lives until the
                // thread leaves the list. The block at `offset` is this module's, and not in use yet.
                unsafe { image.initialise(thread_pointer.as_ptr().offset(offset)) };
            }
        }
        Ok(state)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let mut guard = self.runtime.lock_modules();
        let state = &mut *guard;
        self.runtime.release_exited_threads(state);
        if state.registry.mirror().is_some() {
            state
                .threads
                .iter()
                .for_each(|it| it.reflect(&state.registry, self.index, ptr::null_mut()));
        }
        let entry = &mut state.registry[self.index];
        let mut threads = state.threads.iter();
        while entry.users > 0
            && let Some(thread) = threads.next()
        {
            let slot = thread.slots().get(self.index);
            if let Some(block) = slot.and_then(|s| NonNull::new(s.swap(ptr::null_mut(), Relaxed))) {
                // SAFETY: whoever registered the module promised that nobody uses it from now on.
                unsafe { entry.release(self.runtime.system, block) };
            }
        }
        if let (Source::Image(_), Some(offset)) = (entry.source, entry.static_offset) {
            state.reserve.release(offset);
        }
        // SAFETY: we hold the lock, and nobody uses the module from now on.
        unsafe { self.arguments.free(self.runtime.system) };
        state.registry.remove(self.index);
    }
}

//! The runtime: its state, and the slow path that gives a thread a block.

use crate::destructors::Forwarding;
use crate::layout::Shape;
use crate::lock::{Guard, Lock, Purpose};
use crate::registry::{Entry, Image, Registry, Source};
use crate::reserve::Reserve;
use crate::thread::{Dtv, Thread, Threads};
use crate::{Error, Host, Module, System, arch, entry};
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use underpin_elf::TlsTemplate;

/// The thread-local storage of a program. Keep it in a `static`.
///
/// Before any variable is used, say whose threads these are, with
/// [`own_threads`](Self::own_threads) or [`borrow_threads`](Self::borrow_threads).
pub struct Runtime {
    pub(crate) system: &'static dyn System,
    pub(crate) mode: spin::Once<Mode>,
    pub(crate) forwarding: spin::Once<Forwarding>,
    state: Lock<State>,
}

/// Whose threads these are.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    /// Nothing, if they are ours.
    pub host: Option<&'static dyn Host>,
    /// Where the [`Dtv`] is from the thread pointer. If that varies, the host finds it.
    pub dtv_offset: Option<isize>,
}

/// Everything that the lock guards.
pub(crate) struct State {
    pub registry: Registry,
    pub threads: Threads,
    pub reserve: Reserve,
    /// How many borrowed threads there may be before we ask which of them have ended.
    pub sweep_at: usize,
}

// SAFETY: the pointers lead to images, which are only read, and to memory that the state owns.
unsafe impl Send for State {}

impl Runtime {
    /// A runtime with no modules and no threads.
    pub const fn new(system: &'static dyn System) -> Self {
        Self {
            system,
            mode: spin::Once::new(),
            forwarding: spin::Once::new(),
            state: Lock::new(State {
                registry: Registry::new(),
                threads: Threads::new(),
                reserve: Reserve::new(),
                sweep_at: 0,
            }),
        }
    }

    /// Adds a module that is mapped `bias` bytes above its link-time addresses. Relocate it with
    /// the values that the [`Module`] gives, then [`publish`](Module::publish) it.
    ///
    /// # Errors
    /// If the template is inconsistent or beyond the limits, or memory runs out.
    ///
    /// # Safety
    /// The template's `file_size` initial bytes stay readable until the module is dropped, and do
    /// not change once it is published. No thread uses its variables after it is dropped.
    pub unsafe fn register(
        &'static self,
        template: TlsTemplate,
        bias: usize,
    ) -> Result<Module, Error> {
        let image = Image {
            shape: Shape::of(&template)?,
            start: ptr::with_exposed_provenance(template.vaddr.in_memory(bias)),
            len: template.file_size as usize,
        };
        Module::new(self, Entry::new(Source::Image(image), None))
    }

    /// The address to which a loader binds `__tls_get_addr`, once the runtime is set up.
    pub fn tls_get_addr(&'static self) -> usize {
        match self.mode.get().map(|mode| mode.dtv_offset) {
            Some(None) => arch::get_addr_slowly as *const () as usize,
            _ => arch::get_addr as *const () as usize,
        }
    }

    /// Makes other threads wait before they add or remove a module, so that a child process inherits
    /// the modules in one piece. They may go on using variables, and the caller may do anything.
    ///
    /// # Safety
    /// The thread has a thread pointer, and calls [`after_fork`](Self::after_fork) before it calls
    /// this again. The system implements [`process_id`](System::process_id) and
    /// [`recover_from_fork`](System::recover_from_fork), or else the child may hang.
    pub unsafe fn before_fork(&self) {
        self.lock_modules().begin_fork();
    }

    /// Lets other threads change modules again. Call it in the parent and in the child.
    ///
    /// # Safety
    /// The calling thread, or the one it is a copy of, called [`before_fork`](Self::before_fork).
    pub unsafe fn after_fork(&self) {
        self.lock().end_fork();
    }

    /// The lock, to read the state or to change what belongs to threads.
    pub(crate) fn lock(&self) -> Guard<'_, State> {
        self.lock_for(Purpose::Threads)
    }

    /// The lock, to change anything.
    pub(crate) fn lock_modules(&self) -> Guard<'_, State> {
        self.lock_for(Purpose::Modules)
    }

    fn lock_for(&self, purpose: Purpose) -> Guard<'_, State> {
        let (mut state, survivor) = self.state.lock(self.system, purpose);
        if let Some(thread_pointer) = survivor {
            self.recover_from_fork(&mut state, thread_pointer);
        }
        state
    }

    /// A `fork` caught another thread half-way through a change. Only the record of the thread that
    /// forked is sure to be whole, so start again from that, and leak the rest.
    #[cold]
    fn recover_from_fork(&self, state: &mut State, thread_pointer: NonNull<u8>) {
        // SAFETY: the lock has been shut since the fork, so nobody has allocated. The thread pointer
        // is that of a live thread, whose record is listed if it has one.
        unsafe {
            self.system.recover_from_fork();
            let dtv = self.mode().ok().map(|mode| match mode.dtv_offset {
                Some(offset) => thread_pointer.offset(offset).cast::<Dtv>().as_ref(),
                None => mode.dtv(),
            });
            state.threads.forget_all_but(dtv.and_then(Dtv::thread), &mut state.registry);
        }
    }

    pub(crate) fn mode(&self) -> Result<Mode, Error> {
        self.mode.get().copied().ok_or(Error::NotSetUp)
    }

    /// Makes this the runtime behind the entry points.
    pub(crate) fn set_up(&'static self, mode: Mode) -> Result<(), Error> {
        entry::install(self, mode.dtv_offset.unwrap_or(entry::VARIES), mode.first_id())?;
        self.mode.call_once(|| mode);
        Ok(())
    }

    /// The calling thread's block for the module at `index`, made now if this is its first use.
    ///
    /// The answer is the block itself, never a value read back from a table. So however the table
    /// grew on the way, the first write and the next read go to the same place.
    #[cold]
    pub(crate) fn first_access(&self, index: usize) -> Result<NonNull<u8>, Error> {
        let mode = self.mode()?;
        let dtv = mode.dtv();
        let mut hosts_block = None;
        loop {
            let mut guard = self.lock();
            // A signal handler may have got here first.
            if let Some(block) = dtv.block(index) {
                return Ok(block);
            }
            let state = &mut *guard;
            // SAFETY: the record is live, and we hold the lock.
            let thread = unsafe { self.current_thread(state, mode, dtv)?.as_mut() };
            thread.bring_up_to_date(self.system, &mut state.registry, dtv)?;
            let entry = state.registry.entries().get_mut(index).ok_or(UNKNOWN)?;
            let block = match (entry.static_offset, entry.source, hosts_block) {
                (Some(offset), ..) => static_block(offset),
                // SAFETY: the module is registered while we hold the lock.
                (None, Source::Image(image), _) => unsafe { image.allocate(self.system)? },
                (None, Source::Host(_), Some(block)) => block,
                (None, Source::Host(id), None) => {
                    // The host may allocate, and its allocator may be a module of ours.
                    drop(guard);
                    // SAFETY: the host knows the id for as long as the module is registered.
                    let block = mode.host.and_then(|host| unsafe { host.block(id) });
                    hosts_block = Some(block.ok_or(UNKNOWN)?);
                    continue;
                }
                (None, Source::Vacant { .. }, _) => return Err(UNKNOWN),
            };
            entry.users += 1;
            thread.slots()[index].store(block.as_ptr(), Relaxed);
            thread.reflect(&state.registry, index, block.as_ptr());
            return Ok(block);
        }
    }

    /// The calling thread's record. A borrowed thread gets one when it first needs it.
    pub(crate) fn current_thread(
        &self,
        state: &mut State,
        mode: Mode,
        dtv: &Dtv,
    ) -> Result<NonNull<Thread>, Error> {
        match (dtv.thread(), mode.host) {
            (Some(thread), _) => Ok(thread),
            (None, Some(host)) => self.adopt_current_thread(state, host, dtv),
            (None, None) => Err(Error::NotSetUp),
        }
    }
}

pub(crate) const UNKNOWN: Error = Error::Host("no such TLS module is loaded");

/// The calling thread's block at `offset` in static TLS.
pub(crate) fn static_block(offset: isize) -> NonNull<u8> {
    // SAFETY: static TLS is real memory, so no address in it is null.
    unsafe { NonNull::new_unchecked(arch::thread_pointer().wrapping_offset(offset)) }
}

impl Mode {
    /// The id of the module at index 0. Linkers assume that the program's is 1. As a guest we
    /// start far above the host's ids, so that an id says whose it is.
    pub fn first_id(self) -> usize {
        if self.host.is_some() { 1 << 24 } else { 1 }
    }

    /// The calling thread's vector. It must not be kept past the end of the thread.
    pub fn dtv<'a>(self) -> &'a Dtv {
        let dtv = match (self.dtv_offset, self.host) {
            (None, Some(host)) => host.dtv(),
            (offset, _) => static_block(offset.unwrap_or(0)).cast(),
        };
        // SAFETY: whoever set the runtime up promised that each thread has its vector there.
        unsafe { dtv.as_ref() }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

//! A hostile [`System`], and the calls that compiled code makes.

#![allow(dead_code, reason = "no test binary uses all of it")]

pub mod host;

use std::alloc::{Layout, alloc};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard};
use underpin_tls::{Descriptor, Module, Runtime, System, TlsTemplate, Vaddr, thread_pointer};

/// Gives out dirty memory, poisons what is freed and never reuses it, and fails when told to.
pub struct Poisoning {
    live: Mutex<BTreeMap<usize, Layout>>,
    /// Counts down; the allocation that finds 1 fails.
    pub fail_in: AtomicUsize,
    /// Changing it stands for a `fork`.
    pub process: AtomicU32,
    /// Makes the next allocation never return, as if a `fork` had left its thread behind.
    pub vanish: AtomicBool,
}

pub static SYSTEM: Poisoning = Poisoning {
    live: Mutex::new(BTreeMap::new()),
    fail_in: AtomicUsize::new(0),
    process: AtomicU32::new(1),
    vanish: AtomicBool::new(false),
};
pub static TLS: Runtime = Runtime::new(&SYSTEM);

impl Poisoning {
    pub fn holds(&self, address: usize) -> bool {
        let live = self.live.lock().unwrap();
        let nearest = live.range(..=address).next_back();
        nearest.is_some_and(|(start, layout)| address < start + layout.size())
    }

    pub fn live_allocations(&self) -> usize {
        self.live.lock().unwrap().len()
    }
}

// SAFETY: the memory is the global allocator's, and no test here has a signal handler.
unsafe impl System for Poisoning {
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        if self.fail_in.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)) == Ok(1) {
            return None;
        }
        if self.vanish.swap(false, SeqCst) {
            loop {
                std::thread::park();
            }
        }
        assert_ne!(layout.size(), 0);
        // SAFETY: the size is not zero, and is the size that is written.
        let memory = unsafe {
            let memory = NonNull::new(alloc(layout))?;
            memory.write_bytes(0xcd, layout.size());
            memory
        };
        self.live.lock().unwrap().insert(memory.addr().get(), layout);
        Some(memory)
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        assert_eq!(self.live.lock().unwrap().remove(&memory.addr().get()), Some(layout));
        // SAFETY: it was a live allocation of that size.
        unsafe { memory.write_bytes(0xdd, layout.size()) };
    }

    fn process_id(&self) -> u32 {
        self.process.load(SeqCst)
    }

    fn abort(&self, message: std::fmt::Arguments<'_>) -> ! {
        eprintln!("{message}");
        std::process::abort()
    }
}

/// The tests of one binary share its runtime and count its allocations, so they take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// A template whose first word is `initial`, linked at `skew` bytes past a multiple of `align`,
/// and the bias at which it is "mapped".
pub fn template(initial: u64, mem_size: u64, align: u64, skew: u64) -> (TlsTemplate, usize) {
    let image = Box::into_raw(Box::new(initial)).expose_provenance();
    let template = TlsTemplate { vaddr: Vaddr(skew), file_size: 8, mem_size, align };
    (template, image - skew as usize)
}

pub fn module(initial: u64, mem_size: u64, align: u64, skew: u64) -> Module {
    let (template, bias) = template(initial, mem_size, align, skew);
    // SAFETY: the image is leaked, and each test stops using a module before it drops it.
    unsafe { TLS.register(template, bias) }.unwrap()
}

/// Calls a descriptor as compiled code does.
pub fn resolve(descriptor: &Descriptor) -> *mut u8 {
    let offset: usize;
    // SAFETY: this is the ABI's sequence, and the descriptor's module is registered.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("call [rax]", inout("rax") std::ptr::from_ref(descriptor) => offset);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "blr {}", in(reg) descriptor.resolver,
            inout("x0") std::ptr::from_ref(descriptor) => offset, out("x30") _,
        );
    }
    std::ptr::with_exposed_provenance_mut(thread_pointer().addr().wrapping_add(offset))
}

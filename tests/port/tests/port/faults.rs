//! Fails the nth call of each kind, for every n of a load. Each run must end in a library that works
//! or in an error that says why, and must give back all that it took.

use std::alloc::{self, Layout};
use std::cell::{Cell, UnsafeCell};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{fmt, mem};

use underpin_rtld::{Embedder, Loader, Object, OpenOptions};
use underpin_tls::{Dtv, Host, Region, Runtime, System, ThreadId, thread_pointer};
use xtask::{Fixture, fixture_path};

use crate::ledger::{Call, Fault, Holdings, unfailing, unwatched, watch};
use crate::platform::Awkward;

/// The test's part in loading: the embedder, and the TLS runtime's system and host.
struct Harness;

static TLS: Runtime = Runtime::new(&Harness);

#[repr(align(64))]
struct Reserve(UnsafeCell<[u8; 64]>);

thread_local! {
    static DTV: Dtv = const { Dtv::new() };
    static RESERVE: Reserve = const { Reserve(UnsafeCell::new([0; _])) };
    static CONSTRUCTED: Cell<bool> = const { Cell::new(false) };
}

// SAFETY: the one address is that of a function of the type that the fixture declares.
unsafe impl Embedder for Harness {
    fn tls(&self) -> &'static Runtime {
        &TLS
    }

    fn substitute(&self, _definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        extern "C" fn note_constructor() {
            CONSTRUCTED.set(true);
        }
        (name == b"note_constructor").then_some(note_constructor as *const () as usize)
    }
}

// SAFETY: it is the global allocator.
unsafe impl System for Harness {
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the size is never zero.
        NonNull::new(unsafe { alloc::alloc(layout) })
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { alloc::dealloc(memory.as_ptr(), layout) }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        panic!("the TLS runtime aborted: {message}")
    }
}

// SAFETY: only the thread whose turn it is has modules, so no other needs filling; and one that
// has had its turn never comes back.
unsafe impl Host for Harness {
    fn dtv(&self) -> NonNull<Dtv> {
        DTV.with(|dtv| NonNull::from(dtv))
    }

    fn watch_current_thread(&self) -> ThreadId {
        ThreadId(0)
    }

    fn has_ended(&self, _thread: ThreadId) -> bool {
        false
    }

    unsafe fn fill(
        &self,
        offset: isize,
        image: &[u8],
        size: usize,
    ) -> Result<(), underpin_tls::Error> {
        // SAFETY: the caller vouches that the bytes are in the reserve.
        unsafe {
            let block = thread_pointer().offset(offset);
            block.write_bytes(0, size);
            block.copy_from(image.as_ptr(), image.len());
        }
        Ok(())
    }
}

/// A process has one TLS runtime, so the tests take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static SET_UP: Once = Once::new();
    // SAFETY: the reserve is in the program's static TLS, and nothing else uses it.
    SET_UP.call_once(|| unsafe {
        let offset =
            RESERVE.with(|reserve| reserve.0.get().addr()) as isize - thread_pointer() as isize;
        TLS.borrow_threads(&Harness, None).unwrap();
        TLS.add_reserve(Region::new(offset, 64, 16)).unwrap();
    });
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Three libraries, each needing the next, linked for pages of `page_size`.
fn libraries(page_size: usize) -> PathBuf {
    let library = |name: &str| {
        Fixture::library(&format!("{name}.so"))
            .source(fixture_path!(format!("faults/{name}.c")))
            .flags(["-O1", "-nostdlib", "-fno-stack-protector"])
            .link_arg(format!(
                "-Wl,-soname,{name}.so,--default-symver,-z,max-page-size={page_size}"
            ))
    };
    let leaf = library("leaf").build();
    library("top").needs(library("middle").needs(&leaf).build()).needs(&leaf).build()
}

/// Opens the library, checks that it works, and closes it.
fn open_and_close(loader: &'static Loader, path: &Path) -> Result<(), String> {
    // SAFETY: the libraries are the fixtures, and `answer` has that type.
    unsafe {
        let opened = loader.open(path.as_os_str().as_bytes(), OpenOptions::new().global(true));
        assert_eq!(CONSTRUCTED.take(), opened.is_ok(), "a constructor runs only if all is well");
        let library = opened.map_err(|error| unwatched(|| error.to_string()))?;
        let answer: extern "C" fn() -> i32 =
            mem::transmute(library.symbol(b"answer", None).unwrap());
        // Compiled code cannot be told that there is no memory for its variables.
        assert_eq!(unfailing(|| answer()), 144);
    }
    Ok(())
}

/// Returns how many runs ended in an error.
fn fail_each(call: Call, lasts: bool, platform: &'static Awkward, path: &Path) -> usize {
    let new_loader = || &*Box::leak(Box::new(Loader::new(platform, &Harness)));
    // A loader keeps its empty tables. That much, and no more, may stay after a failure too.
    open_and_close(new_loader(), path).unwrap();
    let loader = new_loader();
    let tables = watch(None, || open_and_close(loader, path).unwrap()).kept;
    assert_eq!(Holdings { heap_bytes: 0, ..tables }, Holdings::default());

    let mut errors = 0;
    for after in 0.. {
        let (fault, fresh) = (Fault { call, after, lasts }, new_loader());
        let failed = watch(Some(fault), || open_and_close(fresh, path));
        let kept = failed.kept;
        assert_eq!((kept.page_bytes, kept.files), (0, 0), "{fault:?}");
        let retried = watch(None, || open_and_close(fresh, path).unwrap());
        assert!(kept.heap_bytes + retried.kept.heap_bytes <= tables.heap_bytes, "{fault:?} leaks");

        let in_use = watch(Some(fault), || open_and_close(loader, path));
        assert_eq!(in_use.kept, Holdings::default(), "{fault:?}, in a loader that is in use");

        for error in [failed.result.err(), in_use.result.err()].into_iter().flatten() {
            let cause = if matches!(call, Call::Open | Call::Read) { "broken" } else { "memory" };
            // With no heap at all there is nowhere to keep the file's name.
            let names_file = error.contains(".so: ") || call == Call::Heap && lasts;
            assert!(error.contains(cause) && names_file, "{fault:?}: {error}");
            errors += 1;
        }
        if !failed.struck {
            break;
        }
    }
    errors
}

fn fail_each_on_every_platform(call: Call) {
    let _turn = take_turn();
    // The last is linked for smaller pages than the platform has, so it cannot be mapped.
    for (page_size, linked_for) in [(4 << 10, 4 << 10), (16 << 10, 64 << 10), (64 << 10, 4 << 10)] {
        let path = libraries(linked_for);
        for (maps, lasts) in [(false, false), (false, true), (true, false), (true, true)] {
            let errors = fail_each(call, lasts, Awkward::new(page_size, maps), &path);
            assert!(errors >= 3, "only {errors} loads failed");
        }
    }
}

#[test]
fn any_heap_allocation_can_fail() {
    fail_each_on_every_platform(Call::Heap);
}

#[test]
fn any_page_allocation_or_mapping_can_fail() {
    fail_each_on_every_platform(Call::Pages);
}

#[test]
fn any_open_can_fail() {
    fail_each_on_every_platform(Call::Open);
}

#[test]
fn any_read_can_fail() {
    fail_each_on_every_platform(Call::Read);
}

#[test]
fn any_change_of_protection_can_fail() {
    fail_each_on_every_platform(Call::Protect);
}

//! The locking protocol under a model checker, which fails on any schedule that deadlocks.
//!
//! The real loader runs on real files. Each of its locks asks the platform who is calling, and that
//! is where the checker may switch threads. glibc's two mutexes and an allocator's lock are modelled.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::{Condvar, Mutex};
use shuttle::{Config, Runner, thread};
use underpin_rtld::__private::{CMutex, LongLock};
use underpin_rtld::OpenOptions;
use underpin_rtld::linux::Linux;
use underpin_rtld::port::{Embedder, Event, File, Handle, Loader, OsError, Platform};
use xtask::Fixture;

static LINUX: Linux = Linux { fail: |message| panic!("{message}") };

/// Two libraries with no code to run. The loader's trace stands in for their constructors.
static LIBRARIES: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let library = |name| Fixture::library(name).generated("answer.c", "int answer = 42;");
    ["first.so", "second.so"].map(|name| library(name).flag("-nostdlib").build())
});

fn me() -> usize {
    usize::from(shuttle::current::me()) + 1
}

/// A recursive mutex: its holder, and how often that has taken it.
#[derive(Default)]
struct Recursive(Mutex<(usize, usize)>, Condvar);

impl Recursive {
    extern "C" fn lock(&self) -> c_int {
        let is_anothers = |&mut (holder, depth): &mut _| depth != 0 && holder != me();
        let mut state = self.1.wait_while(self.0.lock().unwrap(), is_anothers).unwrap();
        *state = (me(), state.1 + 1);
        0
    }

    extern "C" fn unlock(&self) -> c_int {
        let mut state = self.0.lock().unwrap();
        assert!(state.0 == me() && state.1 != 0);
        state.1 -= 1;
        self.1.notify_all();
        0
    }

    fn around(&self, work: impl FnOnce()) {
        self.lock();
        work();
        self.unlock();
    }
}

#[derive(Default)]
struct Process {
    /// Whether the loader is told of glibc's mutexes.
    shares_glibcs_mutexes: bool,
    glibc: [Recursive; 2],
    allocator: Recursive,
    futex: (Mutex<()>, Condvar),
    /// The thread that is in a constructor or a destructor, or 0.
    constructing: AtomicUsize,
}

impl Process {
    /// A constructor or a destructor, run by either loader. It allocates, and calls glibc's loader.
    fn construct(&self, more: impl FnOnce()) {
        let outer = self.constructing.swap(me(), SeqCst);
        assert!(
            !self.shares_glibcs_mutexes || outer == 0 || outer == me(),
            "two threads construct"
        );
        self.allocator.around(|| ());
        self.glibc[LongLock::Load as usize]
            .around(|| self.glibc[LongLock::List as usize].around(|| ()));
        more();
        self.constructing.store(outer, SeqCst);
    }
}

// SAFETY: it is Linux, with the checker's threads.
unsafe impl Platform for Process {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        LINUX.open(path)
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        LINUX.read(file, offset, buffer)
    }

    fn close(&self, file: File) {
        LINUX.close(file);
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        LINUX.allocate_pages(size)
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the contract is the same.
        unsafe { LINUX.free_pages(start, size) }
    }

    unsafe fn set_thread_pointer(&self, _pointer: *mut u8) {}

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        LINUX.abort(message)
    }

    fn thread_id(&self) -> usize {
        if !std::thread::panicking() {
            thread::sleep(std::time::Duration::ZERO);
        }
        me()
    }

    fn wait(&self, word: &AtomicU32, expected: u32) {
        let queue = self.futex.0.lock().unwrap();
        if word.load(SeqCst) == expected {
            drop(self.futex.1.wait(queue));
        }
    }

    fn wake(&self, _word: &AtomicU32) {
        let _queue = self.futex.0.lock().unwrap();
        self.futex.1.notify_all();
    }
}

// SAFETY: it supplies nothing but the mutexes, whose functions take their addresses.
unsafe impl Embedder for Process {
    fn tls(&self) -> &'static underpin_tls::Runtime {
        unreachable!("the libraries have no thread-local variables")
    }

    fn is_tracing(&self) -> bool {
        true
    }

    fn trace(&self, event: &Event<'_>) {
        if let Event::Initialising(_) | Event::Finalising(_) = event {
            self.construct(|| ());
        }
    }

    fn c_library_mutex(&self, lock: LongLock) -> Option<CMutex> {
        type Method = extern "C" fn(&Recursive) -> c_int;
        // SAFETY: a reference and its address are passed alike.
        let erase = |method| unsafe {
            std::mem::transmute::<Method, unsafe extern "C" fn(usize) -> c_int>(method)
        };
        let address = std::ptr::from_ref(&self.glibc[lock as usize]).expose_provenance();
        let (lock, unlock) = (erase(Recursive::lock), erase(Recursive::unlock));
        self.shares_glibcs_mutexes.then_some(CMutex { address, lock, unlock })
    }
}

fn open(loader: &'static Loader, which: usize) -> Handle {
    let path = LIBRARIES[which].as_os_str().as_bytes();
    // SAFETY: the libraries have no code.
    let library = unsafe { loader.open(path, OpenOptions::new().global(true)) }.unwrap();
    // SAFETY: that is the variable's type.
    assert_eq!(unsafe { library.symbol(b"answer", None).unwrap().cast::<i32>().read() }, 42);
    library
}

fn scenario(shares_glibcs_mutexes: bool) {
    let process = &*Box::leak(Box::new(Process { shares_glibcs_mutexes, ..Process::default() }));
    let loader = &*Box::leak(Box::new(Loader::new(process, process)));
    let jobs: [fn(&'static Process, &'static Loader); 5] = [
        |_, loader| drop((open(loader, 0), open(loader, 1))),
        // A constructor that glibc runs.
        |process, loader| {
            process.glibc[LongLock::Load as usize]
                .around(|| process.construct(|| drop(open(loader, 0))))
        },
        // A callback that allocates and asks the loader.
        |process, loader| {
            loader.for_each_object(|object| {
                process.allocator.around(|| ());
                drop(loader.pin(object.range().start));
                ControlFlow::<()>::Continue(())
            });
        },
        // A callback that glibc runs, and that throws, so that its unwinder walks our list.
        |process, loader| {
            let walk = || _ = loader.for_each_object(|_| ControlFlow::<()>::Continue(()));
            process.glibc[LongLock::List as usize].around(walk);
        },
        // `fork`, whose first handler is the allocator's.
        |process, loader| {
            // SAFETY: the two are called in turn.
            process.allocator.around(|| unsafe {
                loader.before_fork();
                loader.after_fork_in_parent();
            })
        },
    ];
    for thread in jobs.map(|job| thread::spawn(move || job(process, loader))) {
        thread.join().unwrap();
    }
    // A pin may have outlived the last close, so close once more.
    drop(open(loader, 1));
    assert_eq!(loader.for_each_object(|_| ControlFlow::Break(())), None);
}

fn check(shares_glibcs_mutexes: bool) {
    LazyLock::force(&LIBRARIES);
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, shuttle::FailurePersistence::None);
    let run = move || scenario(shares_glibcs_mutexes);
    Runner::new(RandomScheduler::new_from_seed(1, 500), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 3, 500), config).run(run);
}

#[test]
fn no_schedule_deadlocks_or_runs_two_constructors_at_once() {
    check(true);
}

/// This shows that the checker can see such a fault. It runs in a process of its own, since the
/// threads of a deadlock cannot be cleaned up.
#[test]
fn locks_that_are_not_shared_with_glibc_do_deadlock() {
    const NAME: &str = "locks_that_are_not_shared_with_glibc_do_deadlock";
    if std::env::var_os(NAME).is_some() {
        return check(false);
    }
    let run = xtask::Run::new(std::env::current_exe().unwrap()).args([NAME, "--nocapture"]);
    let outcome = run.env(NAME, "1").outcome();
    assert!(outcome.stderr.contains("deadlock! blocked tasks"), "{outcome:?}");
}

use std::ffi::c_void;
use std::hint::black_box;
use std::ops::ControlFlow;
use std::panic;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use underpin_unwind::tables::{Found, Stamp, StaticImage, Tables};
use underpin_unwind::{Error, ErrorKind, Unwinder, export_unwinder};

#[cfg(not(feature = "linux"))]
use StaticImage as Source;
#[cfg(feature = "linux")]
use underpin_unwind::tables::{DlFindObject as Source, DlIteratePhdr};

/// Counts its look-ups, and gives the stamp that it is told to.
struct Watched {
    finds: AtomicUsize,
    stamp: Mutex<Stamp>,
}

impl Watched {
    const fn new(stamp: Stamp) -> Self {
        Self { finds: AtomicUsize::new(0), stamp: Mutex::new(stamp) }
    }
}

// SAFETY: the tables are the program's own, which is never unloaded.
unsafe impl Tables for Watched {
    unsafe fn find(&self, pc: usize) -> Result<Found, Error> {
        self.finds.fetch_add(1, Relaxed);
        // SAFETY: as above.
        unsafe {
            let (image, _) =
                StaticImage.image(pc).ok_or(Error::new(ErrorKind::NoModule, pc as u64))?;
            let index = image.eh_frame_hdr().unwrap().unwrap().0.in_memory(image.bias().unwrap());
            Found::in_eh_frame_hdr(index, pc, *self.stamp.lock().unwrap())
        }
    }

    unsafe fn is_current(&self, _pc: usize, stamp: Stamp) -> bool {
        stamp == *self.stamp.lock().unwrap()
    }
}

static EXPORTED: Unwinder<(Watched, Source), 0> =
    Unwinder::new((Watched::new(Stamp::FOREVER), Source));
export_unwinder!(EXPORTED, on_failure = abi::report);

/// Has a name that the macro also uses, and must not be confused with that.
mod abi {
    pub fn report(error: &super::Error) {
        eprintln!("{error}");
    }
}

/// The functions on the stack, `depth` calls further down, and how the walk ended.
#[inline(never)]
fn functions<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    depth: u32,
) -> (Vec<Option<usize>>, Result<(), Error>) {
    if depth > 0 {
        return black_box(functions(unwinder, depth - 1));
    }
    let (mut found, mut last_stack_pointer) = (Vec::new(), 0);
    let result = unwinder.trace(|frame| {
        assert!(frame.stack_pointer() > last_stack_pointer && frame.pc() == frame.ip() - 1);
        last_stack_pointer = frame.stack_pointer();
        found.push(frame.function());
        ControlFlow::Continue(())
    });
    (found, result)
}

#[test]
fn walk_starts_at_its_caller_and_is_the_same_when_cached() {
    let unwinder = Unwinder::<_, 32>::new(StaticImage);
    let [cold, warm] = [(); 2].map(|()| functions(&unwinder, 3).0);
    let recursive = Some(functions::<StaticImage, 32> as *const c_void as usize);
    assert_eq!(cold.iter().take_while(|&&function| function == recursive).count(), 4);
    assert_eq!(cold, warm);
}

#[test]
fn walk_that_leaves_the_tables_says_why_and_where() {
    let (found, result) = functions(&Unwinder::<_, 0>::new(StaticImage), 0);
    let error = result.unwrap_err();
    assert_eq!((found.last(), error.kind()), (Some(&None), ErrorKind::NoModule));
    assert!(error.to_string().ends_with(&format!("at {:#x}", error.address())));
}

#[test]
fn module_without_tables_is_told_how_to_get_them() {
    // SAFETY: a null table is not read.
    let error = unsafe { Found::in_eh_frame_hdr(0, 0x1234, Stamp::FOREVER) }.unwrap_err();
    assert_eq!((error.kind(), error.address()), (ErrorKind::NoTables, 0x1234));
    assert!(error.to_string().contains("--eh-frame-hdr"));
}

#[cfg(feature = "linux")]
#[test]
fn both_of_the_c_librarys_sources_reach_the_outermost_frame() {
    static FIND_OBJECT: Unwinder<Source> = Unwinder::new(Source);
    static ITERATE: Unwinder<DlIteratePhdr> = Unwinder::new(DlIteratePhdr);
    for _cold_then_warm in 0..2 {
        let (first, second) = (functions(&FIND_OBJECT, 0), functions(&ITERATE, 0));
        assert_eq!((&first.0[1..], first.1), (&second.0[1..], Ok(())));
        assert_eq!(second.1, Ok(()));
    }
}

#[test]
fn tables_are_asked_again_only_when_their_stamp_changes() {
    let unwinder = Unwinder::<_, 1024>::new(Watched::new(Stamp::numbered(1)));
    let finds = [1, 1, 2, 2].map(|serial| {
        *unwinder.tables().stamp.lock().unwrap() = Stamp::numbered(serial);
        unwinder.trace(|_| ControlFlow::Break(())).unwrap();
        unwinder.tables().finds.swap(0, Relaxed)
    });
    assert_eq!(finds, [2, 0, 2, 0]);
}

#[test]
fn panic_runs_destructors_through_an_exported_unwinder_with_no_cache() {
    struct Counted<'a>(&'a AtomicUsize);
    impl Drop for Counted<'_> {
        fn drop(&mut self) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    fn descend(depth: u32, drops: &AtomicUsize) {
        let _counted = Counted(drops);
        if depth == 0 {
            panic::resume_unwind(Box::new(7));
        }
        descend(black_box(depth - 1), drops);
    }

    let (drops, finds) = (AtomicUsize::new(0), &EXPORTED.tables().0.finds);
    let before = finds.load(Relaxed);
    let payload = panic::catch_unwind(|| descend(4, &drops)).unwrap_err();
    assert_eq!((payload.downcast_ref(), drops.into_inner()), (Some(&7), 5));
    assert!(finds.load(Relaxed) >= before + 10, "some other unwinder ran");
}

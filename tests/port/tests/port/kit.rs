//! The kit of checks must pass a sound platform, and name the mistake in an unsound one.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, thread};

use underpin_rtld::conformance::{Kit, Summary};
use underpin_rtld::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};
use xtask::{Fixture, fixture_path};

use crate::platform::{Awkward, BROKEN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mistake {
    OddPageSize,
    UnalignedPages,
    OverlappingPages,
    NeverFrees,
    SizeCutTo32Bits,
    ProtectZeroes,
    MissingIsNotNotFound,
    OffsetIgnored,
    OffsetCutTo32Bits,
    EndsEarly,
    OneOpenFile,
    NeverCloses,
    SizeInPages,
    OneIdentity,
    RelativeDirectory,
    DirtyMapping,
    MappingOffsetIgnored,
}

/// A sound platform with one mistake.
struct Mistaken {
    sound: &'static Awkward,
    mistake: Mistake,
    /// What the mistake needs to remember: a count, an address or a file.
    note: AtomicUsize,
}

// SAFETY: it is not sound, but all the memory that it hands out is real and stays so.
unsafe impl Platform for Mistaken {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        match (self.mistake, self.sound.open(path)) {
            (Mistake::MissingIsNotNotFound, Err(_)) => Err(BROKEN),
            (Mistake::NeverCloses, Ok(file)) if self.note.fetch_add(1, Relaxed) >= 256 => {
                self.sound.close(file);
                Err(BROKEN)
            }
            (Mistake::OneOpenFile, Ok(file)) => {
                self.note.store(file.0, Relaxed);
                Ok(file)
            }
            (_, opened) => opened,
        }
    }

    fn close(&self, file: File) {
        self.sound.close(file);
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        match self.mistake {
            Mistake::OffsetIgnored if offset < 4 => self.sound.read(file, 0, buffer),
            Mistake::OffsetCutTo32Bits => self.sound.read(file, u64::from(offset as u32), buffer),
            Mistake::EndsEarly if offset >= 1024 => Ok(0),
            Mistake::OneOpenFile => self.sound.read(File(self.note.load(Relaxed)), offset, buffer),
            _ => self.sound.read(file, offset, buffer),
        }
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        let status = self.sound.status(file)?;
        Some(match self.mistake {
            Mistake::SizeInPages => FileStatus::new(status.size.div_ceil(4096), status.identity),
            Mistake::OneIdentity => FileStatus::new(status.size, FileIdentity(0, 0)),
            _ => status,
        })
    }

    fn current_directory(&self, buffer: &mut [u8]) -> Option<usize> {
        let path = if self.mistake == Mistake::RelativeDirectory { b"home" } else { b"/bin" };
        buffer.get_mut(..4)?.copy_from_slice(path);
        Some(4)
    }

    fn page_size(&self) -> usize {
        if self.mistake == Mistake::OddPageSize { 12 } else { 4096 }
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        match self.mistake {
            Mistake::UnalignedPages => {
                let start = self.sound.allocate_pages(size.saturating_add(4096) & !4095)?;
                // SAFETY: there is a page to spare.
                Ok(unsafe { start.add(16) })
            }
            Mistake::OverlappingPages if size == 2 * 4096 => {
                if self.note.load(Relaxed) == 0 {
                    self.note.store(self.sound.allocate_pages(size)?.as_ptr() as usize, Relaxed);
                }
                Ok(NonNull::new(self.note.load(Relaxed) as *mut u8).unwrap())
            }
            Mistake::NeverFrees if size == 1 << 20 && self.note.fetch_add(1, Relaxed) > 8 => {
                Err(OsError::OutOfMemory)
            }
            Mistake::SizeCutTo32Bits => self.sound.allocate_pages(size as u32 as usize),
            _ => self.sound.allocate_pages(size),
        }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        use Mistake::{NeverFrees, OverlappingPages, UnalignedPages};
        if ![NeverFrees, OverlappingPages, UnalignedPages].contains(&self.mistake) {
            // SAFETY: the contract is the same.
            unsafe { self.sound.free_pages(start, size) }
        }
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        let mut request = *request;
        if self.mistake == Mistake::DirtyMapping && request.placement == Placement::Anywhere {
            return self.sound.allocate_pages(request.size);
        }
        if let (Mistake::MappingOffsetIgnored, Some((_, offset))) =
            (self.mistake, &mut request.file)
        {
            *offset = 0;
        }
        // SAFETY: the contract is the same.
        unsafe { self.sound.map(&request) }
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        // SAFETY: the caller owns the pages.
        unsafe {
            if self.mistake == Mistake::ProtectZeroes && access == Access::NONE {
                (start as *mut u8).write_bytes(0, size);
            }
            self.sound.protect(start, size, access)
        }
    }

    unsafe fn set_thread_pointer(&self, pointer: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.sound.set_thread_pointer(pointer) }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        self.sound.abort(message)
    }
}

fn run_kit(platform: &'static dyn Platform) -> (Summary, String) {
    let [first, second] = ["faults/leaf.c", "faults/top.c"].map(|source| {
        let library = Fixture::library("sample.so").source(fixture_path!(source)).build();
        CString::new(library.as_os_str().as_bytes()).unwrap()
    });
    let kit = Kit::new(platform, [&first, &second]).with_threads(|task| {
        // SAFETY: this is the task's thread.
        thread::Builder::new().spawn(|| unsafe { task.run() }).is_ok()
    });
    let mut log = String::new();
    (kit.run(&mut log), log)
}

#[test]
fn sound_platforms_pass() {
    for page_size in [4 << 10, 16 << 10, 64 << 10] {
        for (maps, skipped) in [(true, 3), (false, 6)] {
            let (summary, log) = run_kit(Awkward::new(page_size, maps));
            assert_eq!((summary.failed, summary.skipped), (0, skipped), "{log}");
        }
    }
}

#[test]
fn each_mistake_is_named() {
    for (mistake, complaint) in [
        (Mistake::OddPageSize, "page_size must be a power of two"),
        (Mistake::UnalignedPages, "pages do not start on a page boundary"),
        (Mistake::OverlappingPages, "two allocations overlap"),
        (Mistake::NeverFrees, "memory ran out"),
        (Mistake::SizeCutTo32Bits, "allocate_pages granted more than the address space"),
        (Mistake::ProtectZeroes, "protect changed the contents"),
        (Mistake::MissingIsNotNotFound, "open must return OsError::NotFound"),
        (Mistake::OffsetIgnored, "read ignores the offset"),
        (Mistake::OffsetCutTo32Bits, "read finds bytes at an offset beyond the end"),
        (Mistake::EndsEarly, "read returns 0 before the end"),
        (Mistake::OneOpenFile, "opening a file changes what another one reads"),
        (Mistake::NeverCloses, "open stopped working"),
        (Mistake::SizeInPages, "the size is not what read finds"),
        (Mistake::OneIdentity, "two files have the same identity"),
        (Mistake::RelativeDirectory, "it must start with a slash"),
        (Mistake::DirtyMapping, "the pages are not zeroed"),
        (Mistake::MappingOffsetIgnored, "a mapping does not hold what read finds"),
    ] {
        let platform = Mistaken { sound: Awkward::new(4096, true), mistake, note: 0.into() };
        let (summary, log) = run_kit(Box::leak(Box::new(platform)));
        let is_named = log.contains(&format!("FAILED, {complaint}"));
        assert!(summary.failed != 0 && is_named, "{mistake:?}:\n{log}");
    }
}

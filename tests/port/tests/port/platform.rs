//! A platform that is as awkward as the trait allows: reads are short, pages are dirty and cannot be
//! executed until they are protected, and any call can be made to fail. It panics if it is misused.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::{fmt, io, mem};

use underpin_rtld::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};

use crate::ledger::{Call, fails, record, unwatched};

pub struct Awkward {
    page_size: usize,
    maps: bool,
    /// The size of each allocation, by its start.
    allocations: Mutex<BTreeMap<usize, usize>>,
}

impl Awkward {
    pub fn new(page_size: usize, maps: bool) -> &'static Self {
        Box::leak(Box::new(Self { page_size, maps, allocations: Mutex::default() }))
    }

    fn require_whole_pages(&self, numbers: &[usize]) {
        let are_whole = numbers.iter().all(|number| number.is_multiple_of(self.page_size));
        assert!(are_whole, "{numbers:x?} are not all multiples of the page size");
    }

    fn require_ours(&self, start: usize, size: usize) {
        self.require_whole_pages(&[start, size]);
        let allocations = self.allocations.lock().unwrap();
        let below = allocations.range(..=start).next_back();
        assert!(
            below.is_some_and(|(at, room)| start + size <= at + room),
            "{start:#x} is not ours"
        );
    }

    /// Inaccessible pages on one of our boundaries, which may be further apart than the system's.
    fn reserve(&self, size: usize) -> Result<usize, OsError> {
        self.require_whole_pages(&[size]);
        let room = size.checked_add(self.page_size).filter(|room| room >> 40 == 0);
        let room = room.ok_or(OsError::OutOfMemory)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and only its own two ends are unmapped.
        let start = unsafe {
            let low = libc::mmap(std::ptr::null_mut(), room, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(low, libc::MAP_FAILED);
            let slack = low.align_offset(self.page_size);
            libc::munmap(low, slack);
            libc::munmap(low.add(slack + size), self.page_size - slack);
            low.add(slack) as usize
        };
        unwatched(|| self.allocations.lock().unwrap().insert(start, size));
        record(|held| held.page_bytes += size as isize);
        Ok(start)
    }

    /// # Safety
    ///
    /// As for [`Platform::map`].
    unsafe fn mmap(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        if fails(Call::Pages) {
            return Err(OsError::OutOfMemory);
        }
        let start = match request.placement {
            Placement::Anywhere => self.reserve(request.size)?,
            Placement::Over(start) => start,
            Placement::At(_) => return Err(OsError::PermissionDenied),
        };
        self.require_ours(start, request.size);
        let (file, offset) = request.file.map_or((-1, 0), |(file, at)| (file.0 as i32, at as i64));
        self.require_whole_pages(&[offset as usize]);
        let kind = if file < 0 { libc::MAP_ANONYMOUS } else { 0 };
        let (access, flags) = (bits(request.access), libc::MAP_PRIVATE | libc::MAP_FIXED | kind);
        // SAFETY: the pages are fresh, or the caller gives them up.
        let mapped = unsafe { libc::mmap(start as _, request.size, access, flags, file, offset) };
        assert_eq!(mapped as usize, start);
        // The rest of the file's last page reads as zeros, but the system's pages may be smaller.
        if let Some((file, offset)) = request.file {
            let end = self.status(file).unwrap().size.saturating_sub(offset) as usize;
            let [from, to] = [4096, self.page_size].map(|page| end.next_multiple_of(page));
            if from < to && to <= request.size {
                let flags = flags | libc::MAP_ANONYMOUS;
                // SAFETY: these are among the pages that were just mapped.
                unsafe { libc::mmap(mapped.add(from), to - from, access, flags, -1, 0) };
            }
        }
        Ok(NonNull::new(mapped.cast()).unwrap())
    }
}

fn bits(access: Access) -> i32 {
    i32::from(access.read) | i32::from(access.write) << 1 | i32::from(access.execute) << 2
}

pub const BROKEN: OsError = OsError::Other { code: 5, meaning: "the disk is broken" };

// SAFETY: each method is the system call of the same meaning, or fails.
unsafe impl Platform for Awkward {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        if fails(Call::Open) {
            return Err(BROKEN);
        }
        // SAFETY: the path ends with a NUL.
        let file = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) };
        let file = usize::try_from(file).map_err(|_| match io::Error::last_os_error().kind() {
            io::ErrorKind::NotFound => OsError::NotFound,
            _ => OsError::PermissionDenied,
        })?;
        record(|held| held.files += 1);
        Ok(File(file))
    }

    fn close(&self, file: File) {
        record(|held| held.files -= 1);
        // SAFETY: the descriptor came from `open`.
        assert_eq!(unsafe { libc::close(file.0 as i32) }, 0);
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        let size = buffer.len().min(1 + (offset as usize % 977 * 31) % 499);
        // SAFETY: the buffer has at least that size.
        let count =
            unsafe { libc::pread(file.0 as i32, buffer.as_mut_ptr().cast(), size, offset as i64) };
        usize::try_from(count).ok().filter(|_| !fails(Call::Read)).ok_or(BROKEN)
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        // SAFETY: all zeros is a `stat`, and the call writes only that.
        let status = unsafe {
            let mut status: libc::stat = mem::zeroed();
            assert_eq!(libc::fstat(file.0 as i32, &mut status), 0);
            status
        };
        let identity = FileIdentity(status.st_dev, status.st_ino);
        self.maps.then_some(FileStatus::new(status.st_size as u64, identity))
    }

    fn page_size(&self) -> usize {
        self.page_size
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the request replaces nothing, and the pages can be written.
        unsafe {
            let start =
                self.mmap(&MapRequest::zeroed(Placement::Anywhere, size, Access::READ_WRITE))?;
            start.write_bytes(0xaa, size);
            Ok(start)
        }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        let allocated = unwatched(|| self.allocations.lock().unwrap().remove(&start.addr().get()));
        assert_eq!(allocated, Some(size), "{start:?} is not one whole allocation");
        record(|held| held.page_bytes -= size as isize);
        // SAFETY: the caller gives the pages up.
        unsafe { libc::munmap(start.as_ptr().cast(), size) };
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the contract is the same.
        if self.maps { unsafe { self.mmap(request) } } else { Err(OsError::Unsupported) }
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        self.require_ours(start, size);
        if fails(Call::Protect) {
            return Err(OsError::OutOfMemory);
        }
        // SAFETY: the caller owns the pages.
        assert_eq!(unsafe { libc::mprotect(start as _, size, bits(access)) }, 0);
        Ok(())
    }

    unsafe fn set_thread_pointer(&self, _pointer: *mut u8) {
        panic!("the C library owns this process's thread pointers")
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        panic!("the loader aborted: {message}")
    }
}

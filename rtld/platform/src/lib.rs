#![doc = include_str!("../README.md")]
#![no_std]

use core::ffi::CStr;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use underpin_elf::Text;

/// An operating system, as the loader sees it.
///
/// # Safety
///
/// The loader writes to and runs the memory that these methods hand out, so each must do what it
/// documents. None may call back into the loader.
pub unsafe trait Platform: Sync {
    /// Opens a file for reading. A missing one must be [`OsError::NotFound`], so that a search
    /// goes on to the next directory.
    fn open(&self, path: &CStr) -> Result<File, OsError>;

    /// Reads from `offset` and returns how many bytes it read. That may be fewer than asked for,
    /// but is 0 only at the end of the file.
    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError>;

    /// Allocates `size` bytes, a multiple of the page size, that start on a page boundary and can
    /// be read and written. They need not be zeroed.
    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError>;

    /// Frees pages.
    ///
    /// # Safety
    ///
    /// `start` and `size` are those of one whole [`allocate_pages`](Self::allocate_pages) or
    /// [`map`](Self::map), and nothing uses the pages any more.
    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize);

    /// Sets the calling thread's thread pointer: the `fs` base on x86-64, `tpidr_el0` on aarch64,
    /// the `gs` base on i386, `tp` on riscv64.
    ///
    /// # Safety
    ///
    /// `pointer` is a thread control block that outlives its use by the thread.
    unsafe fn set_thread_pointer(&self, pointer: *mut u8);

    /// Shows `message` and ends the process.
    fn abort(&self, message: fmt::Arguments<'_>) -> !;

    /// Closes a file. The default assumes that an open file holds no resource.
    fn close(&self, _file: File) {}

    /// The size of a page, a power of two.
    fn page_size(&self) -> usize {
        4096
    }

    /// The size and identity of a file. Without them (the default) files are copied, never mapped,
    /// and two paths to one file are recognised only by its `DT_SONAME`.
    fn status(&self, _file: File) -> Option<FileStatus> {
        None
    }

    /// Maps a file, or zeroed memory, privately. The default refuses with
    /// [`OsError::Unsupported`], and the loader then copies into allocated pages, which serves
    /// everything but programs linked at a fixed address. A platform may support only the requests
    /// that have no file. Libraries are mapped only with the loader's feature `file-mapping`.
    ///
    /// # Safety
    ///
    /// With [`Placement::Over`], the caller owns the pages there and gives up their contents.
    unsafe fn map(&self, _request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        Err(OsError::Unsupported)
    }

    /// Changes what may be done with pages. The default does nothing, and so assumes that allocated
    /// pages can also be executed.
    ///
    /// # Safety
    ///
    /// The caller owns the pages, and nothing needs an access that this takes away.
    unsafe fn protect(&self, _start: usize, _size: usize, _access: Access) -> Result<(), OsError> {
        Ok(())
    }

    /// Has the processor refuse indirect branches into this code, except to the instructions that are
    /// marked as their targets. That is Arm's BTI. The pages keep their `access`. The default does
    /// nothing, and the code then runs unguarded.
    ///
    /// # Safety
    ///
    /// The caller owns the pages, and their code has those marks.
    unsafe fn guard_branches(
        &self,
        _start: usize,
        _size: usize,
        _access: Access,
    ) -> Result<(), OsError> {
        Ok(())
    }

    /// A hint that all these mapped, writable pages are about to be written.
    fn prepare_to_write(&self, _start: usize, _size: usize) {}

    /// The size of a large page, a power of two, if zeroed memory can have such pages.
    fn large_page_size(&self) -> Option<usize> {
        None
    }

    /// A hint that this zeroed memory, aligned to that size and not yet touched, should have them.
    fn prefer_large_pages(&self, _start: usize, _size: usize) {}

    /// Writes the working directory into `buffer` and returns its length. Without it (the default)
    /// the `$ORIGIN` of a file opened by a relative path stays relative.
    fn current_directory(&self, _buffer: &mut [u8]) -> Option<usize> {
        None
    }

    /// A number, never 0, that no other live thread has, and that a child of `fork` inherits. The
    /// default is the thread pointer, which must then be set before the loader is first called.
    fn thread_id(&self) -> usize {
        underpin_tls::thread_pointer().addr()
    }

    /// Sleeps while `word` holds `expected`, and may return early. The default spins, which assumes
    /// preemption: a cooperative kernel must at least yield here.
    fn wait(&self, _word: &AtomicU32, _expected: u32) {
        core::hint::spin_loop();
    }

    /// Wakes every thread that waits on `word`.
    fn wake(&self, _word: &AtomicU32) {}

    /// Blocks the calling thread's signals whose bits are set in `mask`, unblocks the others, and
    /// returns the former mask. It is given only all ones, or what it has returned. The default does
    /// nothing, and so assumes that no signal handler is the first to use a library's thread-local
    /// variable on its thread.
    fn set_signal_mask(&self, _mask: u64) -> u64 {
        0
    }
}

/// An open file: a descriptor, an index into an archive, or whatever else suits the platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File(pub usize);

/// What [`Platform::status`] knows about a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileStatus {
    /// The length in bytes.
    pub size: u64,
    /// Equal for two files exactly when they are the same file. A platform that cannot map files
    /// must not give a new file the identity of a deleted one that may still be loaded.
    pub identity: FileIdentity,
}

impl FileStatus {
    /// The status of a file of `size` bytes.
    pub const fn new(size: u64, identity: FileIdentity) -> Self {
        Self { size, identity }
    }
}

/// Tells files apart: on Unix, the device and inode numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity(pub u64, pub u64);

/// What may be done with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// It can be read.
    pub read: bool,
    /// It can be written.
    pub write: bool,
    /// It can be executed.
    pub execute: bool,
}

impl Access {
    /// Nothing at all.
    pub const NONE: Self = Self { read: false, write: false, execute: false };
    /// Reading only.
    pub const READ: Self = Self { read: true, ..Self::NONE };
    /// Reading and writing.
    pub const READ_WRITE: Self = Self { write: true, ..Self::READ };
}

/// The argument of [`Platform::map`]. Addresses, sizes and offsets are multiples of the page size.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MapRequest {
    /// Where the pages go.
    pub placement: Placement,
    /// How many bytes to map. They may reach past the end of the file, and are then not touched.
    pub size: usize,
    /// What may be done with the pages.
    pub access: Access,
    /// The file and the offset in it, or `None` for zeroed memory.
    pub file: Option<(File, u64)>,
    /// A hint that every page is about to be written.
    pub populate: bool,
}

impl MapRequest {
    /// A request for zeroed memory.
    pub const fn zeroed(placement: Placement, size: usize, access: Access) -> Self {
        Self { placement, size, access, file: None, populate: false }
    }

    /// A request for the part of `file` that starts at `offset`.
    pub const fn of_file(
        placement: Placement,
        size: usize,
        access: Access,
        file: File,
        offset: u64,
    ) -> Self {
        Self { placement, size, access, file: Some((file, offset)), populate: false }
    }
}

/// Where a mapping goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Wherever there is room.
    Anywhere,
    /// At this address, failing if anything is there.
    At(usize),
    /// At this address, in place of part of an earlier mapping, and freed together with that.
    Over(usize),
}

/// Why the platform refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OsError {
    /// There is no such file.
    NotFound,
    /// The file may not be read, or may not be mapped in that way.
    PermissionDenied,
    /// The path names a directory.
    IsDirectory,
    /// There is not enough memory or address space.
    OutOfMemory,
    /// No more files can be opened just now. Unlike a missing file, this ends a search.
    TooManyFiles,
    /// The platform cannot do this at all.
    Unsupported,
    /// Anything else.
    Other {
        /// The platform's own error number.
        code: i32,
        /// What that number means, in a few words.
        meaning: &'static str,
    },
}

impl fmt::Display for OsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotFound => "no such file or directory",
            Self::PermissionDenied => "permission denied",
            Self::IsDirectory => "is a directory",
            Self::OutOfMemory => "out of memory",
            Self::TooManyFiles => "too many open files",
            Self::Unsupported => "not supported on this platform",
            Self::Other { code, meaning } => {
                return write!(f, "{} (error {})", Text(meaning.as_bytes()), i64::from(*code));
            }
        })
    }
}

impl core::error::Error for OsError {}

/// Defines a panic handler that calls [`Platform::abort`] of a `static` platform, and the personality
/// routine to which `core` refers. It is for a static library that aborts on panic.
///
/// `panic_handler!(OS, with_details = false)` leaves out what went wrong and where, which saves code.
#[macro_export]
macro_rules! panic_handler {
    ($platform:path $(,)?) => {
        $crate::panic_handler!($platform, with_details = true);
    };
    ($platform:path, with_details = $details:expr) => {
        const _: () = {
            #[panic_handler]
            fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
                if $details {
                    $crate::Platform::abort(&$platform, format_args!("underpin: {info}"))
                }
                let message = format_args!("underpin: internal error; debug assertions say more");
                $crate::Platform::abort(&$platform, message)
            }

            #[unsafe(no_mangle)]
            extern "C" fn rust_eh_personality(_version: i32, actions: i32) -> i32 {
                // The frames that an exception may pass have no clean-up code, and so never come
                // here. No other may be unwound, so report a fatal error of this phase. The
                // thrower's own runtime then ends the process, and can say what was thrown.
                const SEARCH_PHASE: i32 = 1;
                if actions & SEARCH_PHASE != 0 { 3 } else { 2 }
            }
        };
    };
}

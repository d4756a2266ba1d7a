//! Why a module could not have its thread-local storage.

use core::fmt;

/// A failure of the TLS runtime. The caller knows which file it concerns, and adds the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An alignment is not a power of two, or is above [`MAX_ALIGN`](crate::layout::MAX_ALIGN).
    #[non_exhaustive]
    BadAlignment {
        /// The alignment that was asked for.
        align: u64,
    },
    /// A template has more initial bytes than its block has room for.
    #[non_exhaustive]
    ImageExceedsBlock {
        /// The template's `p_filesz`.
        file_size: u64,
        /// The template's `p_memsz`.
        mem_size: u64,
    },
    /// A block is above [`MAX_SIZE`](crate::layout::MAX_SIZE).
    #[non_exhaustive]
    TooLarge {
        /// The size that was asked for.
        size: u64,
    },
    /// A variable is said to lie far outside any block.
    #[non_exhaustive]
    BadOffset {
        /// Its offset from the start of its block.
        offset: isize,
    },
    /// The [`System`](crate::System) had no memory.
    OutOfMemory,
    /// Initial-exec code needs its block in static TLS, and the reserve has no room for it.
    #[non_exhaustive]
    ReserveFull {
        /// The size of the block.
        size: usize,
        /// The alignment of the block.
        align: usize,
        /// The longest free run of the reserve.
        largest_free: usize,
        /// How to get a larger reserve here.
        advice: &'static str,
    },
    /// Initial-exec code needs a block to be more aligned than the thread pointer is.
    #[non_exhaustive]
    ReserveUnderaligned {
        /// The alignment of the block.
        align: usize,
        /// The best alignment that the reserve has.
        available: usize,
        /// How to get a better aligned reserve here.
        advice: &'static str,
    },
    /// Initial-exec code refers to a block that is outside static TLS and in use, so cannot move.
    AlreadyDynamic,
    /// Initial-exec data needs its first value in every thread, and a thread that is being created
    /// could be missed.
    #[non_exhaustive]
    ThreadsOutOfReach {
        /// How to let every thread be reached.
        advice: &'static str,
    },
    /// The [`Host`](crate::Host) could not do its part.
    Host(&'static str),
    /// Neither [`own_threads`](crate::Runtime::own_threads) nor
    /// [`borrow_threads`](crate::Runtime::borrow_threads) has been called.
    NotSetUp,
    /// One of those two has been called before in this program.
    AlreadySetUp,
}

impl Error {
    /// [`ThreadsOutOfReach`](Self::ThreadsOutOfReach), for a [`Host`](crate::Host) to return.
    pub const fn threads_out_of_reach(advice: &'static str) -> Self {
        Self::ThreadsOutOfReach { advice }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use crate::layout::{MAX_ALIGN, MAX_SIZE};
        match *self {
            Self::BadAlignment { align } => {
                write!(f, "TLS alignment {align} is not a power of two up to {MAX_ALIGN}")
            }
            Self::ImageExceedsBlock { file_size, mem_size } => {
                write!(f, "TLS segment has {file_size} initial bytes for a block of {mem_size}")
            }
            Self::TooLarge { size } => {
                write!(f, "{size} bytes of TLS is above the limit of {MAX_SIZE}")
            }
            Self::BadOffset { offset } => {
                write!(f, "TLS variable at offset {} is outside its block", offset as i64)
            }
            Self::OutOfMemory => f.write_str("out of memory for thread-local storage"),
            Self::ReserveFull { size, align, largest_free, advice } => write!(
                f,
                "initial-exec TLS needs {size} bytes aligned to {align}, and the static TLS \
                 reserve has {largest_free} free; "
            )
            .and_then(|()| f.write_str(advice)),
            Self::ReserveUnderaligned { align, available, advice } => write!(
                f,
                "initial-exec TLS needs an alignment of {align}, and the static TLS reserve has \
                 {available}; "
            )
            .and_then(|()| f.write_str(advice)),
            Self::AlreadyDynamic => f.write_str(
                "initial-exec reference to TLS that is already in use outside static TLS; load \
                 the two libraries together, or build with -ftls-model=global-dynamic",
            ),
            Self::ThreadsOutOfReach { advice } => {
                f.write_str("cannot give initial-exec TLS its first value in every thread; ")?;
                f.write_str(advice)
            }
            Self::Host(cause) => f.write_str(cause),
            Self::NotSetUp => f.write_str("the TLS runtime has no threads yet"),
            Self::AlreadySetUp => f.write_str("a TLS runtime is already set up in this program"),
        }
    }
}

impl core::error::Error for Error {}

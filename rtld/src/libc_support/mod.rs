//! What a C library needs from the layer beneath it: storage for its threads, destructors at the end
//! of a thread and of the process, `fork`, and the [`dl`](crate::dl) functions.
//!
//! | For | Invoke | and link the crate into |
//! |---|---|---|
//! | Dynamically linked programs | [`interpreter!`](crate::interpreter) | `ld.so` |
//! | Static programs | [`static_runtime!`](crate::static_runtime) | each program |
//! | One binary that loads modules | [`builtin::set_up`] and [`builtin_loader!`](crate::builtin_loader) | that binary |
//!
//! The first two define every C function of [`HEADER`], so one build of a libc serves both kinds of program.
//! A libc that is written in Rust, and is in the same crate as the macro, can call the functions of
//! this module instead. They panic if they are called before the process is set up.

pub mod builtin;
mod exit;
mod fork;
mod interpreter;
mod macros;
pub mod static_program;
mod threads;

use underpin_tls::{Runtime, StaticArea};

pub use self::exit::{at_exit, finalise_library, run_exit_destructors};
pub use self::fork::{after_fork_in_child, after_fork_in_parent, before_fork};
pub use self::threads::{
    create_thread, create_thread_in, destroy_thread, release_thread, run_thread_destructors,
    thread_block, thread_size,
};
use crate::platform::Platform;
use crate::start::Heap;
use crate::state::Loader;
use crate::support::Once;

/// The text of `underpin_libc.h`, for a build script to install.
pub const HEADER: &str = include_str!("underpin_libc.h");

/// What differs between a process that has an interpreter and one that does not.
struct Process {
    platform: &'static dyn Platform,
    loader: Option<&'static Loader>,
    tls: &'static Runtime,
    /// What to hold still over a `fork`.
    heaps: &'static [&'static Heap],
    threads: StaticArea,
    /// Where our part of a thread block starts, after the C library's.
    own_part_at: usize,
    /// Runs `.fini_array`, of every object that there is.
    finalise: unsafe extern "C" fn(),
}

static PROCESS: Once<Process> = Once::new();

fn process() -> &'static Process {
    PROCESS.get().expect("a static program must call underpin_set_up first")
}

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use underpin_tls::{Destructor, Runtime, TlsIndex, tls_get_addr};

    pub use super::exit::cxa_atexit;
    pub use super::interpreter::{LibcEmbedder, LibcHooks};

    /// `underpin_locate`, where there is a loader.
    pub fn locate(address: usize) -> Option<CLocation> {
        let crate::Location { start, end, eh_frame_hdr, serial, .. } =
            super::PROCESS.get()?.loader?.locate(address)?;
        Some(CLocation { start, end, eh_frame_hdr, serial })
    }

    /// `struct underpin_location`.
    #[derive(Clone, Copy, Debug)]
    #[repr(C)]
    pub struct CLocation {
        pub(super) start: usize,
        pub(super) end: usize,
        pub(super) eh_frame_hdr: usize,
        pub(super) serial: usize,
    }
}

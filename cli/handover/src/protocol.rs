//! What the `underpin` command and the library agree on.

/// The library's name in `LD_AUDIT`. glibc fills in the processor's name, so a 32-bit child finds a
/// file of its own kind and has nothing to complain of.
pub const LIBRARY: &str = "handover-${PLATFORM}.so";

/// The variable that holds the settings of every process. Its value is a list of the words below,
/// with commas between them. A colon and the path of another unwinder may follow.
pub const SETTINGS: &str = "UNDERPIN_RUN";

/// The variable that holds the settings of the program that the user named, in the same form. That
/// program removes it, and is the only one to say what it does not get.
pub const FIRST_SETTINGS: &str = "UNDERPIN_RUN_FIRST";

/// Keep glibc's loader.
pub const SYSTEM_LOADER: &str = "system-loader";
/// Have our loader explain its work.
pub const TRACE: &str = "trace";
/// Take the library out of `LD_AUDIT` again.
pub const NO_CHILDREN: &str = "no-children";

//! Finds the sanitiser that the program was built with.

use super::word;
use core::mem::transmute;

/// How to keep a sanitiser from false reports about our memory.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Sanitiser {
    /// It reports whatever only a thread-local variable points to, unless it is told where to look.
    /// These add and remove such a region.
    Leaks([OnRegion; 2]),
    /// It reports a race between two threads that have had one block in turn, unless its `mmap`,
    /// which this is, has come between. It ignores a `munmap` by an ending thread, so blocks stay ours.
    Races(Map),
}

type Map = unsafe extern "C" fn(usize, usize, u32, u32, i32, usize) -> usize;
type OnRegion = unsafe extern "C" fn(usize, usize);

impl Sanitiser {
    /// The program's, if it has one.
    ///
    /// # Safety
    /// `definition` gives the address of the function with a name, which stays loaded.
    pub unsafe fn find(definition: impl Fn(&[u8]) -> Option<usize>) -> Option<Self> {
        let function = |name: &[u8]| definition(name).map(word);
        // SAFETY: `<sanitizer/lsan_interface.h>` and `<sys/mman.h>` give them those types.
        unsafe {
            let Some(add) = function(b"__lsan_register_root_region") else {
                function(b"__tsan_init")?;
                return Some(Self::Races(transmute::<*mut usize, Map>(function(b"mmap")?)));
            };
            Some(Self::Leaks(
                [add, function(b"__lsan_unregister_root_region")?].map(|it| transmute(it)),
            ))
        }
    }
}

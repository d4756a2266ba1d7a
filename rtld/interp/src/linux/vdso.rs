//! The library that the kernel maps into every process, to tell the time without a system call.

use core::ptr;

use underpin_elf::{Elf, Name, Wanted};
use underpin_rtld::start::{Image, Stack};

use super::AT_SYSINFO_EHDR;

/// The addresses of its functions, or 0 for those that it lacks.
#[derive(Default)]
pub struct Vdso {
    pub clock_gettime: usize,
    pub clock_getres: usize,
    pub getcpu: usize,
    pub getrandom: usize,
    pub gettimeofday: usize,
    pub time: usize,
}

impl Vdso {
    pub const NAME: &[u8] = b"linux-vdso.so.1";

    /// `None` if there is none, as under valgrind.
    fn elf(stack: &Stack) -> Option<Elf<'static>> {
        let header = stack.auxiliary(AT_SYSINFO_EHDR).filter(|&header| header != 0)?;
        // SAFETY: the kernel has mapped it whole, read-only and for good.
        unsafe { Elf::from_mapped_header(ptr::with_exposed_provenance(header)) }.ok()
    }

    pub fn image(stack: &Stack) -> Option<Image<'static>> {
        let elf = Self::elf(stack)?;
        Some(Image::new(Self::NAME, elf.bias()?, elf.segments()))
    }

    pub fn functions(stack: &Stack) -> Option<Self> {
        let elf = Self::elf(stack)?;
        let (bias, symbols) = (elf.bias()?, elf.dynamic().ok()??.symbols().ok()?);
        let function = |name: &[u8]| {
            let found = symbols.find(&Name::new(name), Wanted::Default);
            found.map_or(0, |(_, symbol)| symbol.address().in_memory(bias))
        };
        Some(Self {
            clock_gettime: function(b"__vdso_clock_gettime"),
            clock_getres: function(b"__vdso_clock_getres"),
            getcpu: function(b"__vdso_getcpu"),
            getrandom: function(b"__vdso_getrandom"),
            gettimeofday: function(b"__vdso_gettimeofday"),
            time: function(b"__vdso_time"),
        })
    }
}

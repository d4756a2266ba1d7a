//! A program or a loader in memory: finding one, mapping one, and undoing what was written to one.

use core::ffi::{CStr, c_void};
use core::ops::Range;
use core::{ptr, slice};

use rustix::io::{self, Errno, Result};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use underpin_elf::{Elf, Header, Machine, Name, Segment, SegmentKind, Segments, Vaddr, Wanted};
use underpin_rtld::start::Aux;

use super::file;
use super::stack::Start;

/// An object that stays mapped for the life of the process.
#[derive(Clone, Copy)]
pub struct Image {
    pub bias: usize,
    pub entry: usize,
    segments: Segments<'static>,
    page: usize,
}

fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn protection(segment: &Segment) -> ProtFlags {
    let mut flags = ProtFlags::READ;
    flags.set(ProtFlags::WRITE, segment.permissions.write);
    flags.set(ProtFlags::EXEC, segment.permissions.execute);
    flags
}

impl Image {
    /// The program.
    ///
    /// # Safety
    ///
    /// The auxiliary vector is the kernel's.
    pub unsafe fn program(start: &Start) -> Option<Self> {
        let table = start.auxiliary(Aux::PROGRAM_HEADERS)?;
        let count = start.auxiliary(Aux::PROGRAM_HEADER_COUNT)?;
        // SAFETY: by the contract.
        let segments = unsafe { Segments::from_raw(at(table).cast(), count) };
        let own = segments.find(SegmentKind::PROGRAM_HEADERS);
        let bias = own.map_or(0, |own| table.wrapping_sub(own.vaddr.0 as usize));
        let (entry, page) = (start.auxiliary(Aux::ENTRY)?, start.auxiliary(Aux::PAGE_SIZE)?);
        segments.containing(Vaddr(entry.wrapping_sub(bias) as u64), 1)?;
        Some(Self { bias, entry, segments, page })
    }

    /// A loader.
    ///
    /// # Safety
    ///
    /// One that was linked at address 0 is mapped at `base`, for good.
    pub unsafe fn at(base: usize, start: &Start) -> Option<Self> {
        // SAFETY: by the contract.
        let elf = unsafe { Elf::from_mapped_header(at(base).cast()) }.ok()?;
        let (entry, page) = (elf.header().ok()?.entry, start.auxiliary(Aux::PAGE_SIZE)?);
        Some(Self { bias: base, entry: entry.in_memory(base), segments: elf.segments(), page })
    }

    /// Maps a loader as the kernel would.
    pub fn map(path: &CStr, start: &Start) -> Result<Self> {
        let file = file::open(path)?;
        let head = alloc::vec![0; 1024].leak();
        io::pread(&file, &mut *head, 0)?;
        let size = rustix::fs::fstat(&file)?.st_size as u64;
        let understand = || {
            let header = Header::parse(head).ok().filter(|it| it.machine == Machine::NATIVE)?;
            let table = header.program_headers().ok()?;
            let table = head.get(table.start as usize..table.end as usize)?;
            let segments = Segments::new(header.class, table);
            segments.check(size).ok()?;
            let extent = segments.extent().filter(|extent| extent.start.0 == 0)?;
            Some((header.entry, segments, extent.end.0 as usize, start.auxiliary(Aux::PAGE_SIZE)?))
        };
        let (entry, segments, size, page) = understand().ok_or(Errno::NOEXEC)?;

        let (zeroed, private) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, zeroed, private)? };
        let bias = base.expose_provenance();
        let image = Self { bias, entry: entry.in_memory(bias), segments, page };
        for segment in segments.loads().filter(|segment| segment.file_size != 0) {
            let pages = image.pages_of(segment.vaddr, segment.file_size);
            // A loader touches most of itself, and one call costs less than many page faults.
            let flags = private | MapFlags::FIXED | MapFlags::POPULATE;
            let offset = segment.offset & !(page as u64 - 1);
            // SAFETY: the pages lie in the mapping that was just made.
            unsafe {
                mm::mmap(at(pages.start), pages.len(), protection(&segment), flags, &file, offset)?;
                image.clear_tail(&segment);
            }
        }
        Ok(image)
    }

    pub fn elf(&self) -> Elf<'static> {
        // SAFETY: it is mapped for good. No loader runs while we read it.
        unsafe { Elf::from_image(self.bias, self.segments) }
    }

    /// The bytes of an exported variable.
    pub fn variable(&self, name: &str) -> Option<&'static [u8]> {
        let symbols = self.elf().dynamic_in_use().ok()??.symbols().ok()?;
        let (_, symbol) = symbols.find(&Name::new(name.as_bytes()), Wanted::Default)?;
        self.segments.containing(symbol.address(), symbol.size())?;
        let start = at(symbol.address().in_memory(self.bias));
        // SAFETY: the bytes lie in a segment. No loader runs while we read them.
        Some(unsafe { slice::from_raw_parts(start.cast(), symbol.size() as usize) })
    }

    /// All its pages.
    pub fn pages(&self) -> Range<usize> {
        self.segments.extent().map_or(0..0, |all| self.pages_of(all.start, all.end.0 - all.start.0))
    }

    fn pages_of(&self, start: Vaddr, size: u64) -> Range<usize> {
        let start = start.in_memory(self.bias);
        start & !(self.page - 1)..(start + size as usize).next_multiple_of(self.page)
    }

    /// Gives its writable segments the contents that they had when the kernel mapped them. Dropping
    /// a private page brings back the file's, so this needs neither the file's name nor `/proc`.
    ///
    /// Some emulators accept the call and do nothing. The result is then `false`.
    ///
    /// # Safety
    ///
    /// There is one thread. After a success, nothing that was written there is needed again.
    pub unsafe fn reset(&self) -> bool {
        const MARK: u64 = u64::from_ne_bytes(*b"\xffhanded\xff");
        self.segments.loads().filter(|segment| segment.permissions.write).all(|segment| {
            let pages = self.pages_of(segment.vaddr, segment.mem_size);
            let (start, size) = (at(pages.start), pages.len());
            let access = MprotectFlags::from_bits_retain(protection(&segment).bits());
            // SAFETY: by the contract. The first word is aligned, and has been made writable.
            unsafe {
                if size == 0 || mm::mprotect(start, size, access).is_err() {
                    return size == 0;
                }
                let (word, old) = (start.cast::<u64>(), start.cast::<u64>().read_volatile());
                word.write_volatile(MARK);
                let _ = mm::madvise(start, size, Advice::LinuxDontNeed);
                let is_reset = word.read_volatile() != MARK;
                if is_reset {
                    self.clear_tail(&segment)
                } else {
                    word.write_volatile(old)
                }
                is_reset
            }
        })
    }

    /// Zeroes the rest of the last page that comes from the file, where `.bss` begins.
    ///
    /// # Safety
    ///
    /// The segment is mapped, and nothing uses it yet.
    unsafe fn clear_tail(&self, segment: &Segment) {
        if segment.permissions.write && segment.mem_size > segment.file_size {
            let end = segment.vaddr.in_memory(self.bias) + segment.file_size as usize;
            // SAFETY: by the contract.
            unsafe { at(end).cast::<u8>().write_bytes(0, end.next_multiple_of(self.page) - end) };
        }
    }

    /// Whether a debugger has put a breakpoint in its code. That makes the page a private copy.
    pub fn has_breakpoints(&self) -> bool {
        const PRESENT: u64 = 1 << 63;
        const FROM_FILE: u64 = 1 << 61;
        let Ok(map) = file::open(c"/proc/self/pagemap") else { return false };
        self.segments.loads().filter(|segment| segment.permissions.execute).any(|code| {
            let pages = self.pages_of(code.vaddr, code.file_size);
            let mut entries = alloc::vec![0; pages.len() / self.page * 8];
            let _ = io::pread(&map, &mut *entries, (pages.start / self.page * 8) as u64);
            let mut entries = entries.as_chunks().0.iter().map(|&entry| u64::from_ne_bytes(entry));
            entries.any(|entry| entry & (PRESENT | FROM_FILE) == PRESENT)
        })
    }
}

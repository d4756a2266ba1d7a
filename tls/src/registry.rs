//! The modules that have thread-local storage, by index. An index is used again once it is free.

use crate::array::Array;
use crate::layout::Shape;
use crate::{Error, System};
use core::alloc::Layout;
use core::ops::{Index, IndexMut};
use core::ptr::{self, NonNull};
use core::slice;

/// The number by which compiled code names a module to `__tls_get_addr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(pub(crate) usize);

impl ModuleId {
    /// The value of a `DTPMOD` relocation, and of `dlpi_tls_modid`. It is never zero.
    pub const fn get(self) -> usize {
        self.0
    }
}

/// Counts changes to the set of modules. A table of an older generation may be too short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(u64);

impl Generation {
    /// Before any module.
    pub(crate) const FIRST: Self = Self(0);
}

/// What a new block is made from.
#[derive(Clone, Copy)]
pub(crate) struct Image {
    pub start: *const u8,
    /// At most `shape.size`.
    pub len: usize,
    pub shape: Shape,
}

impl Image {
    /// # Safety
    /// The module is registered, and stays so for `'a`.
    pub unsafe fn bytes<'a>(&self) -> &'a [u8] {
        match self.len {
            0 => &[],
            // SAFETY: whoever registered the module promised that these bytes are readable.
            len => unsafe { slice::from_raw_parts(self.start, len) },
        }
    }

    /// Gives a block in static TLS its initial value.
    ///
    /// # Safety
    /// The module is registered, and `block` is writable for its size.
    pub unsafe fn initialise(&self, block: *mut u8) {
        // SAFETY: both ranges are valid by the contract, and an image is never inside a block.
        unsafe {
            ptr::copy_nonoverlapping(self.bytes().as_ptr(), block, self.len);
            ptr::write_bytes(block.add(self.len), 0, self.shape.size - self.len);
        }
    }

    /// Makes a block outside static TLS.
    ///
    /// # Safety
    /// The module is registered.
    pub unsafe fn allocate(&self, system: &dyn System) -> Result<NonNull<u8>, Error> {
        let memory = system.allocate_zeroed(self.allocation());
        // SAFETY: the allocation holds `skew` bytes and then the block.
        unsafe {
            let block = memory.ok_or(Error::OutOfMemory)?.add(self.shape.skew);
            ptr::copy_nonoverlapping(self.bytes().as_ptr(), block.as_ptr(), self.len);
            Ok(block)
        }
    }

    /// # Safety
    /// `block` came from this image's `allocate`, and is not used again.
    pub unsafe fn deallocate(&self, system: &dyn System, block: NonNull<u8>) {
        // SAFETY: this is the address and layout that `allocate` got.
        unsafe { system.deallocate(block.sub(self.shape.skew), self.allocation()) };
    }

    fn allocation(&self) -> Layout {
        let Shape { size, align, skew } = self.shape;
        // SAFETY: a shape's alignment is a power of two, and the limits keep the sum small.
        unsafe { Layout::from_size_align_unchecked(skew + size.max(1), align) }
    }
}

/// Whose blocks these are.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Nobody's: the index is free, and so is `next`.
    Vacant { next: Option<usize> },
    /// Ours, made from this image.
    Image(Image),
    /// The host's, which knows the module by this id.
    Host(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub source: Source,
    /// Where the block is from the thread pointer, if it is in static TLS.
    pub static_offset: Option<isize>,
    /// Whether static blocks are filled from the image, which they are not until it is relocated.
    pub published: bool,
    /// How many threads' tables point at a block of this module.
    pub users: usize,
}

impl Entry {
    pub const fn new(source: Source, static_offset: Option<isize>) -> Self {
        Self { source, static_offset, published: false, users: 0 }
    }

    /// Notes that a thread's table has forgotten `block`, and frees it if it was allocated.
    ///
    /// # Safety
    /// `block` was in a table under this entry's index, and is not used again.
    pub unsafe fn release(&mut self, system: &dyn System, block: NonNull<u8>) {
        self.users -= 1;
        if let (Source::Image(image), None) = (self.source, self.static_offset) {
            // SAFETY: a module with users never moves into static TLS, so this was allocated.
            unsafe { image.deallocate(system, block) };
        }
    }
}

pub(crate) struct Registry {
    entries: Array<Entry>,
    vacant: Option<usize>,
    generation: Generation,
    /// Where a thread's [mirror](crate::mirror) is noted, from its thread pointer, if threads have one.
    pub mirror: Option<isize>,
}

impl Registry {
    pub const fn new() -> Self {
        Self { entries: Array::new(), vacant: None, generation: Generation::FIRST, mirror: None }
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Builds that are not for Linux lose the code for mirrors.
    pub fn mirror(&self) -> Option<isize> {
        self.mirror.filter(|_| cfg!(all(feature = "linux", target_os = "linux")))
    }

    pub fn entries(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    pub fn add(&mut self, system: &dyn System, entry: Entry) -> Result<usize, Error> {
        let index = match self.vacant {
            Some(index) => {
                if let Source::Vacant { next } = self.entries[index].source {
                    self.vacant = next;
                }
                self.entries[index] = entry;
                index
            }
            None => {
                self.entries.push(system, entry)?;
                self.entries.len() - 1
            }
        };
        self.generation.0 += 1;
        Ok(index)
    }

    pub fn remove(&mut self, index: usize) {
        let next = self.vacant.replace(index);
        self.entries[index] = Entry::new(Source::Vacant { next }, None);
        self.generation.0 += 1;
    }
}

impl Index<usize> for Registry {
    type Output = Entry;

    fn index(&self, index: usize) -> &Entry {
        &self.entries[index]
    }
}

impl IndexMut<usize> for Registry {
    fn index_mut(&mut self, index: usize) -> &mut Entry {
        &mut self.entries[index]
    }
}

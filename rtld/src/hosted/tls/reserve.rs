//! Giving part of the reserve its initial value in every thread, present and future.
//!
//! The reserve is thread-local data of some object that glibc loaded. glibc copies that object's
//! image into each new thread, so we rewrite the image. Threads that exist are written one by one.

use super::creators;
use super::glibc;
use super::host_object::HostObject;
use crate::support::fallible::try_box;
use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::{ptr, slice};
use underpin_elf::SegmentKind;
use underpin_tls::{Error, Region, thread_pointer};

/// Some of the host's static TLS, and the image from which new threads get it.
#[derive(Clone)]
pub(super) struct Block {
    /// Where it is from the thread pointer.
    pub offset: isize,
    pub size: usize,
    /// The address of its image.
    pub image: usize,
    /// The pages of the object that glibc made read-only after relocation.
    pub relro: Range<usize>,
}

/// The blocks of the reserve, in a list that only grows.
struct Adopted {
    block: Block,
    next: *mut Adopted,
}

static ADOPTED: AtomicPtr<Adopted> = AtomicPtr::new(ptr::null_mut());

pub(super) fn page_size() -> usize {
    // SAFETY: this only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

impl Block {
    /// Describes `size` bytes at `start`, if they are initialised data in the caller's static TLS.
    ///
    /// # Safety
    /// They belong to an object that is never unloaded.
    pub unsafe fn find(start: *mut u8, size: usize) -> Option<Self> {
        let offset = glibc::static_offset(start)?;
        let image_in = |object: &HostObject| {
            let tls = object.segments.find(SegmentKind::TLS)?;
            let at = start.addr().checked_sub(object.tls_block)?;
            let image = tls.vaddr.offset(at as u64);
            let initialised = at.checked_add(size)? as u64 <= tls.file_size;
            let writable = object.segments.containing(image, size as u64)?.permissions.write;
            (initialised && writable).then(|| image.in_memory(object.bias))
        };
        // SAFETY: by the contract.
        let object = unsafe { HostObject::find(|object| image_in(object).is_some()) }?;
        let page_of =
            |vaddr: underpin_elf::Vaddr| vaddr.in_memory(object.bias) & !(page_size() - 1);
        let relro = object.segments.find(SegmentKind::RELRO);
        let relro = relro.map_or(0..0, |relro| page_of(relro.vaddr)..page_of(relro.end()));
        Some(Self { offset, size, image: image_in(&object)?, relro })
    }

    pub fn split_at(self, at: usize) -> (Self, Self) {
        (self.part(self.offset, at), self.part(self.offset + at as isize, self.size - at))
    }

    fn part(&self, offset: isize, size: usize) -> Self {
        let image = self.image + offset.abs_diff(self.offset);
        Self { offset, size, image, relro: self.relro.clone() }
    }

    /// Remembers the block for [`fill`], and describes it for the runtime.
    pub fn adopt(self) -> Option<Region> {
        let region = Region::new(self.offset, self.size, glibc::static_tls()?.align);
        let node = Box::into_raw(try_box(Adopted { block: self, next: ptr::null_mut() }).ok()?);
        // SAFETY: the node is ours alone until it is in the list.
        unsafe {
            while let Err(first) = ADOPTED.compare_exchange((*node).next, node, AcqRel, Acquire) {
                (*node).next = first;
            }
        }
        Some(region)
    }

    fn adopted(offset: isize, size: usize) -> Option<Self> {
        // SAFETY: a node in the list is never changed or freed.
        let node = |node: *mut Adopted| unsafe { node.as_ref() };
        core::iter::successors(node(ADOPTED.load(Acquire)), |this| node(this.next))
            .map(|node| &node.block)
            .find(|block| (block.offset..block.offset + block.size as isize).contains(&offset))
            .map(|block| block.part(offset, size))
    }

    /// Sets the image to `bytes` and then zeros, and says whether that changed it.
    ///
    /// # Safety
    /// `bytes` fit the block. No other thread is rewriting any image.
    unsafe fn rewrite_image(&self, bytes: &[u8]) -> Result<bool, Error> {
        let image = ptr::with_exposed_provenance_mut(self.image);
        // SAFETY: the image is mapped for ever, and only we write to it.
        let (head, tail) = unsafe { slice::from_raw_parts(image, self.size) }.split_at(bytes.len());
        if head == bytes && tail.iter().all(|&byte| byte == 0) {
            return Ok(false);
        }
        let start = (self.image & !(page_size() - 1)).max(self.relro.start);
        let len = (self.image + self.size).min(self.relro.end).saturating_sub(start);
        // SAFETY: these pages are the object's own data, and get their protection back.
        unsafe {
            let protect = |how| len == 0 || libc::mprotect(start as *mut _, len, how) == 0;
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return Err(Error::Host(
                    "cannot make the image of the static TLS reserve writable",
                ));
            }
            write(image, bytes, self.size);
            protect(libc::PROT_READ);
        }
        Ok(true)
    }
}

/// # Safety
/// `target` is writable for `size` bytes, which `bytes` fit.
unsafe fn write(target: *mut u8, bytes: &[u8], size: usize) {
    // SAFETY: by the contract.
    unsafe {
        target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        target.add(bytes.len()).write_bytes(0, size - bytes.len());
    }
}

/// Sets `size` bytes at `offset` to `bytes` and then zeros, in every thread.
///
/// # Safety
/// They lie in an adopted block, `bytes` fit them, and no thread is using them.
pub(super) unsafe fn fill(offset: isize, bytes: &[u8], size: usize) -> Result<(), Error> {
    let block = Block::adopted(offset, size).ok_or(Error::Host("not in the static TLS reserve"))?;
    // SAFETY: by the contract. Either there is no other thread, or we hold glibc's lock, which
    // keeps other rewriters out and every listed thread's memory mapped.
    unsafe {
        if glibc::is_single_threaded() {
            block.rewrite_image(bytes)?;
            write(thread_pointer().offset(offset), bytes, size);
            return Ok(());
        }
        let threads = creators::outlast(|| block.rewrite_image(bytes))?;
        threads.pointers().for_each(|pointer| write(pointer.offset(offset), bytes, size));
    }
    Ok(())
}

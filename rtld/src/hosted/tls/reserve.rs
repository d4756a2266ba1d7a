//! Giving part of the reserve its initial value in every thread, present and future.
//!
//! The reserve is thread-local data of some object that glibc loaded. glibc copies that object's
//! image into each new thread, so we rewrite the image. Threads that exist are written one by one.

use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::{iter, ptr, slice};

use underpin_elf::SegmentKind;
use underpin_tls::{Error, Region};

use super::threads;
use crate::glibc::{Library, Relro};
use crate::hosted::stub::{self, Demand};
use crate::hosted::system_loader::{self, Listed};
use crate::support::{Box, try_box};

/// Some of the host's static TLS, and the image from which new threads get it.
#[derive(Clone)]
pub(super) struct Block {
    /// Where it is from the thread pointer.
    pub offset: isize,
    pub size: usize,
    /// The address of its image.
    pub image: usize,
    pub relro: Relro,
}

/// The blocks of the reserve, in a list that only grows.
struct Adopted {
    block: Block,
    next: *mut Adopted,
}

static ADOPTED: AtomicPtr<Adopted> = AtomicPtr::new(ptr::null_mut());

fn adopted() -> impl Iterator<Item = &'static Block> {
    // SAFETY: a node in the list is never changed or freed.
    let node = |node: *mut Adopted| unsafe { node.as_ref() };
    iter::successors(node(ADOPTED.load(Acquire)), move |this| node(this.next)).map(|it| &it.block)
}

impl Block {
    /// Takes `size` zeroed bytes, for ever, of the small *surplus* of static TLS that glibc keeps for
    /// opened libraries. Taking just what is needed leaves the rest to the host's own.
    pub fn from_surplus(size: usize, align: usize) -> Option<Self> {
        let (offset, image) = stub::load(Demand { size, align, executable_stacks: false }).ok()?;
        Some(Self { offset, size, image, relro: Relro(0..0) })
    }

    /// Describes `size` bytes at `start`, if they are initialised data in the caller's static TLS.
    pub fn find(start: *mut u8, size: usize) -> Option<Self> {
        let offset = threads::static_offset(start)?;
        let inside = |object: &Listed<'_>| {
            let (segments, bias) = (object.segments(), object.0.bias);
            let tls = segments.find(SegmentKind::TLS)?;
            let at = start.addr().checked_sub(object.0.tls_block.addr())?;
            let image = tls.vaddr.offset(at as u64);
            let initialised = at.checked_add(size)? as u64 <= tls.file_size;
            segments
                .containing(image, size as u64)
                .filter(|it| initialised && it.permissions.write)?;
            let relro = Library::of(object.dynamic()?)?.relro();
            Some(Self { offset, size, image: image.in_memory(bias), relro })
        };
        system_loader::walk(0, |_, object| inside(object).map_or(Continue(()), Break))
    }

    fn part(&self, offset: isize, size: usize) -> Self {
        let image = self.image + offset.abs_diff(self.offset);
        Self { offset, size, image, relro: self.relro.clone() }
    }

    /// Remembers the block for [`fill`], and describes it for the runtime.
    ///
    /// # Safety
    /// It belongs to an object that is never unloaded, and nothing else uses it.
    pub unsafe fn adopt(self) -> Option<Region> {
        let region = Region::new(self.offset, self.size, threads::layout()?.align);
        let node = Box::into_raw(try_box(Adopted { block: self, next: ptr::null_mut() }).ok()?);
        // SAFETY: the node is ours alone until it is in the list.
        unsafe {
            while let Err(first) = ADOPTED.compare_exchange((*node).next, node, AcqRel, Acquire) {
                (*node).next = first;
            }
        }
        Some(region)
    }
}

/// Gives a thread that has not started the present image of the whole reserve.
///
/// # Safety
/// `thread_pointer` is that thread's, and no image is being rewritten.
pub(super) unsafe fn copy_images(thread_pointer: *mut u8) {
    for block in adopted() {
        let image = ptr::with_exposed_provenance(block.image);
        // SAFETY: the image is mapped for ever, and the block is in every thread's static TLS.
        unsafe { thread_pointer.offset(block.offset).copy_from_nonoverlapping(image, block.size) };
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
/// They lie in an adopted block, `bytes` fit them, and no thread is using them. The caller holds the
/// load lock.
pub(super) unsafe fn fill(offset: isize, bytes: &[u8], size: usize) -> Result<(), Error> {
    let holds =
        |block: &&Block| (block.offset..block.offset + block.size as isize).contains(&offset);
    let block = adopted().find(holds).ok_or(Error::Host("not in the static TLS reserve"))?;
    let Block { image, relro, .. } = block.part(offset, size);
    let place = ptr::with_exposed_provenance_mut(image);
    // SAFETY: the image is mapped for ever, and only the holder of the load lock writes to it.
    unsafe {
        let (head, tail) = slice::from_raw_parts(place, size).split_at(bytes.len());
        let is_same = head == bytes && tail.iter().all(|&byte| byte == 0);
        let rewrite = || {
            let outcome = relro.unlock(image..image + size, || write(place, bytes, size));
            outcome.or(Err(Error::Host("cannot make the image of the static TLS reserve writable")))
        };
        let rewrite = (!is_same).then_some::<&dyn Fn() -> _>(&rewrite);
        threads::update(rewrite, &|thread_pointer| {
            write(thread_pointer.offset(offset), bytes, size)
        })
    }
}

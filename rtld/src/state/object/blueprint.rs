//! Makes an [`Object`] of an image in memory, checking the tables that it will rely on.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicBool, AtomicU8};

use underpin_elf::{Dynamic, Elf, Part, Segment, SegmentKind, Segments};

use super::{Memory, Object, Stage};
use crate::error::ErrorKind;
use crate::search::Requester;
use crate::state::{Guarded, LinkMap, Loader, Space};
use crate::support::{ByteString, Once, Shared};

/// An object's memory and its place in the world, from which the rest is read.
pub(crate) struct Blueprint<'a> {
    pub path: ByteString,
    /// What `$ORIGIN` stands for.
    pub origin: &'a [u8],
    pub bias: usize,
    pub segments: Segments<'static>,
    pub memory: Memory,
    pub space: &'a Shared<Space>,
    /// Whose search paths it inherits.
    pub parent: Option<&'a Requester>,
    pub dependent: &'a [u8],
    pub is_program: bool,
}

impl Blueprint<'_> {
    /// # Safety
    ///
    /// The `segments` are mapped at the `bias`, and both stay while the `memory` lives.
    pub unsafe fn build(self, loader: &'static Loader) -> Result<Shared<Object>, ErrorKind> {
        // SAFETY: the caller vouches for the memory. The `'static` is never shown outside the
        // object, which owns that memory.
        let dynamic = unsafe { self.dynamic_table(loader)? };
        let requester = self.requester(loader, &dynamic)?;
        let object = self.assemble(loader, &dynamic, requester)?;
        if !object.is_hosts() {
            object.admit()?;
        }
        Ok(object)
    }

    /// # Safety
    ///
    /// As for [`build`](Self::build), and the result does not outlive the `memory`.
    #[inline(never)]
    unsafe fn dynamic_table(&self, loader: &Loader) -> Result<Dynamic<'static>, ErrorKind> {
        // SAFETY: the caller vouches for the memory.
        let elf = unsafe { Elf::from_image(self.bias, self.segments) };
        let is_rebased = match self.memory {
            Memory::Hosts { .. } => true,
            // Of those that are ready to run, the interpreter may have rebased its own table.
            Memory::Given if !self.is_program => loader.embedder.rebases_dynamic_tables(),
            // SAFETY: nothing else uses an object that is about to be relocated.
            _ => loader.embedder.rebases_dynamic_tables() && unsafe { rebase(&elf, self.bias)? },
        };
        let dynamic = if is_rebased { elf.dynamic_in_use() } else { elf.dynamic() };
        Ok(dynamic?.ok_or(underpin_elf::Error::Malformed(Part::DynamicTable, "there is none"))?)
    }

    fn requester(&self, loader: &Loader, dynamic: &Dynamic<'_>) -> Result<Requester, ErrorKind> {
        let (rpath, runpath) =
            (dynamic.rpath()?.map(CStr::to_bytes), dynamic.runpath()?.map(CStr::to_bytes));
        let uses_origin = || rpath.or(runpath).is_some_and(|list| list.contains(&b'$'));
        let must_ask = self.is_program && self.origin.is_empty() && uses_origin();
        let origin = if must_ask { loader.embedder.program_origin() } else { self.origin };
        let settings = loader.embedder.search_settings();
        Ok(Requester::new(&settings, origin, rpath, runpath, self.parent)?)
    }

    #[inline(never)]
    fn assemble(
        self,
        loader: &'static Loader,
        dynamic: &Dynamic<'static>,
        requester: Requester,
    ) -> Result<Shared<Object>, ErrorKind> {
        let Self { path, bias, segments, memory, space, is_program, .. } = self;
        let (symbols, flags) = (dynamic.symbols()?, dynamic.flags());
        let (dependent, extent) = (ByteString::new(self.dependent)?, segments.extent());
        let extent = extent.unwrap_or_default();
        let start = extent.start.in_memory(bias) & !(loader.platform.page_size() - 1);
        let listed_name = if is_program { c"" } else { path.as_c_str() };
        let link_map = LinkMap::new(bias, listed_name, dynamic.address().in_memory(bias));
        let is_hosts = matches!(memory, Memory::Hosts { .. });
        Ok(Shared::new_with(|| Object {
            link_map,
            mark: Object::MARK,
            symbols,
            filter: symbols.filter(),
            versions: Once::new(),
            bias,
            is_program,
            stage: AtomicU8::new(if is_hosts { Stage::Ready } else { Stage::Mapped } as u8),
            group: Default::default(),
            in_startup: AtomicBool::new(false),
            has_substitutes: AtomicBool::new(is_hosts),
            flags,
            loader,
            space: space.clone(),
            dynamic: *dynamic,
            range: start..extent.end.in_memory(bias),
            path,
            dependent,
            requester: requester.shun_system_directories(flags.no_default_paths),
            links: Guarded::default(),
            tls: Once::new(),
            memory,
            #[cfg(all(feature = "linux", feature = "start"))]
            glibc_fields: [const { core::sync::atomic::AtomicUsize::new(0) }; _],
        })?)
    }
}

impl Object {
    /// The rest of the checks and of the set-up, for an object that no other loader has had.
    fn admit(&self) -> Result<(), ErrorKind> {
        #[cfg(all(feature = "linux", target_arch = "x86_64"))]
        if !crate::arch::reaches_level_of(self.elf()) {
            return Err(ErrorKind::Refused("CPU ISA level is lower than required"));
        }
        self.version_names()?;
        self.elf().eh_frame_hdr()?;
        if let Some(template) = self.elf().tls_template()? {
            // SAFETY: `tls_template` checked the image's place, and the module is dropped first.
            let module = unsafe { self.loader.embedder.tls().register(template, self.bias)? };
            self.tls.set(module);
        }
        Ok(())
    }
}

/// Adds `bias` to the addresses in a dynamic table, if that is writable, and says whether it did.
///
/// # Safety
///
/// `elf` is mapped at `bias`, and nothing else is using it.
pub(crate) unsafe fn rebase(elf: &Elf<'_>, bias: usize) -> Result<bool, ErrorKind> {
    let segments = elf.segments();
    let is_writable = |table: &Segment| {
        segments.containing(table.vaddr, 1).is_some_and(|segment| segment.permissions.write)
    };
    let Some(table) = segments.find(SegmentKind::DYNAMIC).filter(is_writable) else {
        return Ok(false);
    };
    // This changes nothing, but is a write: the page then faults once, not for reading and again later.
    // SAFETY: the byte is writable.
    let first = unsafe {
        AtomicU8::from_ptr(ptr::with_exposed_provenance_mut(table.vaddr.in_memory(bias)))
    };
    let _ = first.compare_exchange(0, 0, Acquire, Acquire);
    let Some(dynamic) = elf.dynamic()? else { return Ok(false) };
    for slot in dynamic.rebased_slots() {
        let slot = ptr::with_exposed_provenance_mut::<usize>(slot.in_memory(bias));
        // SAFETY: the whole table is in the writable segment that its start is in.
        unsafe { slot.write_unaligned(slot.read_unaligned().wrapping_add(bias)) };
    }
    Ok(true)
}

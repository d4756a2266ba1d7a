//! Applies relocations, in two passes.
//!
//! The first runs no code of the objects being loaded, and checks everything. It puts off IFUNC
//! resolvers and copy relocations to the second, by when every object is known to be sound and is
//! relocated enough for its resolvers to work.

use alloc::vec::Vec;
use core::ops::{ControlFlow, Range};
use core::{ptr, slice};

use underpin_elf::{Relocation, RelocationKind, Relocations, SymbolKind, Vaddr};
use underpin_tls::Descriptor;

use crate::arch;
use crate::error::{AddressUse, Error, ErrorKind};
use crate::fallible::{TryVec, try_with_capacity};
use crate::object::{Object, Stage};
use crate::object_set::ObjectSet;
use crate::resolve::{Reference, Resolver, Searcher, Target};
use crate::scope::Scope;
use crate::shared::Shared;

const WORD: usize = size_of::<usize>();
/// How many symbols are looked up together.
const BATCH: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Binding<'a> {
    pub lazy: bool,
    pub deep_bind: bool,
    pub resolver: Option<&'a Resolver<'a>>,
}

/// The first pass, over those of `objects` that are only mapped, in the scope of `leader`'s group.
/// Dependencies come first in `objects`.
pub(crate) fn relocate(
    leader: &Shared<Object>,
    objects: &[Shared<Object>],
    binding: Binding<'_>,
) -> Result<Unfinished, Error> {
    let blame = |cause| leader.error(cause);
    let mut unfinished = Unfinished { objects: Vec::new(), steps: Vec::new() };
    for object in objects.iter().filter(|object| object.stage() == Stage::Mapped) {
        unfinished.objects.try_push(object.clone()).map_err(|cause| blame(cause.into()))?;
        let tables = leader.loader.tables();
        object.links(&tables).order.set(tables.next_serial());
    }
    if unfinished.objects.is_empty() {
        return Ok(unfinished);
    }
    let look_ups = unfinished.objects.iter().map(|object| symbolic_relocations(object)).sum();
    let scope = snapshot(leader, &unfinished.objects, binding.deep_bind).map_err(blame)?;
    let mut searcher = Searcher::new(leader.loader, scope, look_ups, binding.resolver)
        .map_err(|cause| blame(cause.into()))?;
    for object in &unfinished.objects {
        let position = searcher.objects.position(object).unwrap_or_default();
        let lazy = binding.lazy && !object.flags.bind_now;
        let (searcher, steps) = (&mut searcher, &mut unfinished.steps);
        let mut pass =
            Pass { object, position, writable: 0..0, searcher, steps, lazy, previous: None };
        // SAFETY: the object is only mapped, so none of its code runs and no RELRO is protected.
        unsafe { object.with_writable_text(|| pass.run()) }
            .flatten()
            .map_err(|cause| object.error(cause))?;
    }
    for object in &unfinished.objects {
        let comes_later = |place| unfinished.steps.iter().any(|step| step.place == place);
        object
            .relro()
            .and_then(|_| object.check_functions(&searcher.objects, comes_later))
            .map_err(|cause| object.error(cause))?;
    }
    Ok(unfinished)
}

/// Copies a scope out of the tables. It has each of `required`.
fn snapshot(
    leader: &Shared<Object>,
    required: &[Shared<Object>],
    deep_bind: bool,
) -> Result<ObjectSet, ErrorKind> {
    let (loader, mut later_globals) = (leader.loader, Vec::new());
    if let Some(host) = loader.host() {
        host.later_globals(&mut |resident| Ok(later_globals.try_push(loader.adopt(resident)?)?))?;
    }
    let scope = Scope {
        space: &leader.space,
        leaders: slice::from_ref(leader),
        deep_bind,
        later_globals: &later_globals,
    };
    let mut objects = ObjectSet::default();
    let mut add = |object: &Shared<Object>| {
        objects.add(object).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    };
    if let Some(failure) = scope.walk(&loader.tables(), &mut add).break_value() {
        return Err(failure.into());
    }
    required.iter().try_for_each(|object| objects.add(object))?;
    Ok(objects)
}

fn symbolic_relocations(object: &Object) -> usize {
    let length = |table: Result<Relocations<'_>, _>| table.map_or(0, |table| table.len());
    let dynamic = &object.dynamic;
    length(dynamic.relocations()).saturating_sub(dynamic.relative_count() as usize)
        + length(dynamic.plt_relocations())
}

/// The first pass over one object.
struct Pass<'a, 'r> {
    object: &'a Shared<Object>,
    position: usize,
    /// The link-time addresses of the segment that was last written to.
    writable: Range<u64>,
    searcher: &'a mut Searcher<'r>,
    steps: &'a mut Vec<Step>,
    lazy: bool,
    /// The last symbol's target. Linkers sort relocations by symbol, so it is often the next one's.
    previous: Option<(u32, RelocationKind, Target)>,
}

impl<'a> Pass<'a, '_> {
    fn run(&mut self) -> Result<(), ErrorKind> {
        let dynamic = &self.object.dynamic;
        for address in dynamic.relative_addresses()? {
            let place = self.place(address, WORD)?;
            // SAFETY: `place` is checked, and nothing else uses the object yet.
            unsafe { write(place, read(place).wrapping_add(self.object.bias)) };
        }
        let mut batch = try_with_capacity(BATCH)?;
        self.apply_table(dynamic.relocations()?, &mut batch)?;
        self.apply_table(dynamic.plt_relocations()?, &mut batch)
    }

    fn apply_table(
        &mut self,
        mut table: Relocations<'_>,
        batch: &mut Vec<(Relocation, Reference<'a>)>,
    ) -> Result<(), ErrorKind> {
        let (object, bias) = (self.object, self.object.bias);
        while let Some(relocation) = table.next() {
            match relocation.kind {
                RelocationKind::None => {}
                RelocationKind::Relative => {
                    let place = self.place(relocation.address, WORD)?;
                    // SAFETY: `place` is checked, and nothing else uses the object yet.
                    unsafe { write(place, bias.wrapping_add(addend(&relocation, place))) };
                    let (first, room) = (
                        self.writable.start,
                        self.writable.end - self.writable.start - WORD as u64,
                    );
                    table.take_relative(|address, addend| {
                        let fits = address.0.wrapping_sub(first) <= room;
                        if fits {
                            // SAFETY: the word is in the same writable segment as the last.
                            unsafe {
                                write(address.in_memory(bias), bias.wrapping_add(addend as usize))
                            };
                        }
                        fits
                    });
                }
                RelocationKind::IndirectRelative => {
                    let place = self.place(relocation.address, WORD)?;
                    // SAFETY: `place` is checked.
                    let resolver = bias.wrapping_add(unsafe { addend(&relocation, place) });
                    self.put_off(place, self.position, Action::Call { resolver, addend: 0 })?;
                }
                _ => {
                    let reference = match batch.last() {
                        Some(&(_, last)) if last.index == relocation.symbol => last,
                        _ => self.searcher.begin(object, relocation.symbol)?,
                    };
                    batch.push((relocation, reference));
                    if batch.len() == BATCH {
                        self.apply_batch(batch)?;
                    }
                }
            }
        }
        self.apply_batch(batch)
    }

    fn apply_batch(
        &mut self,
        batch: &mut Vec<(Relocation, Reference<'a>)>,
    ) -> Result<(), ErrorKind> {
        self.searcher.prefetch(batch);
        for (relocation, reference) in batch.iter() {
            let target = match self.previous {
                Some((index, kind, target))
                    if (index, kind) == (reference.index, relocation.kind) =>
                {
                    target
                }
                _ => self.searcher.resolve(
                    (self.object, self.position),
                    *reference,
                    relocation.kind,
                )?,
            };
            self.previous = Some((reference.index, relocation.kind, target));
            self.apply(relocation, reference, target)?;
        }
        batch.clear();
        Ok(())
    }

    #[inline]
    fn apply(
        &mut self,
        relocation: &Relocation,
        reference: &Reference<'_>,
        mut target: Target,
    ) -> Result<(), ErrorKind> {
        use RelocationKind::{Absolute, GlobalData, JumpSlot};
        if let Target::Undefined = target {
            if relocation.kind == JumpSlot
                && self.lazy
                && self.leave_for_first_call(relocation.address)?
            {
                return Ok(());
            }
            if reference.symbol.binding() != underpin_elf::Binding::Weak {
                return Err(self.object.undefined(reference.index));
            }
            target = Target::Null;
        }
        if !matches!(relocation.kind, Absolute | GlobalData | JumpSlot) {
            return self.apply_rare(relocation, reference, target);
        }
        let place = self.place(relocation.address, WORD)?;
        // SAFETY: `place` is checked.
        let addend =
            if relocation.kind == Absolute { unsafe { addend(relocation, place) } } else { 0 };
        if let Target::Symbol(definer, symbol) = target
            && symbol.kind() == SymbolKind::Indirect
            && self.searcher.objects[definer].stage() == Stage::Mapped
        {
            let resolver = self.searcher.objects[definer].address_of(&symbol);
            return self.put_off(place, definer, Action::Call { resolver, addend });
        }
        let address = self.address_of(relocation, target)?;
        // SAFETY: `place` is checked, and nothing else uses the object yet.
        unsafe { write(place, address.wrapping_add(addend)) };
        Ok(())
    }

    /// The address of a target that is not thread-local, and whose resolver, if any, can run.
    #[inline]
    fn address_of(&self, relocation: &Relocation, target: Target) -> Result<usize, ErrorKind> {
        match target {
            Target::Symbol(_, _) if relocation.symbol == 0 => Ok(0),
            Target::Symbol(definer, symbol) => {
                match (&self.searcher.objects[definer], symbol.kind()) {
                    (_, SymbolKind::Tls) => Err(unsuitable(relocation)),
                    (definer, SymbolKind::Indirect) if definer.stage() == Stage::Mapped => {
                        Err(unsuitable(relocation))
                    }
                    (definer, _) => definer.value_of(&symbol),
                }
            }
            Target::Supplied(address) => Ok(address),
            Target::Null | Target::Undefined => Ok(0),
        }
    }

    #[inline(never)]
    fn apply_rare(
        &mut self,
        relocation: &Relocation,
        reference: &Reference<'_>,
        target: Target,
    ) -> Result<(), ErrorKind> {
        use RelocationKind::{
            Absolute32, Copy, PcRelative32, Size, TlsDescriptor, TlsModule, TlsOffset, TlsStatic,
        };
        match (relocation.kind, target) {
            (TlsModule | TlsOffset | TlsStatic | TlsDescriptor, _) => {
                self.apply_tls(relocation, target)
            }
            (Absolute32 | PcRelative32, _) => {
                let place = self.place(relocation.address, 4)?;
                let value = (self.address_of(relocation, target)? as i64)
                    .wrapping_add(relocation.addend.ok_or(unsuitable(relocation))?);
                let value = match relocation.kind {
                    Absolute32 => u32::try_from(value),
                    _ => i32::try_from(value.wrapping_sub(place as i64)).map(i32::cast_unsigned),
                };
                // SAFETY: `place` is checked, and nothing else uses the object yet.
                unsafe { write(place, value.map_err(|_| unsuitable(relocation))?) };
                Ok(())
            }
            (Size, _) => {
                let size =
                    if let Target::Symbol(_, symbol) = target { symbol.size() as usize } else { 0 };
                let place = self.place(relocation.address, WORD)?;
                // SAFETY: `place` is checked, and nothing else uses the object yet.
                unsafe { write(place, size.wrapping_add(addend(relocation, place))) };
                Ok(())
            }
            (Copy, Target::Null) => Ok(()),
            (Copy, Target::Symbol(definer, symbol))
                if self.object.is_program && definer != self.position =>
            {
                let (definer, size) =
                    (&self.searcher.objects[definer], symbol.size().min(reference.symbol.size()));
                definer.elf().bytes(symbol.address(), size)?;
                let action = Action::Copy {
                    from: symbol.address().in_memory(definer.bias),
                    size: size as usize,
                };
                let place = self.place(relocation.address, size as usize)?;
                self.put_off(place, self.position, action)
            }
            _ => Err(unsuitable(relocation)),
        }
    }

    /// "ELF Handling For Thread-Local Storage", section 3.4, and the TLSDESC extension.
    fn apply_tls(&mut self, relocation: &Relocation, target: Target) -> Result<(), ErrorKind> {
        let is_descriptor = relocation.kind == RelocationKind::TlsDescriptor;
        let place = self.place(relocation.address, if is_descriptor { 2 * WORD } else { WORD })?;
        // SAFETY: `place` is checked.
        let mut offset = unsafe { addend(relocation, place) }.cast_signed();
        let module = match target {
            // A local symbol may be a section's rather than a variable's.
            Target::Symbol(definer, symbol)
                if symbol.kind() == SymbolKind::Tls || !symbol.is_visible() =>
            {
                offset = offset.wrapping_add(if symbol.kind() == SymbolKind::Tls {
                    symbol.value() as isize
                } else {
                    0
                });
                Some(self.searcher.objects[definer].tls_module()?.ok_or(unsuitable(relocation))?)
            }
            Target::Null => None,
            _ => return Err(unsuitable(relocation)),
        };
        // SAFETY: `place` is checked for what is written, and nothing else uses the object yet.
        unsafe {
            match (relocation.kind, module) {
                (RelocationKind::TlsDescriptor, Some(module)) => {
                    write(place, module.descriptor(offset)?)
                }
                (RelocationKind::TlsDescriptor, None) => {
                    write(place, Descriptor::undefined_weak(offset))
                }
                (RelocationKind::TlsModule, _) => {
                    write(place, module.map_or(0, |module| module.id().get()))
                }
                (RelocationKind::TlsStatic, Some(module)) => {
                    write(place, module.thread_pointer_offset()?.wrapping_add(offset))
                }
                _ => write(place, offset),
            }
        }
        Ok(())
    }

    /// Sets a slot up as for lazy binding: it leads back into the PLT, which calls the third word of
    /// the GOT with the second. False if the object was not linked to allow that.
    #[cold]
    fn leave_for_first_call(&mut self, slot: Vaddr) -> Result<bool, ErrorKind> {
        let (object, place) = (self.object, self.place(slot, WORD)?);
        // SAFETY: `place` is checked.
        let stub = unsafe { read(place) }.wrapping_add(object.bias);
        let can_be_patched = place.is_multiple_of(WORD)
            && !object.flags.text_relocations
            && !object.relro()?.contains(&place);
        let Some(got) = object
            .dynamic
            .plt_got()
            .filter(|_| can_be_patched && object.check_code(stub, AddressUse::Resolver).is_ok())
        else {
            return Ok(false);
        };
        let header = self.place(got.offset(WORD as u64), 2 * WORD)?;
        // SAFETY: both places are checked, and nothing else uses the object yet.
        unsafe {
            write(header, [object.address(), arch::lazy_trampoline as *const () as usize]);
            write(place, stub);
        }
        Ok(true)
    }

    /// Leaves `action` to the second pass, for the turn of the object at position `owner`.
    fn put_off(&mut self, place: usize, owner: usize, action: Action) -> Result<(), ErrorKind> {
        let owner = &self.searcher.objects[owner];
        if let Action::Call { resolver, .. } = action {
            owner.check_code(resolver, AddressUse::Resolver)?;
        }
        let turn = (
            owner.links(&owner.loader.tables()).order.get(),
            matches!(action, Action::Call { .. }),
            self.steps.len(),
        );
        Ok(self.steps.try_push(Step { turn, object: self.object.clone(), place, action })?)
    }

    /// Checks that `size` bytes at `address` may be written, and returns where they are.
    #[inline]
    fn place(&mut self, address: Vaddr, size: usize) -> Result<usize, ErrorKind> {
        if !(self.writable.contains(&address.0) && size as u64 <= self.writable.end - address.0) {
            self.writable = self.object.writable_segment(address, size)?;
        }
        Ok(address.in_memory(self.object.bias))
    }
}

impl Object {
    #[inline(never)]
    pub(crate) fn writable_segment(
        &self,
        address: Vaddr,
        size: usize,
    ) -> Result<Range<u64>, ErrorKind> {
        match self.elf().segments().containing(address, size as u64) {
            Some(segment) if segment.permissions.write || self.flags.text_relocations => {
                Ok(segment.vaddr.0..segment.end().0)
            }
            _ => Err(ErrorKind::BadAddress(AddressUse::Relocation, address)),
        }
    }
}

fn unsuitable(relocation: &Relocation) -> ErrorKind {
    ErrorKind::BadRelocation(relocation.kind, relocation.address)
}

/// # Safety
///
/// The word at `place` is readable.
#[inline]
unsafe fn addend(relocation: &Relocation, place: usize) -> usize {
    // SAFETY: the caller vouches for the word.
    relocation.addend.map_or_else(|| unsafe { read(place) }, |addend| addend as usize)
}

/// # Safety
///
/// The word at `place` is readable.
#[inline]
unsafe fn read(place: usize) -> usize {
    // SAFETY: the caller vouches for the word.
    unsafe { ptr::with_exposed_provenance::<usize>(place).read_unaligned() }
}

/// # Safety
///
/// A `T` at `place` is writable, and nothing else is using it.
#[inline]
unsafe fn write<T>(place: usize, value: T) {
    // SAFETY: the caller vouches for the place.
    unsafe { ptr::with_exposed_provenance_mut::<T>(place).write_unaligned(value) }
}

/// What the first pass has left for the second.
pub(crate) struct Unfinished {
    objects: Vec<Shared<Object>>,
    steps: Vec<Step>,
}

struct Step {
    /// A resolver runs after those of its object's dependencies, which it may call, and after the
    /// copies of their variables, which it may read.
    turn: (u64, bool, usize),
    /// The object that `place` is in.
    object: Shared<Object>,
    place: usize,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Call { resolver: usize, addend: usize },
    Copy { from: usize, size: usize },
}

impl Unfinished {
    /// The second pass. Then each object's thread-local variables get their initial values.
    ///
    /// # Safety
    ///
    /// It runs the objects' IFUNC resolvers, which must be sound.
    pub unsafe fn finish(mut self) -> Result<(), Error> {
        crate::sort::by_key(&mut self.steps, |step| step.turn);
        for Step { object, place, action, .. } in self.steps {
            // SAFETY: the first pass checked the place and the source, and that the resolver is
            // code, which the caller trusts. It has returned before any text is made writable.
            let outcome = unsafe {
                match action {
                    Action::Call { resolver, addend } => {
                        let value = arch::call_resolver(resolver, object.loader.embedder)
                            .wrapping_add(addend);
                        object.with_writable_text(|| write(place, value))
                    }
                    Action::Copy { from, size } => object.with_writable_text(|| {
                        ptr::copy::<u8>(
                            ptr::with_exposed_provenance(from),
                            ptr::with_exposed_provenance_mut(place),
                            size,
                        );
                    }),
                }
            };
            outcome.map_err(|cause| object.error(cause))?;
        }
        for object in self.objects {
            object.advance(Stage::Relocated);
            let publish = |module: Option<&underpin_tls::Module>| {
                Ok(module.map_or(Ok(()), |module| module.publish())?)
            };
            object.tls_module().and_then(publish).map_err(|cause| object.error(cause))?;
        }
        Ok(())
    }
}

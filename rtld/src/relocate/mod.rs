//! Applies relocations, in two passes.
//!
//! The first runs no code of the objects being loaded, and checks everything. It puts off IFUNC
//! resolvers and copy relocations to the second, by when every object is known to be sound and is
//! relocated enough for its resolvers to work.

mod finish;
mod rare;

use alloc::vec::Vec;
use core::ops::{ControlFlow, Range};
use core::{ptr, slice};

use underpin_elf::{Relocation, RelocationKind, Relocations, SymbolKind, Vaddr};

pub(crate) use self::finish::Unfinished;
use self::finish::{Action, Step};
use crate::error::{AddressUse, Error, ErrorKind};
use crate::fallible::{OutOfMemory, TryVec, try_filled, try_with_capacity};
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
    let blame = |cause: OutOfMemory| leader.error(cause);
    let mut fresh = try_with_capacity(objects.len()).map_err(blame)?;
    fresh.extend(objects.iter().filter(|object| object.stage() == Stage::Mapped).cloned());
    if fresh.is_empty() {
        return Ok(Unfinished::default());
    }
    let look_ups = fresh.iter().map(|object| symbolic_relocations(object)).sum();
    let scope = snapshot(leader, &fresh, binding.deep_bind).map_err(|cause| leader.error(cause))?;
    let mut order = try_with_capacity(fresh.len()).map_err(blame)?;
    let mut turns = try_filled(Vec::new(), scope.len()).map_err(blame)?;
    let mut searcher =
        Searcher::new(leader.loader, scope, look_ups, binding.resolver).map_err(blame)?;
    for object in &fresh {
        let position = searcher.objects.position(object).unwrap_or_default();
        order.push(position);
        let mut pass = Pass {
            object,
            position,
            writable: 0..0,
            searcher: &mut searcher,
            turns: &mut turns,
            lazy: binding.lazy && !object.flags.bind_now,
            batch: Vec::new(),
            current: 0,
            target: Target::Undefined,
        };
        // SAFETY: the object is only mapped, so none of its code runs and no RELRO is protected.
        let outcome = unsafe { object.with_writable_text(|| pass.run()) };
        outcome.flatten().map_err(|cause| object.error(cause))?;
    }
    for object in &fresh {
        let comes_later = |place| turns.iter().flatten().any(|step| step.place == place);
        let checked =
            object.relro().and_then(|_| object.check_functions(&searcher.objects, comes_later));
        checked.map_err(|cause| object.error(cause))?;
    }
    Ok(Unfinished { scope: searcher.objects, order, turns })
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
    let count = length(dynamic.relocations()).saturating_sub(dynamic.relative_count() as usize)
        + length(dynamic.plt_relocations());
    // Many may name one symbol, which is then looked up once for the data and once for the PLT.
    count.min(2 * (object.symbols.first_searchable() as usize + object.symbols.estimated_count()))
}

/// The first pass over one object.
struct Pass<'a, 'r> {
    object: &'a Object,
    position: usize,
    /// The link-time addresses of the segment that was last written to.
    writable: Range<u64>,
    searcher: &'a mut Searcher<'r>,
    turns: &'a mut [Vec<Step>],
    lazy: bool,
    /// The symbols of the coming relocations, and which of them is the current one's.
    batch: Vec<Reference<'a>>,
    current: usize,
    /// What that is bound to, unless [`bind`](Self::bind) returned its address.
    target: Target,
}

impl Pass<'_, '_> {
    fn run(&mut self) -> Result<(), ErrorKind> {
        let dynamic = &self.object.dynamic;
        for address in dynamic.relative_addresses()? {
            let place = self.place(address, WORD)?;
            // SAFETY: `place` is checked, and nothing else uses the object yet.
            unsafe { write(place, read(place).wrapping_add(self.object.bias)) };
        }
        self.batch.make_room(BATCH)?;
        self.apply_table(dynamic.relocations()?)?;
        self.apply_table(dynamic.plt_relocations()?)
    }

    #[inline(never)]
    fn apply_table(&mut self, table: Relocations<'_>) -> Result<(), ErrorKind> {
        let Some(mut table) = table.if_native() else { return Ok(()) };
        let bias = self.object.bias;
        // Linkers sort relocations by symbol, so the last binding often serves for the next.
        let (mut bound, mut address) = (None, None);
        while let Some(relocation) = table.next() {
            let Relocation { symbol, kind, .. } = relocation;
            if has_symbol(kind) {
                if bound != Some((symbol, kind)) {
                    if !self.advance_to(symbol) {
                        self.read_ahead(symbol, table.clone())?;
                    }
                    (bound, address) = (Some((symbol, kind)), self.bind(kind)?);
                }
                let Some(address) = address else {
                    self.apply_slowly(&{ relocation }, self.target)?;
                    continue;
                };
                let place = self.place(relocation.address, WORD)?;
                // SAFETY: `place` is checked, and nothing else uses the object yet.
                unsafe { write(place, usize::wrapping_add(address, addend(&relocation, place))) };
            } else if kind != RelocationKind::None {
                let place = self.place(relocation.address, WORD)?;
                // SAFETY: `place` is checked.
                let value = bias.wrapping_add(unsafe { addend(&relocation, place) });
                if kind == RelocationKind::IndirectRelative {
                    self.put_off(
                        place,
                        self.position,
                        Action::Call { resolver: value, addend: 0 },
                    )?;
                } else {
                    // SAFETY: `place` is checked, and nothing else uses the object yet.
                    unsafe { write(place, value) };
                    self.apply_relative(&mut table);
                }
            }
        }
        Ok(())
    }

    /// Applies the relative relocations at the front of `table`, while they are in the same segment
    /// as the word that has just been written.
    #[inline(always)]
    fn apply_relative(&self, table: &mut Relocations<'_>) {
        let (bias, first) = (self.object.bias, self.writable.start);
        let room = self.writable.end - first - WORD as u64;
        table.take_relative(|address, addend| {
            let fits = address.0.wrapping_sub(first) <= room;
            if fits {
                // SAFETY: the word is in a writable segment, and nothing else uses the object yet.
                unsafe { write(address.in_memory(bias), bias.wrapping_add(addend as usize)) };
            }
            fits
        });
    }

    /// Makes `symbol` the current one, if it is that already or the next in the batch.
    #[inline(always)]
    fn advance_to(&mut self, symbol: u32) -> bool {
        let is_at =
            |at| self.batch.get(at).is_some_and(|found: &Reference<'_>| found.index == symbol);
        let at = self.current + usize::from(!is_at(self.current));
        let is_there = is_at(at);
        self.current = at;
        is_there
    }

    /// Starts a batch with `symbol` and those that come next in `table`.
    #[inline(never)]
    fn read_ahead(&mut self, symbol: u32, table: Relocations<'_>) -> Result<(), ErrorKind> {
        let (mut symbols, mut count) = ([symbol; BATCH], 1);
        if let Some(table) = table.if_native() {
            for relocation in table {
                if count == BATCH || !has_symbol(relocation.kind) {
                    break;
                }
                symbols[count] = relocation.symbol;
                count += usize::from(relocation.symbol != symbols[count - 1]);
            }
        }
        self.current = 0;
        self.searcher.prepare(self.object, &symbols[..count], &mut self.batch)
    }

    /// Binds the current symbol. Returns its address if storing that is all there is to do, and
    /// otherwise sets `target`.
    #[inline(always)]
    fn bind(&mut self, kind: RelocationKind) -> Result<Option<usize>, ErrorKind> {
        let reference = &self.batch[self.current];
        let target = self.searcher.resolve((self.object, self.position), reference, kind)?;
        if let Target::Symbol(definer, symbol) = target
            && holds_address(kind)
            && reference.index != 0
            && !matches!(symbol.kind(), SymbolKind::Indirect | SymbolKind::Tls)
        {
            return Ok(Some(self.searcher.objects[definer].address_of(&symbol)));
        }
        self.target = target;
        Ok(None)
    }

    /// Leaves `action` to the second pass, for the turn of the object at position `owner`.
    #[inline(never)]
    fn put_off(&mut self, place: usize, owner: usize, action: Action) -> Result<(), ErrorKind> {
        if let Action::Call { resolver, .. } = action {
            self.searcher.objects[owner].check_code(resolver, AddressUse::Resolver)?;
        }
        // A unique symbol can lead outside the scope, where nothing has a turn.
        let steps = self.turns.get_mut(owner).ok_or(ErrorKind::StillLinking)?;
        Ok(steps.try_push(Step { object: self.position, place, action })?)
    }

    /// Checks that `size` bytes at `address` may be written, and returns where they are.
    #[inline(always)]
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

/// Whether the relocation is a word that holds its symbol's address.
#[inline(always)]
fn holds_address(kind: RelocationKind) -> bool {
    matches!(kind, RelocationKind::Absolute | RelocationKind::GlobalData | RelocationKind::JumpSlot)
}

#[inline(always)]
fn has_symbol(kind: RelocationKind) -> bool {
    !matches!(
        kind,
        RelocationKind::None | RelocationKind::Relative | RelocationKind::IndirectRelative
    )
}

/// The entries of the GOT have none, whatever the file says.
///
/// # Safety
///
/// The word at `place` is readable.
#[inline(always)]
unsafe fn addend(relocation: &Relocation, place: usize) -> usize {
    if matches!(relocation.kind, RelocationKind::GlobalData | RelocationKind::JumpSlot) {
        return 0;
    }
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

//! Applies relocations, in two passes.
//!
//! The first runs no code of the objects being loaded, and checks everything. It puts off IFUNC
//! resolvers and copy relocations to the second, by when every object is known to be sound and is
//! relocated enough for its resolvers to work.

mod finish;
mod rare;

use alloc::vec::Vec;
use core::ops::{ControlFlow, Range};
use core::{mem, ptr, slice};

use underpin_elf::{Relocation, RelocationKind, Relocations, SymbolKind, Vaddr};

pub(crate) use self::finish::Unfinished;
use self::finish::{Action, Step};
use crate::error::{AddressUse, Error, ErrorKind};
use crate::link::bind::{Reference, Resolver, Searcher, Target};
use crate::link::needs::Needs;
use crate::state::{Object, ObjectSet, Scope, Stage};
use crate::support::{OutOfMemory, Shared, TryVec, try_filled, try_with_capacity};

const WORD: usize = size_of::<usize>();
/// How many relocations have their symbols looked up together.
const BATCH: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Binding<'a> {
    pub lazy: bool,
    pub deep_bind: bool,
    pub resolver: Option<&'a Resolver<'a>>,
    /// See [`Host::later_globals`](crate::state::Host::later_globals).
    pub known_local: usize,
}

/// The first pass, over those of `objects` that are only mapped, in the scope of `leader`'s group.
/// Dependencies come first in `objects`.
#[inline(never)]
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
    let scope = snapshot(leader, &fresh, look_ups, binding).map_err(|cause| leader.error(cause))?;
    let order = try_with_capacity(fresh.len()).map_err(blame)?;
    let turns = try_filled(Vec::new(), scope.len()).map_err(blame)?;
    let searcher =
        Searcher::new(leader.loader, scope, look_ups, binding.resolver).map_err(blame)?;
    let waiting = try_with_capacity(BATCH).map_err(blame)?;
    // The caller's resolver may throw.
    let state = (fresh, order, turns, searcher, waiting);
    leader.loader.owning(state, |(fresh, order, turns, searcher, waiting)| {
        for object in &*fresh {
            let position = searcher.objects.position(object).unwrap_or_default();
            order.push(position);
            let (lazy, writable) = (binding.lazy && !object.flags.bind_now, 0..0);
            let mut pass = Pass {
                object,
                position,
                writable,
                searcher,
                turns,
                lazy,
                waiting,
                last_bound: None,
            };
            // SAFETY: the object is only mapped, so none of its code runs and no RELRO is protected.
            let outcome = unsafe { object.with_writable_text(|| pass.run()) };
            outcome.flatten().map_err(|cause| object.error(cause))?;
        }
        for object in &*fresh {
            let comes_later = |place| turns.iter().flatten().any(|step| step.place == place);
            let checked =
                object.relro().and_then(|_| object.check_functions(&searcher.objects, comes_later));
            checked.map_err(|cause| object.error(cause))?;
        }
        let scope = mem::take(&mut searcher.objects);
        Ok(Unfinished { scope, order: mem::take(order), turns: mem::take(turns) })
    })
}

/// Copies a scope out of the tables. It has each of `required`, whose relocations it is for.
fn snapshot(
    leader: &Shared<Object>,
    required: &[Shared<Object>],
    look_ups: usize,
    Binding { deep_bind, known_local, .. }: Binding<'_>,
) -> Result<ObjectSet, ErrorKind> {
    let (loader, mut later_globals) = (leader.loader, Vec::new());
    if let Some(host) = loader.host() {
        let mut needs = Needs::of(required, look_ups);
        host.later_globals(known_local, &mut |it| needs.may_be_met_by(it), &mut |library| {
            Ok(later_globals.try_push(loader.adopt(library)?)?)
        })?;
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
    /// Relocations whose symbols have yet to be searched for. It has room for a batch.
    waiting: &'a mut Vec<Relocation>,
    /// Linkers sort relocations by symbol, so the last binding often serves for the next.
    last_bound: Option<((u32, RelocationKind), usize)>,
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
        for table in [dynamic.relocations()?, dynamic.plt_relocations()?] {
            self.apply_table(table, &mut batch)?;
        }
        self.apply_waiting(&mut batch)
    }

    #[inline(never)]
    fn apply_table(
        &mut self,
        table: Relocations<'_>,
        batch: &mut Vec<Reference<'a>>,
    ) -> Result<(), ErrorKind> {
        let Some(mut table) = table.if_native() else { return Ok(()) };
        let (object, bias) = (self.object, self.object.bias);
        let has_short_cut = self.searcher.has_short_cut_for(object);
        while let Some(relocation) = table.next() {
            let Relocation { symbol, kind, .. } = relocation;
            if has_symbol(kind) {
                let address = match self.last_bound {
                    Some((last, address)) if last == (symbol, kind) => Some(address),
                    _ if has_short_cut && holds_address(kind) => {
                        self.searcher.own_address((object, self.position), symbol)
                    }
                    _ => None,
                };
                if let Some(address) = address {
                    self.bind(&relocation, address)?;
                    continue;
                }
                self.waiting.push(relocation);
                if self.waiting.len() == BATCH {
                    self.apply_waiting(batch)?;
                }
            } else if kind != RelocationKind::None {
                let place = self.place(relocation.address, WORD)?;
                // SAFETY: `place` is checked.
                let value = bias.wrapping_add(unsafe { addend(&relocation, place) });
                if kind == RelocationKind::IndirectRelative {
                    // Resolvers run in the table's order, since one may call an earlier one's function.
                    self.apply_waiting(batch)?;
                    object.check_code(value, AddressUse::Resolver)?;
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

    /// Searches for the symbols of the relocations that wait, and applies those.
    #[inline(never)]
    fn apply_waiting(&mut self, batch: &mut Vec<Reference<'a>>) -> Result<(), ErrorKind> {
        let mut waiting = mem::take(self.waiting);
        let runs = waiting.chunk_by(|one, next| (one.symbol, one.kind) == (next.symbol, next.kind));
        batch.clear();
        for run in runs.clone() {
            batch.push(Reference::new(self.object, run[0].symbol)?);
        }
        self.searcher.prepare(self.object, batch)?;
        for (run, reference) in runs.zip(&*batch) {
            let kind = run[0].kind;
            let target = self.searcher.resolve((self.object, self.position), reference, kind)?;
            match target {
                Target::Symbol(definer, symbol)
                    if holds_address(kind)
                        && reference.index != 0
                        && !matches!(symbol.kind(), SymbolKind::Indirect | SymbolKind::Tls) =>
                {
                    let address = self.searcher.objects[definer].address_of(&symbol);
                    run.iter().try_for_each(|relocation| self.bind(relocation, address))?;
                }
                _ => run.iter().try_for_each(|relocation| self.apply_slowly(relocation, target))?,
            }
        }
        waiting.clear();
        *self.waiting = waiting;
        Ok(())
    }

    /// Applies a relocation that holds its symbol's `address`.
    #[cfg_attr(feature = "fast-lookup", inline(always))]
    fn bind(&mut self, relocation: &Relocation, address: usize) -> Result<(), ErrorKind> {
        self.last_bound = Some(((relocation.symbol, relocation.kind), address));
        let place = self.place(relocation.address, WORD)?;
        // SAFETY: `place` is checked, and nothing else uses the object yet.
        unsafe { write(place, address.wrapping_add(addend(relocation, place))) };
        Ok(())
    }

    /// Leaves `action` to the second pass, for the turn of the object at position `owner`.
    #[inline(never)]
    fn put_off(&mut self, place: usize, owner: usize, action: Action) -> Result<(), ErrorKind> {
        // A unique symbol can be bound outside the scope, to an object that this load does not finish.
        let steps = self.turns.get_mut(owner).ok_or(ErrorKind::StillLinking)?;
        Ok(steps.try_push(Step { object: self.position, place, action })?)
    }

    /// Checks that `size` bytes at `address` may be written, and returns where they are.
    #[cfg_attr(feature = "fast-lookup", inline(always))]
    fn place(&mut self, address: Vaddr, size: usize) -> Result<usize, ErrorKind> {
        if !(self.writable.contains(&address.0) && size as u64 <= self.writable.end - address.0) {
            self.writable = self.object.writable_segment(address, size)?;
        }
        Ok(address.in_memory(self.object.bias))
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

/// On x86-64 the entries of the GOT have none, whatever the file says. On aarch64 they have the
/// relocation's, but never take it from the place.
///
/// # Safety
///
/// The word at `place` is readable.
#[inline(always)]
unsafe fn addend(relocation: &Relocation, place: usize) -> usize {
    if matches!(relocation.kind, RelocationKind::GlobalData | RelocationKind::JumpSlot) {
        return relocation.addend.filter(|_| cfg!(target_arch = "aarch64")).unwrap_or(0) as usize;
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

//! The relocations that are more than a word with a known address in it: those for indirect and
//! undefined functions, thread-local variables and copies.

use underpin_elf::{Binding, Machine, Relocation, RelocationKind, Symbol, SymbolKind, Vaddr};
use underpin_tls::{Descriptor, TlsIndex};

use super::finish::Action;
use super::{Pass, WORD, addend, holds_address, read, write};
use crate::arch;
use crate::error::{AddressUse, ErrorKind};
use crate::link::bind::Target;
use crate::state::{Object, Stage};

impl Pass<'_, '_> {
    /// Applies any relocation whose symbol is bound to `target`.
    #[inline(never)]
    pub(super) fn apply_slowly(
        &mut self,
        relocation: &Relocation,
        mut target: Target,
    ) -> Result<(), ErrorKind> {
        let symbol = self.object.symbols.get(relocation.symbol)?;
        // The trampoline that binds at a first call saves only the registers of the usual convention.
        let can_wait = relocation.kind == RelocationKind::JumpSlot
            && self.lazy
            && !symbol.has_variant_convention(Machine::NATIVE);
        if let Target::Undefined = target {
            if can_wait && self.leave_for_first_call(relocation.address)? {
                return Ok(());
            }
            if symbol.binding() != Binding::Weak {
                return Err(self.object.undefined(relocation.symbol));
            }
            target = Target::Null;
        }
        // A distance that is a whole word may wrap round. On i386, code that is not
        // position-independent has one for each call.
        let whole =
            if WORD == 4 { RelocationKind::PcRelative32 } else { RelocationKind::PcRelative64 };
        let is_distance = relocation.kind == whole;
        if !holds_address(relocation.kind) && !is_distance {
            return self.apply_rare(relocation, &symbol, target);
        }
        let place = self.place(relocation.address, WORD)?;
        // SAFETY: `place` is checked.
        let addend =
            unsafe { addend(relocation, place) }.wrapping_sub(if is_distance { place } else { 0 });
        if let Target::Symbol(position, symbol) = target
            && symbol.kind() == SymbolKind::Indirect
        {
            let definer = &self.searcher.objects[position];
            let (resolver, stage) = (definer.address_of(&symbol), definer.stage());
            definer.check_code(resolver, AddressUse::Resolver)?;
            if can_wait
                && resolves_late(definer)
                && self.leave_for_first_call(relocation.address)?
            {
                return Ok(());
            }
            if stage == Stage::Mapped {
                return self.put_off(place, position, Action::Call { resolver, addend });
            }
        }
        let address = self.address_of(relocation, target)?;
        // SAFETY: `place` is checked, and nothing else uses the object yet.
        unsafe { write(place, address.wrapping_add(addend)) };
        Ok(())
    }

    /// The address of a target that is not thread-local, and whose resolver, if any, can run.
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

    fn apply_rare(
        &mut self,
        relocation: &Relocation,
        symbol: &Symbol,
        target: Target,
    ) -> Result<(), ErrorKind> {
        use RelocationKind::{
            Absolute32, Copy, PcRelative32, Size, Size32, TlsDescriptor, TlsModule, TlsOffset,
            TlsStatic, TlsStaticNegated,
        };
        let size = if let Target::Symbol(_, symbol) = target { symbol.size() as usize } else { 0 };
        match (relocation.kind, target) {
            (TlsModule | TlsOffset | TlsStatic | TlsStaticNegated | TlsDescriptor, _) => {
                self.apply_tls(relocation, target)
            }
            (Absolute32 | PcRelative32 | Size32, _) => {
                let place = self.place(relocation.address, 4)?;
                let base = if relocation.kind == Size32 {
                    size
                } else {
                    self.address_of(relocation, target)?
                };
                let value =
                    (base as i64).wrapping_add(relocation.addend.ok_or(unsuitable(relocation))?);
                let value = match relocation.kind {
                    Absolute32 | Size32 => u32::try_from(value),
                    _ => i32::try_from(value.wrapping_sub(place as i64)).map(i32::cast_unsigned),
                };
                // SAFETY: `place` is checked, and nothing else uses the object yet.
                unsafe { write(place, value.map_err(|_| unsuitable(relocation))?) };
                Ok(())
            }
            (Size, _) => {
                let place = self.place(relocation.address, WORD)?;
                // SAFETY: `place` is checked, and nothing else uses the object yet.
                unsafe { write(place, size.wrapping_add(addend(relocation, place))) };
                Ok(())
            }
            (Copy, Target::Null) => Ok(()),
            (Copy, Target::Symbol(definer, original))
                if self.object.is_program && definer != self.position =>
            {
                let (definer, size) =
                    (&self.searcher.objects[definer], original.size().min(symbol.size()));
                definer.elf().bytes(original.address(), size)?;
                let action = Action::Copy {
                    from: original.address().in_memory(definer.bias),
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
        let size = if is_descriptor { 2 * WORD } else { WORD };
        let place = self.place(relocation.address, size)?;
        // SAFETY: `place` is checked. In a REL table, a descriptor has its addend in its second word.
        let mut offset = unsafe { addend(relocation, place + size - WORD) }.cast_signed();
        // Its addend is added after the rest has been negated. Only 32-bit architectures have it.
        let is_negated = WORD == 4 && relocation.kind == RelocationKind::TlsStaticNegated;
        if is_negated {
            offset = offset.wrapping_neg();
        }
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
                (_, Some(module)) if is_negated => write(
                    place,
                    module.thread_pointer_offset()?.wrapping_add(offset).wrapping_neg(),
                ),
                (RelocationKind::TlsOffset, _) => {
                    write(place, offset.wrapping_sub_unsigned(TlsIndex::OFFSET_BIAS))
                }
                _ => write(place, offset),
            }
        }
        Ok(())
    }

    /// Sets a slot up as for lazy binding: it leads back into the PLT, which calls one word of
    /// the GOT with another. False if the object was not linked to allow that.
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
        let first = arch::PLT_WORDS[0].min(arch::PLT_WORDS[1]);
        let header = self.place(got.offset((first * WORD) as u64), 2 * WORD)?;
        let words = [object.address(), arch::lazy_trampoline::<Object> as *const () as usize];
        // SAFETY: both places are checked, and nothing else uses the object yet.
        unsafe {
            write(header, arch::PLT_WORDS.map(|word| words[word - first]));
            write(place, stub);
        }
        Ok(true)
    }
}

/// Whether the resolvers of `definer` wait for a function's first call, as under glibc's lazy binding:
/// they may use libc, or what a constructor has set up. glibc's own need neither, and are many.
fn resolves_late(definer: &Object) -> bool {
    cfg!(feature = "linux")
        && !definer.has_substitutes()
        && ![Some(c"libm.so.6"), Some(c"libmvec.so.1"), Some(c"libatomic.so.1")]
            .contains(&definer.soname())
}

fn unsuitable(relocation: &Relocation) -> ErrorKind {
    ErrorKind::BadRelocation(relocation.kind, relocation.address)
}

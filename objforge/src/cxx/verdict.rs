//! What a library's vtable says about each slot of a declaration.

use super::declaration::Declaration;
use super::entry::Entry;
use super::{Error, symbol};
use crate::rtti::{self, Class, Slot, Table};
use core::fmt;
use underpin_elf::Text;

/// Whether a slot holds the function that is declared for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its symbol has the declared name and builtin parameter types.
    Agrees,
    /// It holds another function, or only one of the trait and the vtable has it.
    Differs,
    /// The library cannot tell.
    Unknown(Doubt),
}

/// Why a library cannot tell whether a slot is as declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doubt {
    /// The function is pure or deleted, or the slot is empty.
    Pure,
    /// The function's symbol was stripped.
    NoSymbol,
    /// The function was merged with another that has the same code, and may have lost its name.
    Merged,
    /// The declaration fits, but another slot holds the same code, so the two could be swapped.
    Interchangeable,
    /// The declaration fits, but fits another overload too.
    Overloaded,
    /// The slot could not be read.
    Unreadable(rtti::Error),
}

/// One slot, as [`Class::check_slots`] finds it. It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotCheck<'a> {
    /// The mangled name of the declared class whose vtable has the slot.
    pub class: &'static str,
    /// Its index in that vtable.
    pub slot: usize,
    /// The function that is declared for it. `None` if the trait ends before it.
    pub declared: Option<&'static str>,
    /// The symbol of what it holds, if there is one.
    pub found: Option<Text<'a>>,
    /// Whether the two are the same function.
    pub verdict: Verdict,
    /// How many slots the trait has, and how many the vtable has.
    counts: (usize, usize),
}

/// A declared class, and the library's table for it.
#[derive(Clone, Copy)]
pub(super) struct Pairing<'l, 'a> {
    pub class: Class<'l, 'a>,
    pub declaration: &'static Declaration,
    pub table: Table<'l, 'a>,
    /// How many of the table's slots are that class's: a class that shares it adds its own.
    pub length: usize,
}

impl<'l, 'a> Pairing<'l, 'a> {
    pub fn slots(self) -> impl Iterator<Item = SlotCheck<'a>> + use<'l, 'a> {
        let mut actual = self.table.slots().take(self.length);
        (0..self.length.max(self.declaration.slots)).map(move |at| self.check(at, actual.next()))
    }

    fn check(
        &self,
        slot: usize,
        actual: Option<Result<Slot<'l, 'a>, rtti::Error>>,
    ) -> SlotCheck<'a> {
        let declaration = self.declaration;
        let entry = (slot < declaration.slots).then(|| declaration.entry_at(slot));
        let mut found = actual.and_then(|actual| actual.ok()?.symbol());
        let verdict = match (entry, actual) {
            (_, Some(Err(error))) => Verdict::Unknown(Doubt::Unreadable(error)),
            (Some((entry, is_second)), Some(Ok(actual))) => {
                let fits = |name: &&[u8]| symbol::matches(name, entry, is_second);
                found = actual.symbols().find(fits).or(found);
                self.judge(entry, &actual, |slot| slot.symbols().any(|name| fits(&name)))
            }
            (Some(_), None) if self.table.may_go_on_empty_to(slot) => Verdict::Unknown(Doubt::Pure),
            // What follows a vtable that has no symbol may only look like more of it.
            (None, _) if self.class.is_inferred() && found.is_none() => {
                Verdict::Unknown(Doubt::NoSymbol)
            }
            _ => Verdict::Differs,
        };
        let declared = entry.map(|(entry, _)| match entry {
            Entry::Method(method) => method.name,
            _ => "the destructor",
        });
        let counts = (declaration.slots, self.length);
        SlotCheck {
            class: declaration.name,
            slot,
            declared,
            found: found.map(Text),
            verdict,
            counts,
        }
    }

    fn judge(&self, entry: Entry, actual: &Slot, fits: impl Fn(&Slot) -> bool) -> Verdict {
        let is_same =
            |other: &Slot| (other.address(), other.symbol()) == (actual.address(), actual.symbol());
        let all = || self.table.slots().flatten();
        let is_repeated = || !actual.is_bound_by_name() && all().filter(is_same).count() > 1;
        let has_foreign_name =
            || !actual.is_bound_by_name() && !actual.symbols().any(|it| self.class.may_declare(it));
        let is_by_name = matches!(entry, Entry::Method(method)
            if !actual.symbols().any(|name| symbol::is_exactly(name, method)));
        Verdict::Unknown(match fits(actual) {
            true if is_by_name && all().any(|it| !is_same(&it) && fits(&it)) => Doubt::Overloaded,
            true if is_repeated() => Doubt::Interchangeable,
            true => return Verdict::Agrees,
            false if actual.is_pure() => Doubt::Pure,
            false if actual.symbol().is_none() => Doubt::NoSymbol,
            false if is_repeated() || has_foreign_name() => Doubt::Merged,
            false => return Verdict::Differs,
        })
    }
}

impl<'a> SlotCheck<'a> {
    /// Why [`Class::check`] fails on this slot, if it does.
    pub(super) fn error(&self) -> Option<Error<'a>> {
        let Self { class, slot, counts, .. } = *self;
        let declared = self.declared.unwrap_or("nothing");
        Some(match (self.verdict, self.declared.and(self.found)) {
            // For an object of this class, a call through either slot does the same.
            (Verdict::Agrees | Verdict::Unknown(Doubt::Interchangeable), _) => return None,
            (Verdict::Differs, Some(found)) => Error::WrongSlot { class, slot, declared, found },
            (Verdict::Differs, None) => {
                Error::SlotCount { class, declared: counts.0, found: counts.1 }
            }
            (Verdict::Unknown(Doubt::Overloaded), _) => Error::Overloaded { class, slot, declared },
            (Verdict::Unknown(Doubt::Unreadable(error)), _) => Error::Read(error),
            (Verdict::Unknown(_), _) => Error::UnnamedSlot { class, slot, declared },
        })
    }
}

impl fmt::Display for SlotCheck<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let declared = self.declared.unwrap_or("not declared");
        write!(f, "slot {} of {}, {declared}: ", self.slot, self.class)?;
        match (self.verdict, self.found) {
            (Verdict::Agrees, _) => f.write_str("agrees"),
            (Verdict::Differs, Some(found)) => write!(f, "differs: it holds {found}"),
            (Verdict::Differs, None) => write!(f, "differs: the class has {} slots", self.counts.1),
            (Verdict::Unknown(doubt), _) => write!(f, "cannot be told: {doubt}"),
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pure => "it is pure, deleted or empty",
            Self::NoSymbol => "it has no symbol",
            Self::Merged => "it has the same code as another function, and only that is named",
            Self::Interchangeable => "another slot holds the same code",
            Self::Overloaded => "it could be another overload",
            Self::Unreadable(error) => return error.fmt(f),
        })
    }
}

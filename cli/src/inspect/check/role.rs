//! What one module has to do with unwinding. Its dynamic symbols and unwind tables say, so a stripped
//! file gives the same answer.

use underpin_elf::Elf;

use crate::inspect::eh::report::{Action, CallSite};
use crate::inspect::eh::tables::Tables;
use crate::inspect::{Cause, names};

const RAISE: &[u8] = b"_Unwind_RaiseException";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It neither throws nor catches.
    None,
    /// It calls whichever unwinder the process has.
    User,
    /// It offers an unwinder to the process.
    Provider,
    /// It has an unwinder that nothing else can replace.
    Private,
}

impl Role {
    pub fn of(elf: &Elf<'_>) -> Result<Self, Cause> {
        let (mut imports, mut exports_raise) = (Vec::new(), false);
        if let Some(table) = elf.dynamic()?.map(|dynamic| dynamic.all_symbols()).transpose()? {
            for (_, symbol) in table.iter() {
                let name = table.name(&symbol)?.to_bytes();
                match symbol.is_defined() {
                    true => exports_raise |= name == RAISE,
                    false => imports.push(name),
                }
            }
        }
        let is_static = imports.iter().all(|name| name.is_empty());
        let imports = |names: &[&str]| {
            imports
                .iter()
                .any(|import| names.iter().any(|name| import.starts_with(name.as_bytes())))
        };
        // A sanitiser exports the function only to pass the call on.
        if imports(&["_Unwind_"]) {
            return Ok(Self::User);
        }
        if exports_raise {
            return Ok(Self::Provider);
        }
        // An unwinder must ask the loader for tables.
        let is_named = names::symbols_of(elf)?.iter().any(|(name, _)| *name == RAISE);
        let finds_tables = is_static || imports(&["_dl_find_object", "dl_iterate_phdr"]);
        let has_routine = !imports(&["__gxx_personality_"]);
        Ok(if is_named || contains_ours(elf) || finds_tables && calls_unwinder(elf, has_routine) {
            Self::Private
        } else if imports(&["__cxa_throw", "__gxx_personality_"]) {
            Self::User
        } else {
            Self::None
        })
    }
}

/// Every file that holds our unwinder has a note that says so.
pub fn contains_ours(elf: &Elf<'_>) -> bool {
    elf.notes().flatten().any(|note| note.owner == b"Underpin")
}

/// A personality routine calls the unwinder, and so does a landing pad that may pass an exception on.
/// `has_routine` says whether the routines that the tables name are the file's own.
fn calls_unwinder(elf: &Elf<'_>, has_routine: bool) -> bool {
    let Ok(tables) = Tables::new(elf) else { return false };
    let passes_on = |site: &CallSite| {
        site.target.is_some() && !matches!(site.actions.last(), Some(Action::CatchAll))
    };
    let fdes = tables.fdes().unwrap_or_default();
    fdes.iter().filter(|fde| fde.personality().is_some()).any(|fde| {
        has_routine
            || tables.function(fde, false).is_ok_and(|it| it.call_sites.iter().any(passes_on))
    })
}

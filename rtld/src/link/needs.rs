//! Rules out the host's libraries that define nothing which a load refers to. Finding out whether one
//! is global takes several calls of glibc's loader, each of which walks the list of them all.

use alloc::vec::Vec;

use underpin_elf::{DynamicSymbols, Name};

use crate::error::ErrorKind;
use crate::state::Object;
use crate::support::{Shared, TryVec};

/// Asking about one library costs as much as hashing this many names.
const NAMES_FOR_A_LIBRARY: usize = 128;

/// The names that the relocations of some objects refer to.
pub(crate) struct Needs<'a> {
    objects: &'a [Shared<Object>],
    /// How many more libraries are let through before the names are worth reading.
    unchecked: usize,
    names: Option<Result<Vec<Name<'a>>, ErrorKind>>,
}

impl<'a> Needs<'a> {
    pub fn of(objects: &'a [Shared<Object>], look_ups: usize) -> Self {
        Self { objects, unchecked: look_ups / NAMES_FOR_A_LIBRARY, names: None }
    }

    /// False if `symbols` certainly has none of the names.
    pub fn may_be_met_by(&mut self, symbols: &DynamicSymbols<'_>) -> bool {
        if self.unchecked != 0 {
            self.unchecked -= 1;
            return true;
        }
        // If the names cannot be read, relocation will say why.
        let Ok(names) = self.names.get_or_insert_with(|| read(self.objects)) else { return true };
        let filter = symbols.filter();
        names.iter().any(|name| filter.may_have(name) && symbols.first_candidate(name).is_some())
    }
}

fn read(objects: &[Shared<Object>]) -> Result<Vec<Name<'_>>, ErrorKind> {
    let mut names = Vec::new();
    for object in objects {
        let mut last = 0;
        for relocation in object.dynamic.relocations()?.chain(object.dynamic.plt_relocations()?) {
            if ![0, last].contains(&relocation.symbol) {
                last = relocation.symbol;
                names.try_push(object.symbols.hashed_name(&object.symbols.get(last)?)?)?;
            }
        }
    }
    Ok(names)
}

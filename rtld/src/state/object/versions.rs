//! Symbol versions: each object's table of their names, and the check that dependencies have them.

use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::{Dynamic, Version};

use crate::error::ErrorKind;
use crate::state::Object;
use crate::support::{ByteString, Shared, TryVec};

/// The versions that an object defines and needs, by index.
pub(crate) struct VersionNames {
    names: Vec<Option<&'static CStr>>,
    /// Linkers number those that it defines first, and they end here.
    defined: usize,
}

impl VersionNames {
    fn new(dynamic: &Dynamic<'static>) -> Result<Self, ErrorKind> {
        let (versions, mut names) = (dynamic.versions()?, Vec::new());
        let note = |names: &mut Vec<_>, version: Version<'static>| {
            let index = usize::from(version.index);
            if names.len() <= index {
                names.make_room((index + 1).max(versions.count_hint()) - names.len())?;
                names.resize(index + 1, None);
            }
            names[index] = Some(version.name);
            Ok::<_, ErrorKind>(())
        };
        versions.defined().try_for_each(|version| note(&mut names, version?))?;
        let defined = names.len();
        versions.needed().try_for_each(|version| note(&mut names, version?))?;
        Ok(Self { names, defined })
    }

    /// Whether the object can stand in for a library with this version. One with none at all can.
    fn offers(&self, name: &CStr) -> bool {
        self.defined == 0 || self.names[..self.defined].contains(&Some(name))
    }
}

impl Object {
    /// The table, which is made now if there is none.
    pub(crate) fn version_names(&self) -> Result<&VersionNames, ErrorKind> {
        self.loader.once(&self.versions, || VersionNames::new(&self.dynamic))
    }

    #[inline]
    pub(crate) fn version_name(&self, index: u16) -> Option<&CStr> {
        match self.versions.get() {
            Some(table) => *table.names.get(usize::from(index))?,
            None if cfg!(feature = "hosted") => self.version_name_without_table(index),
            None => None,
        }
    }

    #[cold]
    fn version_name_without_table(&self, index: u16) -> Option<&CStr> {
        Some(self.dynamic.versions().ok()?.get(index).ok()?.name)
    }
}

/// Checks that each dependency defines the versions that `object` needs from it.
#[inline(never)]
pub(crate) fn check_versions(object: &Object, needed: &[Shared<Object>]) -> Result<(), ErrorKind> {
    let mut current: Option<(&CStr, Option<&Shared<Object>>)> = None;
    for version in object.dynamic.versions()?.needed() {
        let version = version?;
        let Some(name) = version.library else { continue };
        let library = match current {
            Some((known, library)) if known == name => library,
            _ => object
                .dynamic
                .needed()
                .position(|needed| needed == Ok(name))
                .and_then(|at| needed.get(at)),
        };
        current = Some((name, library));
        if let Some(library) = library
            && !library.version_names()?.offers(version.name)
            && !version.weak
        {
            let (version, library) = (version.name.to_bytes(), library.path_bytes());
            return Err(ErrorKind::MissingVersion {
                version: ByteString::or_empty(version),
                library: ByteString::or_empty(library),
            });
        }
    }
    Ok(())
}

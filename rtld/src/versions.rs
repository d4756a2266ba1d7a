//! Symbol versions: each object's table of their names, and the check that dependencies have them.

use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::{Dynamic, Version};

use crate::byte_string::ByteString;
use crate::error::ErrorKind;
use crate::fallible::TryVec;
use crate::object::Object;
use crate::shared::Shared;

/// The versions that an object defines and needs, by index.
pub(crate) struct VersionNames {
    names: Vec<Option<&'static CStr>>,
    /// Linkers number those that it defines first, and they end here.
    defined: usize,
}

impl VersionNames {
    pub fn new(dynamic: &Dynamic<'static>) -> Result<Self, ErrorKind> {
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

    #[inline]
    pub fn name(&self, index: u16) -> Option<&CStr> {
        *self.names.get(usize::from(index))?
    }

    /// Whether the object can stand in for a library with this version. One with none at all can.
    fn offers(&self, name: &CStr) -> bool {
        self.defined == 0 || self.names[..self.defined].contains(&Some(name))
    }

    #[cfg(feature = "hosted")]
    pub fn needs(&self, name: &CStr) -> bool {
        self.names[self.defined..].contains(&Some(name))
    }
}

/// Checks that each dependency defines the versions that `object` needs from it.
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
        if let Some(library) =
            library.filter(|library| !version.weak && !library.versions.offers(version.name))
        {
            let (version, library) = (version.name.to_bytes(), library.path().to_bytes());
            return Err(ErrorKind::MissingVersion {
                version: ByteString::or_empty(version),
                library: ByteString::or_empty(library),
            });
        }
    }
    Ok(())
}

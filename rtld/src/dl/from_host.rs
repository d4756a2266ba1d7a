//! `RTLD_DEFAULT` and `RTLD_NEXT`, where they reach libraries that the host has opened since start-up.
//! Our tables know nothing of those libraries' scopes.

use underpin_elf::__private::Query;

use crate::error::{About, Error};
use crate::link::dlsym::{Among, undefined};
use crate::map::Load;
use crate::state::{Host, Loader, ObjectSet, Sought};

impl Loader {
    /// [`look_up_from`](Self::look_up_from) beside a `host`.
    #[inline]
    pub(super) fn look_up_beside(
        &'static self,
        host: &dyn Host,
        caller: usize,
        among: Among,
        query: &Query<'_>,
    ) -> Result<usize, Error> {
        let outcome = self.look_up_from(caller, among, query);
        if outcome.is_ok() && among == Among::Scope {
            return outcome;
        }
        let is_startup = self.startup().iter().any(|object| object.range().contains(&caller));
        let later = match is_startup {
            true if outcome.is_err() && among == Among::Next => self.in_later_globals(host, query),
            false if self.locate(caller).is_none() => self.in_group_at(host, caller, among, query),
            _ => return outcome,
        };
        later.transpose().unwrap_or(outcome)
    }

    /// Searches the libraries that the host has made global.
    #[cold]
    fn in_later_globals(
        &'static self,
        host: &dyn Host,
        query: &Query<'_>,
    ) -> Result<Option<usize>, Error> {
        self.operate(|| {
            let (_postponed, mut globals) =
                (self.tables().postpone_unloading(), ObjectSet::default());
            let mut may_have =
                |symbols: &underpin_elf::DynamicSymbols<'_>| symbols.filter().may_have(&query.name);
            host.later_globals(0, &mut may_have, &mut |library| {
                Ok(globals.add(&self.adopt(library)?)?)
            })
            .about(b"")?;
            globals
                .first()
                .and_then(|first| first.look_through(&globals, Among::Group, query))
                .transpose()
        })
    }

    /// Searches the host library at `caller`, if there is one, and its dependencies.
    #[cold]
    fn in_group_at(
        &'static self,
        host: &dyn Host,
        caller: usize,
        among: Among,
        query: &Query<'_>,
    ) -> Result<Option<usize>, Error> {
        let Some(library) = host.find(Sought::Address(caller)).about(b"")? else { return Ok(None) };
        self.operate(|| {
            let space = self.tables().main_space().cloned().about(b"")?;
            let (mut load, mut group) = (Load::new(self, space), ObjectSet::default());
            group.add(&self.adopt(library).about(b"")?).about(b"")?;
            load.dependencies(&mut group)?;
            let searched = &group[usize::from(among == Among::Next)..];
            let answer = group[0].look_through(searched, Among::Group, query);
            answer.unwrap_or_else(|| Err(undefined(group[0].path_bytes(), query))).map(Some)
        })
    }
}

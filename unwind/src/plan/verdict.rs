//! What the C++ personality routine will say about a call site, as far as that can be known
//! without the exception. Only matching a type needs the routine itself.

use crate::error::Result;
use crate::lsda::{Action, Lsda};

/// What a call site does, whatever is thrown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// Zero if there is none.
    pub(crate) landing_pad: u64,
    /// The landing pad must be run even if no handler in the frame matches.
    pub(crate) cleans_up: bool,
    /// The frame stops exceptions of some types.
    pub(crate) catches: bool,
}

impl Verdict {
    /// `None` if the table does not list `pc`, so that the routine will end the program.
    #[inline]
    pub(crate) fn of(lsda: &Lsda<'_>, pc: u64) -> Result<Option<Self>> {
        let Some(site) = lsda.call_site_at(pc)? else { return Ok(None) };
        let mut verdict = Self { landing_pad: site.landing_pad().unwrap_or(0), ..Self::default() };
        for action in lsda.actions(&site) {
            match action? {
                Action::Cleanup => verdict.cleans_up = true,
                Action::Catch(_) | Action::Specification(_) => verdict.catches = true,
            }
        }
        Ok(Some(verdict))
    }
}

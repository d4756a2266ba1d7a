//! The reserve: static TLS that every thread already has, and that is lent to modules which arrive
//! later. Initial-exec code adds a constant to the thread pointer, so it can live nowhere else.

use crate::array::Array;
use crate::layout::Shape;
use crate::{Error, System};

/// How much static TLS to set aside for modules that are only faster there.
pub(crate) const OPTIONAL_BYTES: usize = 512;

/// A stretch of every thread's static TLS that the runtime may lend to modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub(crate) offset: isize,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) need: Need,
}

impl Region {
    /// `size` bytes at `offset` from a thread pointer that is always a multiple of `align`.
    pub const fn new(offset: isize, size: usize, align: usize) -> Self {
        Self { offset, size, align, need: Need::Required }
    }

    /// Opens the region to modules that use TLS descriptors as well. They work anywhere but are
    /// faster in static TLS; in other regions they would crowd out modules that have no choice.
    /// It may be the end of a larger region that is not optional.
    #[must_use]
    pub const fn optional(mut self) -> Self {
        self.need = Need::Optional;
        self
    }
}

/// How badly a module wants static TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    Optional,
}

#[derive(Clone, Copy)]
struct Span {
    start: isize,
    end: isize,
}

pub(crate) struct Reserve {
    regions: Array<Region>,
    /// What is lent, in order. Keeping this, not what is free, means giving back never allocates.
    claims: Array<Span>,
}

impl Reserve {
    pub const fn new() -> Self {
        Self { regions: Array::new(), claims: Array::new() }
    }

    pub fn add(&mut self, system: &dyn System, region: Region) -> Result<(), Error> {
        // Optional regions stay last, where a module with no choice looks last.
        let index = self.regions.partition_point(|r| r.need == Need::Required);
        self.regions.insert(system, index, region)
    }

    /// Forgets the regions of a set-up that failed.
    pub fn clear(&mut self) {
        while let Some(last) = self.regions.len().checked_sub(1) {
            self.regions.remove(last);
        }
    }

    /// Takes the first place that fits `shape`. If there is none, the error carries `advice`.
    pub fn claim(
        &mut self,
        system: &dyn System,
        shape: Shape,
        need: Need,
        advice: &'static str,
    ) -> Result<isize, Error> {
        let span = self.find(shape, need, advice)?;
        let index = self.claims.partition_point(|c| c.start < span.start);
        self.claims.insert(system, index, span)?;
        Ok(span.start)
    }

    /// Gives back the claim at `offset`. A start-up module has an offset but no claim.
    pub fn release(&mut self, offset: isize) {
        if let Ok(index) = self.claims.binary_search_by_key(&offset, |c| c.start) {
            self.claims.remove(index);
        }
    }

    fn find(&self, shape: Shape, need: Need, advice: &'static str) -> Result<Span, Error> {
        let Shape { size, align, .. } = shape;
        let open = |region: &&Region| need == Need::Required || region.need == need;
        let mut largest_free = 0;
        for region in self.regions.iter().filter(open) {
            for gap in self.gaps(region).filter(|_| region.align >= align) {
                let start = shape.at_or_above(gap.start as i64) as isize;
                let end = start + size.max(1) as isize;
                if end <= gap.end {
                    return Ok(Span { start, end });
                }
                largest_free = largest_free.max(gap.end.abs_diff(gap.start));
            }
        }
        Err(match self.regions.iter().map(|r| r.align).max() {
            Some(available) if available < align => {
                Error::ReserveUnderaligned { align, available, advice }
            }
            _ => Error::ReserveFull { size, align, largest_free, advice },
        })
    }

    /// The free stretches of `region`: before each claim in it, and after the last.
    fn gaps(&self, region: &Region) -> impl Iterator<Item = Span> {
        let (mut start, end) = (region.offset, region.offset + region.size as isize);
        // An optional region may lie inside another, so a claim can reach across its ends.
        let first = self.claims.partition_point(|c| c.end <= start);
        let claims = self.claims[first..].iter().copied().take_while(move |c| c.start < end);
        claims.chain([Span { start: end, end }]).map(move |claim| Span {
            start: core::mem::replace(&mut start, claim.end).min(claim.start),
            end: claim.start,
        })
    }
}

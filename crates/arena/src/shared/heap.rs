//! The free parts of the heap, in order of address.
//!
//! A block goes in the first that fits. That keeps to the pages that every process has mapped
//! already, and a page fault costs more than copying the page. Small blocks have a zone of their
//! own, since one that is kept would split a stretch that large ones could use.

use std::ops::Range;

use super::ledger::{Ledger, Span, footprint};
use super::mapping::Mapping;
use crate::Result;

const SMALL: usize = 32 << 10;

impl Mapping {
    pub(crate) fn last_segment(&self) -> usize {
        self.header().last_segment.get().min(self.plan.segments)
    }

    /// For an arena that has no block.
    pub(crate) fn free_everything(&self) -> Result<()> {
        self.forget_gaps();
        (0..=self.last_segment()).try_for_each(|number| self.give_back(self.plan.segment(number)))
    }

    pub(crate) fn give_back(&self, mut range: Range<usize>) -> Result<()> {
        let [before, after] = self.gaps_around(range.start)?;
        let before = before.filter(|gap| gap.end == range.start);
        match (before, after.filter(|gap| gap.start == range.end)) {
            (Some(before), after) => {
                if let Some(after) = after {
                    range.end = after.end;
                    self.set_gap(after.start, 0..0)?;
                }
                self.set_gap(before.start, before.start..range.end)
            }
            (None, Some(after)) => self.set_gap(after.start, range.start..after.end),
            (None, None) => self.set_gap(range.start, range),
        }
    }
}

impl Ledger<'_> {
    pub(crate) fn carve(&self, nbytes: usize, side: usize) -> Result<Option<Span>> {
        let (needed, small) = (footprint(nbytes), self.plan.small);
        let among_small = if needed <= SMALL { self.first_gap(0, needed)? } else { None };
        let Some(gap) =
            among_small.map_or_else(|| self.first_gap(small, needed), |it| Ok(Some(it)))?
        else {
            return if self.open_a_segment()? { self.carve(nbytes, side) } else { Ok(None) };
        };
        let span = self.checked(gap.start, nbytes, side)?;
        self.set_gap(gap.start, span.extent().end..gap.end)?;
        let zone = usize::from(span.start >= small);
        let (reach, end) = (&self.header().reach[zone], span.extent().end - zone * small);
        if reach.get() < end {
            reach.set(end);
        }
        Ok(Some(span))
    }

    #[cold]
    fn open_a_segment(&self) -> Result<bool> {
        let next = self.last_segment() + 1;
        if next <= self.plan.segments {
            self.header().last_segment.set(next);
            self.give_back(self.plan.segment(next))?;
        }
        Ok(next <= self.plan.segments)
    }
}

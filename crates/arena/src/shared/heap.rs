//! The free parts of the heap, in order of address.
//!
//! A block goes in the first that fits. That keeps to the pages that every process has mapped
//! already, and a page fault costs more than copying the page. Small blocks have a zone of their
//! own, since one that is kept would split a stretch that large ones could use.

use std::ops::Range;

use super::layout::Gap;
use super::ledger::{Ledger, Span, footprint};
use crate::Result;
use crate::error::damaged;

const SMALL: usize = 32 << 10;

impl Gap {
    pub(crate) fn get(&self) -> Range<usize> {
        self.start.get()..self.end.get()
    }

    pub(crate) fn set(&self, range: Range<usize>) {
        self.start.set(range.start);
        self.end.set(range.end);
    }
}

impl Ledger<'_> {
    pub(crate) fn free(&self) -> Result<&[Gap]> {
        self.first_gaps(self.header().gaps.get())
    }

    fn first_gaps(&self, count: usize) -> Result<&[Gap]> {
        self.gaps().get(..count).ok_or_else(|| damaged("it has more gaps than their table"))
    }

    pub(crate) fn carve(&self, nbytes: usize, side: usize) -> Result<Option<Span>> {
        let (mut gaps, needed, small) = (self.free()?, footprint(nbytes), self.plan.small);
        if needed > SMALL {
            gaps = &gaps[gaps.partition_point(|gap| gap.start.get() < small)..];
        }
        let Some(at) = gaps.iter().position(|gap| gap.get().len() >= needed) else {
            return if self.open_a_segment()? { self.carve(nbytes, side) } else { Ok(None) };
        };
        let span = self.checked(gaps[at].start.get(), nbytes, side)?;
        gaps[at].start.set(span.extent().end);
        if gaps[at].get().is_empty() {
            self.remove(&gaps[at..]);
        }
        let zone = usize::from(span.start >= small);
        let (reach, end) = (&self.header().reach[zone], span.extent().end - zone * small);
        if reach.get() < end {
            reach.set(end);
        }
        Ok(Some(span))
    }

    pub(crate) fn last_segment(&self) -> usize {
        self.header().last_segment.get().min(self.plan.segments)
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

    pub(crate) fn give_back(&self, range: Range<usize>) -> Result<()> {
        let gaps = self.free()?;
        let at = gaps.partition_point(|gap| gap.start.get() < range.start);
        let before = gaps[..at].last().filter(|gap| gap.end.get() == range.start);
        let after = gaps.get(at).filter(|gap| gap.start.get() == range.end);
        match (before, after) {
            (Some(before), Some(after)) => {
                before.end.set(after.end.get());
                self.remove(&gaps[at..]);
            }
            (Some(before), None) => before.end.set(range.end),
            (None, Some(after)) => after.start.set(range.start),
            (None, None) => {
                let rest = &self.first_gaps(gaps.len() + 1)?[at..];
                rest.windows(2).rev().for_each(|pair| pair[1].set(pair[0].get()));
                rest[0].set(range);
                self.header().gaps.add(1);
            }
        }
        Ok(())
    }

    /// Removes the first of `rest`, which runs to the last gap.
    fn remove(&self, rest: &[Gap]) {
        rest.windows(2).for_each(|pair| pair[0].set(pair[1].get()));
        self.header().gaps.add(-1);
    }
}

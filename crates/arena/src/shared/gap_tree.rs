//! The gaps of each zone, as a treap: a search tree by address that is balanced by a hash of each index.
//!
//! Each node knows the longest gap below it, so finding the first that fits takes one descent. Entry 0 of
//! the table is no gap: its children are the two zones' roots, and its `start` is the first spare entry.
//! A peer may have written anything there, so every descent is bounded.

use std::cmp::Ordering;
use std::ops::Range;

use super::layout::{Gap, Half};
use super::mapping::Mapping;
use crate::Result;
use crate::error::damaged;

/// Two billion gaps would be under 100 deep.
const MAX_DEPTH: usize = 200;

impl Gap {
    fn get(&self) -> Range<usize> {
        self.start.get()..self.end.get()
    }

    fn set(&self, range: Range<usize>) {
        self.start.set(range.start);
        self.end.set(range.end);
    }
}

fn priority(index: usize) -> u64 {
    let mixed = (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

/// The caller has the arena's lock, or has just made the arena.
impl Mapping {
    fn root(&self, offset: usize) -> &Half {
        &self.gaps()[0].children[usize::from(offset >= self.plan.small)]
    }

    /// `None` for index 0.
    #[inline]
    fn node(&self, index: usize, depth: usize) -> Result<Option<&Gap>> {
        let gap = self.gaps().get(index).filter(|_| depth < MAX_DEPTH);
        gap.map(|gap| (index != 0).then_some(gap)).ok_or_else(|| damaged("its gaps are not a tree"))
    }

    #[inline]
    fn longest(&self, link: &Half) -> Result<usize> {
        Ok(self.node(link.get(), 0)?.map_or(0, |gap| gap.longest.get()))
    }

    fn refresh(&self, gap: &Gap) -> Result<()> {
        let below = self.longest(&gap.children[0])?.max(self.longest(&gap.children[1])?);
        gap.longest.set(below.max(gap.get().len()));
        Ok(())
    }

    pub(crate) fn forget_gaps(&self) {
        let head = &self.gaps()[0];
        head.children.iter().for_each(|root| root.set(0));
        head.start.set(0);
        self.header().gaps.set(0);
    }

    /// The first gap of at least `len` in the zone that has `offset`.
    #[inline]
    pub(crate) fn first_gap(&self, offset: usize, len: usize) -> Result<Option<Range<usize>>> {
        let (mut link, mut depth) = (self.root(offset), 0);
        while let Some(gap) = self.node(link.get(), depth)?.filter(|gap| gap.longest.get() >= len) {
            let (range, is_earlier) = (gap.get(), self.longest(&gap.children[0])? >= len);
            if !is_earlier && range.len() >= len {
                return Ok(Some(range));
            }
            (link, depth) = (&gap.children[usize::from(!is_earlier)], depth + 1);
        }
        Ok(None)
    }

    /// In the zone that has `offset`: the last gap that starts before that, and the next.
    #[inline]
    pub(crate) fn gaps_around(&self, offset: usize) -> Result<[Option<Range<usize>>; 2]> {
        let (mut link, mut depth, mut found) = (self.root(offset), 0, [None, None]);
        while let Some(gap) = self.node(link.get(), depth)? {
            let range = gap.get();
            let is_before = range.start < offset;
            found[usize::from(!is_before)] = Some(range);
            (link, depth) = (&gap.children[usize::from(is_before)], depth + 1);
        }
        Ok(found)
    }

    /// Puts `new` in the place of the gap at `start`. It is added if there is none, and removed if it is empty.
    pub(crate) fn set_gap(&self, start: usize, new: Range<usize>) -> Result<()> {
        self.set_below(self.root(start), start, new, 0)
    }

    fn set_below(&self, link: &Half, start: usize, new: Range<usize>, depth: usize) -> Result<()> {
        let index = link.get();
        let Some(gap) = self.node(index, depth)? else { return self.add_leaf(link, new) };
        match start.cmp(&gap.start.get()) {
            Ordering::Equal if new.is_empty() => {
                link.set(self.merge(gap.children.each_ref().map(Half::get), depth)?);
                gap.start.set(self.gaps()[0].start.get());
                self.gaps()[0].start.set(index);
                return Ok(());
            }
            Ordering::Equal => gap.set(new),
            order => {
                let side = usize::from(order == Ordering::Greater);
                self.set_below(&gap.children[side], start, new, depth + 1)?;
                let below = gap.children[side].get();
                if let Some(child) =
                    self.node(below, 0)?.filter(|_| priority(below) > priority(index))
                {
                    gap.children[side].set(child.children[1 - side].get());
                    child.children[1 - side].set(index);
                    link.set(below);
                    return self.refresh(gap).and_then(|()| self.refresh(child));
                }
            }
        }
        self.refresh(gap)
    }

    fn add_leaf(&self, link: &Half, range: Range<usize>) -> Result<()> {
        let spare = &self.gaps()[0].start;
        let reused = spare.get();
        let index = if reused == 0 { self.header().gaps.add(1) } else { reused };
        let gap =
            self.node(index, 0)?.ok_or_else(|| damaged("it has more gaps than their table"))?;
        if reused != 0 {
            spare.set(gap.start.get());
        }
        gap.children.iter().for_each(|child| child.set(0));
        gap.longest.set(range.len());
        gap.set(range);
        link.set(index);
        Ok(())
    }

    /// The root of one tree with the gaps of both. All of the first's come before the second's.
    fn merge(&self, mut pair: [usize; 2], depth: usize) -> Result<usize> {
        let upper = usize::from(priority(pair[1]) > priority(pair[0]));
        let (index, other) = (pair[upper], pair[1 - upper]);
        // Only index 0 has the lowest priority.
        let Some(gap) = self.node(index, depth)?.filter(|_| other != 0) else { return Ok(index) };
        pair[upper] = gap.children[1 - upper].get();
        gap.children[1 - upper].set(self.merge(pair, depth + 1)?);
        self.refresh(gap).map(|()| index)
    }
}

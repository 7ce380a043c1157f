//! Laying out the views of one storage in a block, with only the bytes that they use.

use std::ops::Range;

use rtorchptr_types::{Dims, Geometry};
use smallvec::SmallVec;

use crate::layout::ALIGN;
use crate::squeeze::{overlapping_sets, squeeze};

/// A span this short is copied whole, and its views keep their distances.
const SHORT: usize = 4096;
/// Views that use less than this part of their span are copied element by element.
const SPARSE: usize = 4;

/// Where a view lies in the block.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    /// In elements.
    pub(crate) offset: usize,
    /// `None` for those that it had.
    pub(crate) strides: Option<Dims>,
}

pub(crate) enum Move {
    /// Some bytes of the storage, to an offset of the block.
    Run(Range<usize>, usize),
    /// The elements of a view, to its placement.
    View(usize),
}

#[derive(Default)]
pub(crate) struct Packing {
    pub(crate) nbytes: usize,
    pub(crate) moves: SmallVec<[Move; 1]>,
    /// One for each view.
    pub(crate) placements: SmallVec<[Placement; 1]>,
    /// Whether other strides might take less.
    pub(crate) has_gaps: bool,
}

impl Packing {
    /// Views that share an element still do. They keep their strides unless `is_tight`. One of
    /// them at least has elements.
    pub(crate) fn arrange(&mut self, views: &[&Geometry], is_tight: bool) {
        (self.nbytes, self.has_gaps) = (0, false);
        self.moves.clear();
        self.placements.clear();
        views.iter().for_each(|_| self.placements.push(Placement::default()));
        if let ([only], false) = (views, is_tight) {
            return self.add(views, &[0], only.byte_range().len() <= SHORT);
        }
        let mut order: SmallVec<[_; 4]> =
            (0..views.len()).filter(|&view| views[view].numel() > 0).collect();
        order.sort_unstable_by_key(|&view| views[view].byte_range().start);

        let is_short = !is_tight && span(views, &order).len() <= SHORT;
        let mut rest = &order[..];
        while let [first, others @ ..] = rest {
            let mut end = views[*first].byte_range().end;
            let continues = |&&view: &&usize| {
                let range = views[view].byte_range();
                (is_short || range.start / ALIGN * ALIGN <= end) && {
                    end = end.max(range.end);
                    true
                }
            };
            let (group, later) = rest.split_at(1 + others.iter().take_while(continues).count());
            if is_tight && used(views, group) < span(views, group).len() {
                overlapping_sets(views, group).iter().for_each(|set| self.add_tightly(views, set));
            } else {
                self.add(views, group, is_short);
            }
            rest = later;
        }
        self.has_gaps &= !is_tight;
    }

    /// Takes `nbytes` more, and gives their offset.
    fn extend(&mut self, nbytes: usize) -> usize {
        let start = self.nbytes.next_multiple_of(ALIGN);
        self.nbytes = (start + nbytes).min(isize::MAX as usize);
        start
    }

    fn add(&mut self, views: &[&Geometry], group: &[usize], is_short: bool) {
        let (span, used) = (span(views, group), used(views, group));
        let start = self.extend(span.len());
        for &view in group {
            let offset = start + views[view].byte_range().start - span.start;
            self.placements[view].offset = offset >> views[view].dtype().size().trailing_zeros();
        }
        self.has_gaps |= used + ALIGN < span.len();
        match is_short || used >= span.len() / SPARSE {
            true => self.moves.push(Move::Run(span, start)),
            false => self.moves.extend(group.iter().copied().map(Move::View)),
        }
    }

    fn add_tightly(&mut self, views: &[&Geometry], set: &[usize]) {
        let squeezed = squeeze(set.iter().map(|&view| views[view]));
        let nbytes = squeezed.iter().map(|view| view.byte_range().end).max().unwrap_or(0);
        if nbytes + ALIGN >= span(views, set).len() {
            return self.add(views, set, false);
        }
        let start = self.extend(nbytes);
        for (&view, new) in set.iter().zip(squeezed) {
            let offset = start / new.dtype().size() + new.offset();
            self.placements[view] = Placement { offset, strides: Some(new.strides().into()) };
            self.moves.push(Move::View(view));
        }
    }
}

/// From a multiple of [`ALIGN`], so that the copies are aligned as the views were. `group` is in order.
fn span(views: &[&Geometry], group: &[usize]) -> Range<usize> {
    let start = group.first().map_or(0, |&view| views[view].byte_range().start);
    start / ALIGN * ALIGN
        ..group.iter().map(|&view| views[view].byte_range().end).fold(0, usize::max)
}

/// At least the bytes that they touch.
fn used(views: &[&Geometry], group: &[usize]) -> usize {
    let touched = |view: &Geometry| {
        let dims = view.shape().iter().zip(view.strides());
        let distinct: usize =
            dims.filter(|(_, stride)| **stride > 0).map(|(size, _)| size).product();
        (distinct * view.dtype().size()).min(view.byte_range().len())
    };
    group.iter().fold(0, |sum: usize, &view| (sum + touched(views[view])).min(isize::MAX as usize))
}

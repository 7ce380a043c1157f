//! Laying out the views of one storage in a block, with only the bytes that they use.

use std::ops::Range;

use rtorchptr_types::{DType, Dims, Geometry};
use smallvec::SmallVec;

use super::compact_strides::{compact_strides, overlapping_sets};
use super::tensor::Target;
use crate::shared::layout::ALIGN;
use crate::{Result, Storage, Transfer};

/// A span this short is copied whole, and its views keep their distances.
const SHORT: usize = 4096;
/// Views that use less than this part of their span are copied element by element.
const SPARSE: usize = 4;
/// A span is wasteful if it is over this long, and its views use less than this part of it.
const WASTEFUL: (usize, usize) = (1 << 20, 16);

/// Where a view lies in the block.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    /// In elements.
    pub(crate) offset: usize,
    /// `None` for those that it had.
    strides: Option<Dims>,
}

impl Placement {
    pub(crate) fn strides<'a>(&'a self, view: &'a Geometry) -> &'a [usize] {
        self.strides.as_deref().unwrap_or(view.strides())
    }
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
    /// Whether they would take far less, as for a column of a large table.
    pub(crate) is_wasteful: bool,
}

impl Packing {
    /// Views that share an element still do. They keep their strides unless `is_tight`.
    pub(crate) fn arrange(&mut self, views: &[&Geometry], is_tight: bool) {
        (self.nbytes, self.has_gaps, self.is_wasteful) = (0, false, false);
        self.moves.clear();
        self.placements.clear();
        views.iter().for_each(|_| self.placements.push(Placement::default()));
        if let ([only], false) = (views, is_tight)
            && only.numel() > 0
        {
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
            if is_tight && has_gaps(views, group) {
                overlapping_sets(views, group).iter().for_each(|set| self.add_tightly(views, set));
            } else {
                self.add(views, group, is_short);
            }
            rest = later;
        }
        self.has_gaps &= !is_tight;
    }

    /// Makes the moves. `view` gives each of those that were arranged. A file takes only runs.
    #[inline]
    pub(crate) fn fill<'a>(
        &self,
        storage: &impl Storage,
        view: impl Fn(usize) -> &'a Geometry,
        target: Target<'_>,
    ) -> Result<()> {
        self.moves.iter().try_for_each(|step| match *step {
            Move::Run(ref range, offset) => {
                let run =
                    Geometry::strided(DType::U8, &[range.len()], &[1])?.with_offset(range.start)?;
                let target = target.part(offset..offset + range.len());
                storage.copy(Transfer { source: &run, target, strides: &[1] })
            }
            Move::View(rank) => {
                let (source, placement) = (view(rank), &self.placements[rank]);
                let (from, strides) = (source.strides(), placement.strides(source));
                let shape = without_windows(source.shape(), [from, strides]);
                let source = &Geometry::strided(source.dtype(), &shape, from)?
                    .with_offset(source.offset())?;
                let placed = Geometry::strided(source.dtype(), &shape, strides)?;
                let target = target.part(placed.with_offset(placement.offset)?.byte_range());
                storage.copy(Transfer { source, target, strides })
            }
        })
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
        self.has_gaps |= has_gaps(views, group);
        self.is_wasteful |= span.len() > WASTEFUL.0 && used < span.len() / WASTEFUL.1;
        match is_short || used >= span.len() / SPARSE {
            true => self.moves.push(Move::Run(span, start)),
            false => self.moves.extend(group.iter().copied().map(Move::View)),
        }
    }

    fn add_tightly(&mut self, views: &[&Geometry], set: &[usize]) {
        let compacted = compact_strides(set.iter().map(|&view| views[view]));
        let nbytes = compacted.iter().map(|view| view.byte_range().end).max().unwrap_or(0);
        if nbytes + ALIGN >= span(views, set).len() {
            return self.add(views, set, false);
        }
        let start = self.extend(nbytes);
        for (&view, new) in set.iter().zip(compacted) {
            let offset = start / new.dtype().size() + new.offset();
            self.placements[view] = Placement { offset, strides: Some(new.strides().into()) };
            self.moves.push(Move::View(view));
        }
    }
}

/// A shape that reaches the same elements, by both sets of strides, but each of overlapping windows' only once.
fn without_windows(shape: &[usize], strides: [&[usize]; 2]) -> Dims {
    let mut shape = Dims::from(shape);
    for inner in 0..shape.len() {
        for outer in (0..shape.len()).filter(|&outer| outer != inner) {
            let step = strides[0][outer].checked_div(strides[0][inner]).unwrap_or(0);
            let is_multiple =
                strides.iter().all(|it| it[inner].checked_mul(step) == Some(it[outer]));
            if is_multiple && (1..shape[inner]).contains(&step) {
                shape[inner] += (shape[outer] - 1) * step;
                shape[outer] = 1;
            }
        }
    }
    shape
}

/// From a multiple of [`ALIGN`], so that the copies are aligned as the views were. `group` is in order.
fn span(views: &[&Geometry], group: &[usize]) -> Range<usize> {
    let start = group.first().map_or(0, |&view| views[view].byte_range().start);
    start / ALIGN * ALIGN
        ..group.iter().map(|&view| views[view].byte_range().end).fold(0, usize::max)
}

/// At least the bytes that it touches.
fn touched(view: &Geometry) -> usize {
    let dims = view.shape().iter().zip(view.strides());
    let distinct: usize = dims.filter(|(_, stride)| **stride > 0).map(|(size, _)| size).product();
    distinct * view.dtype().size()
}

/// At least the bytes that they touch.
fn used(views: &[&Geometry], group: &[usize]) -> usize {
    group.iter().map(|&view| touched(views[view])).fold(0, usize::saturating_add)
}

/// One that touches more than it spans overlaps itself, and may skip some bytes all the same.
fn has_gaps(views: &[&Geometry], group: &[usize]) -> bool {
    group.iter().any(|&view| touched(views[view]) != views[view].byte_range().len())
}

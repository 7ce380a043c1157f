//! Other strides for views that would not fit with their own.

use std::cmp::Reverse;

use rtorchptr_runtime::borrows::overlap;
use rtorchptr_types::{Dims, Geometry};

/// Each view is compared with every other, so more than this count as one set.
const MAX_COMPARED: usize = 4096;
/// More than this are first tried as one set, as the columns of a table can be.
const FEW: usize = 32;

/// Divides `group` into sets that have no element in common. Each keeps the group's order.
pub(crate) fn overlapping_sets(views: &[&Geometry], group: &[usize]) -> Vec<Vec<usize>> {
    let is_compact_as_one = || {
        let together = compact_strides(group.iter().map(|&view| views[view]));
        let elements = together.iter().map(|view| view.numel().saturating_mul(view.dtype().size()));
        let end = together.iter().map(|view| view.byte_range().end).max();
        end <= Some(elements.fold(0, usize::saturating_add))
    };
    if group.len() > MAX_COMPARED || group.len() > FEW && is_compact_as_one() {
        return vec![group.to_vec()];
    }
    let mut sets = Vec::<Vec<usize>>::new();
    for &view in group {
        let meets = |set: &mut Vec<usize>| set.iter().any(|&it| overlap(views[it], views[view]));
        let mut joined: Vec<_> = sets.extract_if(.., meets).flatten().chain([view]).collect();
        joined.sort_unstable_by_key(|&view| views[view].byte_range().start);
        sets.push(joined);
    }
    sets
}

/// The same views over fewer bytes, if that can be done. Elements that coincided still do.
pub(crate) fn compact_strides<'a>(set: impl Iterator<Item = &'a Geometry>) -> Vec<Geometry> {
    let mut views = Vec::from_iter(set.cloned());
    if views.iter().all(|view| *view == views[0])
        && let Some(dense) = dense(&views[0])
    {
        return vec![dense; views.len()];
    }
    let end = |views: &[Geometry]| views.iter().map(|view| view.byte_range().end).max();
    loop {
        let mut pitches = Vec::from_iter(views.iter().flat_map(steps).map(|(_, stride)| stride));
        pitches.sort_unstable_by_key(|&pitch| Reverse(pitch));
        pitches.dedup();
        let narrowed = pitches.into_iter().filter_map(|pitch| narrow(&views, pitch));
        match narrowed.into_iter().find(|narrowed| end(narrowed) < end(&views)) {
            Some(narrowed) => views = narrowed,
            None => return views,
        }
    }
}

/// The size and the stride, in bytes, of each dimension that moves.
fn steps(view: &Geometry) -> impl Iterator<Item = (usize, usize)> {
    let steps = view.by_ref().steps().filter(|&(_, stride)| stride > 0);
    steps.map(|(size, stride)| (size, stride * view.dtype().size()))
}

/// With no gaps and its dimensions in the same order, unless its own elements overlap.
fn dense(view: &Geometry) -> Option<Geometry> {
    let (shape, mut strides) = (view.shape(), Dims::from(view.strides()));
    let mut moving = Vec::from_iter((0..shape.len()).filter(|&dim| strides[dim] > 0));
    moving.sort_by_key(|&dim| strides[dim]);
    let (mut spanned, mut count) = (0, 1);
    for dim in moving {
        (shape[dim] == 1 || strides[dim] > spanned).then_some(())?;
        spanned += (shape[dim] - 1) * strides[dim];
        strides[dim] = count;
        count *= shape[dim];
    }
    Geometry::strided(view.dtype(), shape, &strides).ok()
}

/// Sees the storage as rows of `pitch` bytes, and keeps only the rows and columns that lie between
/// the views' first and last. `None` if a view runs from one row into the next.
fn narrow(views: &[Geometry], pitch: usize) -> Option<Vec<Geometry>> {
    let widest = views.iter().map(|view| view.dtype().size()).max()?;
    let (mut top, mut left, mut right) = (usize::MAX, usize::MAX, 0);
    for view in views {
        let start = view.byte_range().start;
        let across = steps(view).map(|(size, stride)| (size - 1) * (stride % pitch));
        (top, left) = (top.min(start / pitch), left.min(start % pitch / widest * widest));
        right = right.max(start % pitch + across.sum::<usize>() + view.dtype().size());
    }
    (right <= pitch && pitch.is_multiple_of(widest)).then_some(())?;
    let width = (right - left).next_multiple_of(widest);
    let narrowed = |view: &Geometry| {
        let size = view.dtype().size();
        let scale = |bytes: usize| bytes / pitch * width + bytes % pitch;
        let strides = view.strides().iter().map(|stride| scale(stride * size) / size).collect();
        let offset = (scale(view.byte_range().start - top * pitch) - left) / size;
        Geometry::new(view.dtype(), view.shape().into(), strides).ok()?.with_offset(offset).ok()
    };
    views.iter().map(narrowed).collect()
}

//! Strides that count bytes and may be negative, as the protocols have them.

use std::ops::Range;

use smallvec::SmallVec;

pub(super) type Strides = SmallVec<[isize; 5]>;

/// From the lowest item to the end of the highest.
pub(super) fn addresses(
    first: usize,
    dims: impl Iterator<Item = (usize, isize)>,
    itemsize: usize,
) -> Range<usize> {
    let mut range = first..first.saturating_add(itemsize);
    for (size, stride) in dims {
        let Some(steps) = size.checked_sub(1) else { return first..first };
        let reach = steps.saturating_mul(stride.unsigned_abs());
        match stride {
            ..0 => range.start = range.start.saturating_sub(reach),
            0.. => range.end = range.end.saturating_add(reach),
        }
    }
    range
}

pub(super) fn row_major(shape: &[usize], itemsize: usize) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    strides.iter_mut().zip(shape).rev().fold(itemsize as isize, |inner, (stride, &size)| {
        *stride = inner;
        inner.saturating_mul(size.max(1) as isize)
    });
    strides
}

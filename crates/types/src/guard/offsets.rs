//! Where the `n`th element of a strided tensor is, counting in row-major order.

use std::iter::zip;

/// It remembers the last *run* that it was asked about: a stretch of elements one `step` apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offsets<'a> {
    /// The number of elements in a run.
    len: usize,
    step: usize,
    /// The dimensions that count the runs.
    shape: &'a [usize],
    strides: &'a [usize],
    /// The index of the remembered run's first element, and its offset.
    run: (usize, usize),
    /// The index past the runs that follow it, `hop` apart.
    plane_end: usize,
    hop: usize,
}

impl<'a> Offsets<'a> {
    #[inline(always)]
    pub(super) fn new(shape: &'a [usize], strides: &'a [usize]) -> Self {
        let (len, step, outer) = innermost_run(shape, strides);
        let (shape, strides) = (&shape[..outer], &strides[..outer]);
        let (runs, hop) = zip(shape, strides).next_back().map_or((1, 0), |(&a, &b)| (a, b));
        Self { len, step, shape, strides, run: (0, 0), plane_end: len * runs, hop }
    }

    /// The offset of the element at `index`, which is less than their number.
    #[inline(always)]
    pub(super) fn at(&mut self, index: usize) -> usize {
        let along = index.wrapping_sub(self.run.0);
        if along < self.len {
            return self.run.1 + along * self.step;
        }
        if along == self.len && index < self.plane_end {
            self.run = (index, self.run.1 + self.hop);
            return self.run.1;
        }
        let [start, offset, plane_end] = locate(index, self.len, self.shape, self.strides);
        (self.run, self.plane_end) = ((start, offset), plane_end);
        offset + (index - start) * self.step
    }
}

/// The length and the step of the run that the last dimensions form, and how many dimensions are left.
#[inline(never)]
pub(super) fn innermost_run(shape: &[usize], strides: &[usize]) -> (usize, usize, usize) {
    let (mut len, mut step) = (1, 1);
    for (dim, (&size, &stride)) in zip(shape, strides).enumerate().rev() {
        if len == 1 {
            step = stride;
        } else if size != 1 && stride != step.wrapping_mul(len) {
            return (len, step, dim + 1);
        }
        len *= size;
    }
    (len, step, 0)
}

/// The first index and the offset of the run that has `index`, and the end of its plane.
#[cold]
#[inline(never)]
fn locate(index: usize, len: usize, shape: &[usize], strides: &[usize]) -> [usize; 3] {
    let run = index / len;
    let runs = shape.last().copied().unwrap_or(1);
    [run * len, offset_of(run, shape, strides), (run / runs + 1) * runs * len]
}

/// As [`Offsets::at`], with nothing remembered.
#[inline(never)]
pub(super) fn offset_of(mut index: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut dims = zip(shape, strides);
    let Some((_, outermost)) = dims.next() else { return 0 };
    let mut offset = 0;
    for (size, stride) in dims.rev() {
        offset += index % size * stride;
        index /= size;
    }
    offset + index * outermost
}

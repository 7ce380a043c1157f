//! A guard's elements as an ndarray view.

#![expect(unsafe_code)]

use ndarray::{ArrayView, ArrayViewMut, Dimension, ShapeBuilder, StrideShape};

use super::{ANY_RANK, Guard, Loan, Mode, Writes};
use crate::{ElementOrBool, GeometryRef};

/// The rank of a guard, as a type.
#[derive(Debug)]
pub struct Rank<const N: usize>;

/// A rank that ndarray has a type for: up to 6, or any.
pub trait ArrayRank {
    /// That type.
    type Dim: Dimension;
}

macro_rules! ranks {
    ($($rank:expr => $dim:ident),*) => {$(
        impl ArrayRank for Rank<{ $rank }> {
            type Dim = ndarray::$dim;
        }
    )*};
}

ranks!(0 => Ix0, 1 => Ix1, 2 => Ix2, 3 => Ix3, 4 => Ix4, 5 => Ix5, 6 => Ix6, ANY_RANK => IxDyn);

/// `geometry` as ndarray takes it, which wants even an empty view's strides to stay in bounds.
///
/// # Panics
/// If `D` has another number of dimensions.
pub fn array_shape<D: Dimension>(geometry: &GeometryRef<'_>) -> StrideShape<D> {
    let dim = |values: &[usize]| {
        let mut dim = D::zeros(values.len());
        dim.slice_mut().copy_from_slice(values);
        dim
    };
    match geometry.numel() {
        0 => dim(geometry.shape()).into(),
        _ => dim(geometry.shape()).strides(dim(geometry.strides())),
    }
}

impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// The elements with their shape, whatever the strides. The view has the guard's rank.
    pub fn as_array(&self) -> ArrayView<'_, T, <Rank<N> as ArrayRank>::Dim>
    where
        Rank<N>: ArrayRank,
    {
        let (shape, first) = (array_shape(self.loan.geometry()), self.loan.first());
        // SAFETY: the shape is that of the loan's elements (fact 5), which are `T` (7). They stay in
        // place (4), are initialised (9), and nobody writes to them while the guard is borrowed (6).
        unsafe { ArrayView::from_shape_ptr(shape, first.cast::<T>()) }
    }
}

impl<L: Loan, M: Writes, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// As [`as_array`](Self::as_array), for writing.
    pub fn as_array_mut(&mut self) -> ArrayViewMut<'_, T, <Rank<N> as ArrayRank>::Dim>
    where
        Rank<N>: ArrayRank,
    {
        let (shape, first) = (array_shape(self.loan.geometry()), self.loan.first());
        // SAFETY: as in `as_array`. They were lent for writing and none overlaps another (fact 7), so
        // nobody else reads them (6), and the guard is borrowed exclusively.
        unsafe { ArrayViewMut::from_shape_ptr(shape, first.cast::<T>()) }
    }
}

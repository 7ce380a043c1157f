//! One of a guard's elements, as in `matrix[[row, column]]`.

#![expect(unsafe_code)]

use std::array;
use std::ops::{Index, IndexMut};

use super::loan::{NEAR, Near};
use super::{Guard, Loan, Mode, Writes};
use crate::ElementOrBool;

impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    #[inline(always)]
    #[track_caller]
    fn at<const RANK: usize>(&self, index: [usize; RANK]) -> *mut T {
        let Near { first, rank, shape, strides } = &self.near;
        let (shape, strides) =
            if RANK <= NEAR { (&shape[..], &strides[..]) } else { (self.shape(), self.strides()) };
        let mut offset = 0;
        if *rank != RANK {
            out_of_bounds(array::from_fn::<_, RANK, _>(|dim| index[dim]), self.shape());
        }
        for dim in 0..RANK {
            if index[dim] >= shape[dim] {
                out_of_bounds(array::from_fn::<_, RANK, _>(|dim| index[dim]), self.shape());
            }
            offset += index[dim] * strides[dim];
        }
        first.get().cast::<T>().wrapping_add(offset)
    }
}

#[cold]
#[inline(never)]
#[track_caller]
fn out_of_bounds<const RANK: usize>(index: [usize; RANK], shape: &[usize]) -> ! {
    panic!("index {index:?} is not within shape {shape:?}")
}

/// One element, as in `matrix[[row, column]]`. It panics if that is out of bounds.
impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize, const RANK: usize> Index<[usize; RANK]>
    for Guard<L, M, T, N>
{
    type Output = T;

    #[inline(always)]
    fn index(&self, index: [usize; RANK]) -> &T {
        // SAFETY: as in `as_slice`, and `at` gives only one of the loan's elements (fact 5).
        unsafe { &*self.at(index) }
    }
}

impl<L: Loan, M: Writes, T: ElementOrBool, const N: usize, const RANK: usize>
    IndexMut<[usize; RANK]> for Guard<L, M, T, N>
{
    #[inline(always)]
    fn index_mut(&mut self, index: [usize; RANK]) -> &mut T {
        // SAFETY: as in `as_mut_slice`, and `at` gives only one of the loan's elements (fact 5).
        unsafe { &mut *self.at(index) }
    }
}

/// As `vector[[index]]`.
impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize> Index<usize> for Guard<L, M, T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self[[index]]
    }
}

impl<L: Loan, M: Writes, T: ElementOrBool, const N: usize> IndexMut<usize> for Guard<L, M, T, N> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self[[index]]
    }
}

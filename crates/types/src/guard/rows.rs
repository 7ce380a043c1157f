//! A guard's rows: the runs of elements along its last dimension.

#![expect(unsafe_code)]

use std::ptr;

#[cfg(feature = "rayon")]
use rayon::prelude::*;

use super::loan::Address;
use super::offsets::{innermost_run, offset_of};
use super::{Guard, Item, Loan, Mode, Writes};
use crate::{ElementOrBool, Error, Result};

/// Where the rows of a loan are, as slices of `U`. A scalar has one, of one element.
#[derive(Clone, Copy)]
struct Rows<'a, U> {
    first: Address<U>,
    count: usize,
    len: usize,
    /// How many `U` an element takes, or 0 if there are no elements and the strides may be anything.
    scale: usize,
    shape: &'a [usize],
    strides: &'a [usize],
}

impl<'a, U: Copy> Rows<'a, U> {
    /// Fails unless each row is one slice.
    #[inline(always)]
    fn of(loan: &'a impl Loan) -> Result<Self> {
        let geometry = loan.geometry();
        let (&len, shape) = geometry.shape().split_last().unwrap_or((&1, &[]));
        let (&step, strides) = geometry.strides().split_last().unwrap_or((&1, &[]));
        let count = shape.iter().product();
        if step != 1 && len > 1 && count > 0 {
            return Err(geometry.not_contiguous());
        }
        let scale = if len == 0 { 0 } else { geometry.width() / size_of::<U>() };
        let first = Address(loan.first().cast());
        Ok(Self { first, count, len: len * scale, scale, shape, strides })
    }

    #[inline(always)]
    fn starting_at(&self, offset: usize) -> *mut [U] {
        let start = self.first.get().wrapping_add(offset.wrapping_mul(self.scale));
        ptr::slice_from_raw_parts_mut(start, self.len)
    }

    /// `row` is less than their number.
    #[inline]
    fn nth(&self, row: usize) -> *mut [U] {
        self.starting_at(match self.strides {
            [stride] => row.wrapping_mul(*stride),
            _ => offset_of(row, self.shape, self.strides),
        })
    }

    #[inline]
    fn get(&self, row: usize) -> Result<*mut [U]> {
        if row < self.count {
            Ok(self.nth(row))
        } else {
            Err(Error::NoRow { row, rows: self.count })
        }
    }

    #[inline(always)]
    fn iter(self) -> impl ExactSizeIterator<Item = *mut [U]> + DoubleEndedIterator + Clone + Send {
        let (_, step, uneven_dims) = innermost_run(self.shape, self.strides);
        let step = step.wrapping_mul(self.scale);
        (0..self.count).map(
            #[inline(always)]
            move |row| match uneven_dims {
                0 => ptr::slice_from_raw_parts_mut(
                    self.first.get().wrapping_add(row * step),
                    self.len,
                ),
                _ => self.nth(row),
            },
        )
    }
}

impl<L: Loan, M: Mode, T: Item, const N: usize> Guard<L, M, T, N> {
    /// The bytes of each run of elements along the last dimension, in row-major order.
    ///
    /// # Errors
    /// Unless the last stride is 1. The others may be anything.
    #[inline(always)]
    pub fn byte_rows(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator, L::Error> {
        // SAFETY: a row is some of the loan's elements (fact 5). They stay in place (4), are
        // initialised (9), and nobody writes to them while the guard is borrowed (6).
        Ok(Rows::of(&self.loan)?.iter().map(|row| unsafe { &*row }))
    }
}

impl<L: Loan, M: Writes, T: Item, const N: usize> Guard<L, M, T, N> {
    /// As [`byte_rows`](Self::byte_rows), for writing.
    #[inline(always)]
    pub fn byte_rows_mut(
        &mut self,
    ) -> Result<impl ExactSizeIterator<Item = &mut [u8]> + DoubleEndedIterator, L::Error> {
        const { Self::assert_takes_any_bytes() };
        // SAFETY: as in `byte_rows`. The loan was made for writing, so no two rows overlap (fact 7) and
        // nobody else reads them (6). Each comes once, and the guard is borrowed exclusively.
        Ok(Rows::of(&self.loan)?.iter().map(|row| unsafe { &mut *row }))
    }
}

impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// Each run of elements along the last dimension, in row-major order.
    ///
    /// # Errors
    /// Unless the last stride is 1. The others may be anything.
    #[inline(always)]
    pub fn rows(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = &[T]> + DoubleEndedIterator, L::Error> {
        // SAFETY: as in `byte_rows`, and the elements are `T` (fact 7).
        Ok(Rows::of(&self.loan)?.iter().map(|row| unsafe { &*row }))
    }

    /// One of the [`rows`](Self::rows), counted in their order.
    ///
    /// # Errors
    /// As for those, and if there is no such row.
    #[inline]
    pub fn row(&self, index: usize) -> Result<&[T], L::Error> {
        // SAFETY: as in `rows`.
        Ok(unsafe { &*Rows::of(&self.loan)?.get(index)? })
    }

    /// As [`rows`](Self::rows), as a parallel iterator.
    #[cfg(feature = "rayon")]
    pub fn par_rows(&self) -> Result<impl IndexedParallelIterator<Item = &[T]>, L::Error> {
        let rows = Rows::of(&self.loan)?;
        // SAFETY: as in `rows`.
        Ok((0..rows.count).into_par_iter().map(move |row| unsafe { &*rows.nth(row) }))
    }
}

impl<L: Loan, M: Writes, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// As [`rows`](Self::rows), for writing.
    #[inline(always)]
    pub fn rows_mut(
        &mut self,
    ) -> Result<impl ExactSizeIterator<Item = &mut [T]> + DoubleEndedIterator, L::Error> {
        // SAFETY: as in `byte_rows_mut`, and the elements are `T` (fact 7).
        Ok(Rows::of(&self.loan)?.iter().map(|row| unsafe { &mut *row }))
    }

    /// As [`row`](Self::row), for writing.
    #[inline]
    pub fn row_mut(&mut self, index: usize) -> Result<&mut [T], L::Error> {
        // SAFETY: as in `rows_mut`.
        Ok(unsafe { &mut *Rows::of(&self.loan)?.get(index)? })
    }

    /// As [`rows_mut`](Self::rows_mut), as a parallel iterator.
    #[cfg(feature = "rayon")]
    pub fn par_rows_mut(
        &mut self,
    ) -> Result<impl IndexedParallelIterator<Item = &mut [T]>, L::Error> {
        let rows = Rows::of(&self.loan)?;
        // SAFETY: as in `rows_mut`.
        Ok((0..rows.count).into_par_iter().map(move |row| unsafe { &mut *rows.nth(row) }))
    }
}

//! A guard's rows: the runs of elements along its last dimension.

#![expect(unsafe_code)]

use std::ptr;

#[cfg(feature = "rayon")]
use rayon::prelude::*;

use super::{Guard, Item, Loan, Mode, Write};
use crate::{Element, Result};

/// A pointer into a loan, which any thread may have.
#[derive(Clone, Copy)]
pub(super) struct Place<T>(*mut T);

// SAFETY: it is only an address. Whoever follows it answers for that.
unsafe impl<T> Send for Place<T> {}

impl<T> Place<T> {
    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.0
    }
}

/// Where the rows of a loan are. A scalar has one, of one element.
pub(super) struct Rows<'a, L> {
    loan: &'a L,
    count: usize,
    len: usize,
    step: usize,
}

impl<L> Clone for Rows<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Rows<'_, L> {}

impl<'a, L: Loan> Rows<'a, L> {
    pub(super) fn of(loan: &'a L) -> Self {
        let geometry = loan.geometry();
        let (&len, outer) = geometry.shape().split_last().unwrap_or((&1, &[]));
        let step = geometry.strides().last().copied().unwrap_or(1);
        Self { loan, count: outer.iter().product(), len, step }
    }

    /// As [`of`](Self::of), if each row is one slice.
    fn dense(loan: &'a L) -> Result<Self> {
        let (rows, geometry) = (Self::of(loan), loan.geometry());
        if rows.step == 1 || rows.len <= 1 || rows.count == 0 {
            return Ok(rows);
        }
        Err(geometry.not_contiguous())
    }

    #[inline]
    fn start(&self, mut row: usize) -> *mut u8 {
        let (first, geometry) = (self.loan.first(), self.loan.geometry());
        let (shape, strides) = (geometry.shape(), geometry.strides());
        if self.len == 0 || shape.len() < 2 {
            return first;
        }
        let mut offset = 0;
        for dim in (1..shape.len() - 1).rev() {
            offset += row % shape[dim] * strides[dim];
            row /= shape[dim];
        }
        first.wrapping_add((offset + row * strides[0]) * geometry.width())
    }

    /// A dense row, as however many `U` it takes.
    #[inline]
    fn slice<U>(&self, row: usize) -> *mut [U] {
        let len = self.len * self.loan.geometry().width() / size_of::<U>();
        ptr::slice_from_raw_parts_mut(self.start(row).cast(), len)
    }

    pub(super) fn elements<T: Copy>(
        self,
    ) -> impl DoubleEndedIterator<Item = Place<T>> + Clone + Send {
        let count = if self.len == 0 { 0 } else { self.count };
        (0..count).flat_map(move |row| {
            let start = Place(self.start(row).cast::<T>());
            (0..self.len).map(move |at| Place(start.get().wrapping_add(at * self.step)))
        })
    }
}

impl<L: Loan, M: Mode, T: Item, const N: usize> Guard<L, M, T, N> {
    /// The bytes of each run of elements along the last dimension, in row-major order.
    ///
    /// # Errors
    /// Unless the last stride is 1. The others may be anything.
    pub fn byte_rows(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator, L::Error> {
        let rows = Rows::dense(&self.loan)?;
        // SAFETY: a dense row is some of the loan's elements (fact 5). They stay in place (4), are
        // initialised (9), and nobody writes to them while the guard is borrowed (6).
        Ok((0..rows.count).map(move |row| unsafe { &*rows.slice(row) }))
    }
}

impl<L: Loan, T: Item, const N: usize> Guard<L, Write, T, N> {
    /// As [`byte_rows`](Self::byte_rows), for writing.
    pub fn byte_rows_mut(
        &mut self,
    ) -> Result<impl ExactSizeIterator<Item = &mut [u8]> + DoubleEndedIterator, L::Error> {
        let rows = Rows::dense(&self.loan)?;
        // SAFETY: as in `byte_rows`. The loan was made for writing, so no two rows overlap (fact 7) and
        // nobody else reads them (6). Each comes once, and the guard is borrowed exclusively.
        Ok((0..rows.count).map(move |row| unsafe { &mut *rows.slice(row) }))
    }
}

impl<L: Loan, M: Mode, T: Element, const N: usize> Guard<L, M, T, N> {
    /// Each run of elements along the last dimension, in row-major order.
    ///
    /// # Errors
    /// Unless the last stride is 1. The others may be anything.
    pub fn rows(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = &[T]> + DoubleEndedIterator, L::Error> {
        Ok(self.byte_rows()?.map(bytemuck::cast_slice))
    }

    /// As [`rows`](Self::rows), on rayon's threads.
    #[cfg(feature = "rayon")]
    pub fn par_rows(&self) -> Result<impl IndexedParallelIterator<Item = &[T]>, L::Error> {
        let rows = Rows::dense(&self.loan)?;
        // SAFETY: as in `byte_rows`, and the elements are `T` (fact 7).
        Ok((0..rows.count).into_par_iter().map(move |row| unsafe { &*rows.slice(row) }))
    }
}

impl<L: Loan, T: Element, const N: usize> Guard<L, Write, T, N> {
    /// As [`rows`](Self::rows), for writing.
    pub fn rows_mut(
        &mut self,
    ) -> Result<impl ExactSizeIterator<Item = &mut [T]> + DoubleEndedIterator, L::Error> {
        Ok(self.byte_rows_mut()?.map(bytemuck::cast_slice_mut))
    }

    /// As [`rows_mut`](Self::rows_mut), on rayon's threads.
    #[cfg(feature = "rayon")]
    pub fn par_rows_mut(
        &mut self,
    ) -> Result<impl IndexedParallelIterator<Item = &mut [T]>, L::Error> {
        let rows = Rows::dense(&self.loan)?;
        // SAFETY: as in `byte_rows_mut`, and the elements are `T` (fact 7).
        Ok((0..rows.count).into_par_iter().map(move |row| unsafe { &mut *rows.slice(row) }))
    }
}

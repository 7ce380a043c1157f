//! A tensor's elements as one slice, whatever its strides.

#![expect(unsafe_code)]

use std::ops::Deref;
use std::{fmt, slice};

#[cfg(feature = "rayon")]
use rayon::prelude::*;

use super::loan::Address;
use super::{Guard, Item, Loan, Read};
use crate::{AlignedBytes, DType, ElementOrBool, Error, strided};

/// Each crate's `Contiguous` is this, and has an example.
///
/// # Invariants
/// `first` leads to the guard's `len` elements in row-major order: its own, or those in `copy`.
pub struct Contiguous<L, T, const N: usize> {
    guard: Guard<L, Read, T, N>,
    copy: Option<AlignedBytes>,
    first: Address<u8>,
    len: usize,
}

impl<L: Loan, T: Item, const N: usize> Guard<L, Read, T, N> {
    /// The elements as one slice. They are copied unless they are contiguous.
    ///
    /// # Errors
    /// If the copy cannot be allocated.
    #[inline]
    pub fn contiguous(self) -> Result<Contiguous<L, T, N>, L::Error> {
        let copy = (!self.is_contiguous()).then(|| gathered(&self.loan)).transpose()?;
        let first = copy.as_ref().map_or(self.loan.first(), |copy| copy.as_ptr().cast_mut());
        Ok(Contiguous { len: self.numel(), guard: self, copy, first: Address(first) })
    }
}

#[inline(never)]
fn gathered(loan: &impl Loan) -> Result<AlignedBytes, Error> {
    let geometry = loan.geometry();
    // SAFETY: the loan's elements may be read (facts 4 to 6), and the copy writes as many.
    unsafe {
        AlignedBytes::written(geometry.numel() * geometry.width(), |flat| {
            strided::gather(geometry, loan.first(), flat);
        })
    }
}

impl<L: Loan, T: Item, const N: usize> Contiguous<L, T, N> {
    /// The tensor's dtype.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.guard.dtype()
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.guard.shape()
    }

    /// As [`shape`](Self::shape), with the rank in the type.
    #[inline]
    pub fn dims(&self) -> [usize; N] {
        self.guard.dims()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.len
    }

    /// The elements in row-major order.
    #[inline]
    pub fn iter(&self) -> slice::Iter<'_, T>
    where
        T: ElementOrBool,
    {
        (**self).iter()
    }

    /// The same elements, as `U`.
    ///
    /// # Errors
    /// If the tensor has another dtype.
    #[inline]
    pub fn typed<U: ElementOrBool>(self) -> Result<Contiguous<L, U, N>, L::Error> {
        let Self { guard, copy, first, len } = self;
        Ok(Contiguous { guard: guard.typed()?, copy, first, len })
    }
}

impl<L: Loan, T: ElementOrBool, const N: usize> Contiguous<L, T, N> {
    /// Each run of elements along the last dimension.
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[T]> + DoubleEndedIterator + Clone {
        let (count, len) = self.row_shape();
        (0..count).map(move |row| &self[row * len..][..len])
    }

    /// One of the [`rows`](Self::rows).
    ///
    /// # Errors
    /// If there is no such row.
    #[inline]
    pub fn row(&self, row: usize) -> Result<&[T], L::Error> {
        let (rows, len) = self.row_shape();
        if row < rows {
            Ok(&self[row * len..][..len])
        } else {
            Err(Error::NoRow { row, rows }.into())
        }
    }

    /// As [`rows`](Self::rows), as a parallel iterator.
    #[cfg(feature = "rayon")]
    pub fn par_rows(&self) -> impl IndexedParallelIterator<Item = &[T]> {
        let ((count, len), all) = (self.row_shape(), &**self);
        (0..count).into_par_iter().map(move |row| &all[row * len..][..len])
    }

    /// The number of rows, and their length.
    #[inline]
    fn row_shape(&self) -> (usize, usize) {
        self.shape().split_last().map_or((1, 1), |(&len, outer)| (outer.iter().product(), len))
    }
}

impl<L: Loan, T: ElementOrBool, const N: usize> Deref for Contiguous<L, T, N> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: by the invariant these are the guard's elements, as in its `as_slice`, or a copy of
        // them. That is aligned for any dtype, and neither moves nor changes.
        unsafe { slice::from_raw_parts(self.first.get().cast(), self.len) }
    }
}

impl<'a, L: Loan, T: ElementOrBool, const N: usize> IntoIterator for &'a Contiguous<L, T, N> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<L: Loan, T: Item, const N: usize> fmt::Debug for Contiguous<L, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contiguous")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("is_copy", &self.copy.is_some())
            .finish()
    }
}

//! A guard's elements: in one slice, or copied.

#![expect(unsafe_code)]

use std::ptr;

use super::{Guard, Item, Loan, Mode, Writes};
use crate::{ElementOrBool, Error, strided};

impl<L: Loan, M: Mode, T: Item, const N: usize> Guard<L, M, T, N> {
    /// The bytes of the elements.
    ///
    /// # Errors
    /// Unless they are contiguous.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8], L::Error> {
        // SAFETY: `all` covers just the loan's elements (fact 5). They stay in place (4), are
        // initialised (9), and nobody writes to them while the guard is borrowed (6).
        self.all().map(|all| unsafe { &*all })
    }

    /// All the elements, as however many `U` they take.
    #[inline]
    fn all<U>(&self) -> Result<*mut [U], L::Error> {
        let geometry = self.loan.geometry();
        geometry.check_contiguous()?;
        let len = geometry.extent() / size_of::<U>();
        Ok(ptr::slice_from_raw_parts_mut(self.loan.first().cast(), len))
    }
}

impl<L: Loan, M: Writes, T: Item, const N: usize> Guard<L, M, T, N> {
    /// As [`as_bytes`](Self::as_bytes), for writing.
    #[inline]
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8], L::Error> {
        const { Self::assert_takes_any_bytes() };
        // SAFETY: as in `as_bytes`. The loan was made for writing (fact 7), so nobody else reads them
        // either (6), and the guard is borrowed exclusively.
        self.all().map(|all| unsafe { &mut *all })
    }
}

impl<L: Loan, M: Mode, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// The elements.
    ///
    /// # Errors
    /// Unless they are contiguous.
    #[inline]
    pub fn as_slice(&self) -> Result<&[T], L::Error> {
        // SAFETY: as in `as_bytes`, and the elements are aligned (fact 5) values of `T` (7).
        self.all().map(|all| unsafe { &*all })
    }

    /// A copy of the elements in row-major order, whatever the strides.
    ///
    /// # Errors
    /// If it cannot be allocated.
    pub fn to_vec(&self) -> Result<Vec<T>, L::Error> {
        let (len, mut values) = (self.numel(), Vec::<T>::new());
        let nbytes = len * size_of::<T>();
        values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { nbytes })?;
        // SAFETY: the loan's elements may be read (facts 4 to 6). There is room for `len` of them, and
        // the copy writes them all.
        unsafe {
            strided::gather(self.loan.geometry(), self.loan.first(), values.as_mut_ptr().cast());
            values.set_len(len);
        }
        Ok(values)
    }
}

impl<L: Loan, M: Writes, T: ElementOrBool, const N: usize> Guard<L, M, T, N> {
    /// As [`as_slice`](Self::as_slice), for writing.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Result<&mut [T], L::Error> {
        // SAFETY: as in `as_mut_bytes`, and the elements are aligned (fact 5) values of `T` (7).
        self.all().map(|all| unsafe { &mut *all })
    }

    /// Overwrites the elements with `values` in row-major order, whatever the strides.
    ///
    /// # Errors
    /// Unless there are as many.
    pub fn copy_from(&mut self, values: &[T]) -> Result<(), L::Error> {
        if values.len() != self.numel() {
            return Err(
                Error::LengthMismatch { expected: self.numel(), found: values.len() }.into()
            );
        }
        // SAFETY: as in `as_mut_slice`, and `values` has as many elements.
        unsafe {
            strided::scatter(self.loan.geometry(), self.loan.first(), values.as_ptr().cast())
        };
        Ok(())
    }
}

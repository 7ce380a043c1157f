//! A guard's elements: all in one slice, or one by one.

#![expect(unsafe_code)]

use std::ptr;

use super::offsets::Offsets;
use super::rows::Address;
use super::{Guard, Item, Loan, Mode, Write};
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

impl<L: Loan, T: Item, const N: usize> Guard<L, Write, T, N> {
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

    /// The elements in row-major order, whatever the strides.
    #[inline(always)]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator + Clone + Send {
        // SAFETY: these are the addresses of the loan's elements (fact 5), and the rest is as in
        // `as_slice`.
        self.addresses().map(|element| unsafe { &*element })
    }

    /// The address of each element, in row-major order.
    #[inline(always)]
    fn addresses(&self) -> impl DoubleEndedIterator<Item = *mut T> + ExactSizeIterator + Clone + Send {
        let (first, is_dense) = (Address(self.loan.first().cast::<T>()), self.is_contiguous());
        let mut offsets = Offsets::new(self.shape(), self.strides());
        // The compiler makes a copy of the caller's loop for each answer to `is_dense`, as long as that
        // loop is small. So `offsets.at` must stay short.
        (0..self.numel()).map(
            #[inline(always)]
            move |index| first.get().wrapping_add(if is_dense { index } else { offsets.at(index) }))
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

impl<L: Loan, T: ElementOrBool, const N: usize> Guard<L, Write, T, N> {
    /// As [`as_slice`](Self::as_slice), for writing.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Result<&mut [T], L::Error> {
        // SAFETY: as in `as_mut_bytes`, and the elements are aligned (fact 5) values of `T` (7).
        self.all().map(|all| unsafe { &mut *all })
    }

    /// As [`iter`](Self::iter), for writing.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> + ExactSizeIterator + Send {
        // SAFETY: as in `as_mut_slice`. Each comes once, and no two lie at one address (fact 7).
        self.addresses().map(|element| unsafe { &mut *element })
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

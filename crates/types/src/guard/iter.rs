//! A guard's elements one by one, in row-major order.
//!
//! `iter` and `iter_mut` are `(0..len).map(..)`. The standard library trusts the length of such an
//! iterator and indexes it directly, as it does a slice's, which no iterator of our own may ask for. That
//! is what lets the compiler vectorise `zip` and `collect`.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::loan::Address;
use super::offsets::Offsets;
use super::{Guard, Item, Loan, Mode, Writes};
use crate::ElementOrBool;

/// Finds a loan's elements by their indices.
#[derive(Clone, Copy, Debug)]
struct Locator<'a> {
    first: Address<u8>,
    is_dense: bool,
    offsets: Offsets<'a>,
}

impl<'a> Locator<'a> {
    #[inline(always)]
    fn of(loan: &'a impl Loan) -> Self {
        let geometry = loan.geometry();
        let offsets = Offsets::new(geometry.shape(), geometry.strides());
        Self { first: Address(loan.first()), is_dense: geometry.is_contiguous(), offsets }
    }

    /// The compiler makes a copy of the caller's loop for each answer to `is_dense`, as long as that
    /// loop is small. So `offsets.at` must stay short.
    #[inline(always)]
    fn at<T>(&mut self, index: usize) -> *mut T {
        let offset = if self.is_dense { index } else { self.offsets.at(index) };
        self.first.get().cast::<T>().wrapping_add(offset)
    }
}

// The bounds are on the methods, where the compiler shows their advice.
impl<L: Loan, M: Mode, T: Item, const N: usize> Guard<L, M, T, N> {
    /// The elements in row-major order, whatever the strides.
    #[inline(always)]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator + Clone + Send
    where
        T: ElementOrBool,
    {
        let mut locator = Locator::of(&self.loan);
        (0..self.numel()).map(
            // SAFETY: it is one of the loan's elements (fact 5), and the rest is as in `as_slice`.
            #[inline(always)]
            move |index| unsafe { &*locator.at(index) },
        )
    }

    /// As [`iter`](Self::iter), for writing.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> + ExactSizeIterator + Send
    where
        T: ElementOrBool,
        M: Writes,
    {
        let mut locator = Locator::of(&self.loan);
        (0..self.numel()).map(
            // SAFETY: as in `as_mut_slice`. Each comes once, and no two lie at one address (fact 7).
            #[inline(always)]
            move |index| unsafe { &mut *locator.at(index) },
        )
    }
}

/// What `for value in &guard` goes through, with items of `R`.
///
/// # Invariants
/// The guard is borrowed as `R` needs, and `left` has indices of its elements.
#[derive(Debug)]
pub struct Iter<'a, R> {
    left: Range<usize>,
    locator: Locator<'a>,
    item: PhantomData<R>,
}

macro_rules! into_iterator {
    ($mode:ident $($mutable:ident)?) => {
        impl<'a, L: Loan, M: $mode, T: ElementOrBool, const N: usize> IntoIterator
            for &'a $($mutable)? Guard<L, M, T, N>
        {
            type Item = &'a $($mutable)? T;
            type IntoIter = Iter<'a, Self::Item>;

            #[inline(always)]
            fn into_iter(self) -> Self::IntoIter {
                Iter { left: 0..self.numel(), locator: Locator::of(&self.loan), item: PhantomData }
            }
        }

        impl<'a, T> Iterator for Iter<'a, &'a $($mutable)? T> {
            type Item = &'a $($mutable)? T;

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                let index = self.left.next()?;
                // SAFETY: by the invariant, it is as in `iter` or `iter_mut`.
                Some(unsafe { &$($mutable)? *self.locator.at(index) })
            }

            #[inline(always)]
            fn size_hint(&self) -> (usize, Option<usize>) {
                self.left.size_hint()
            }
        }
    };
}
into_iterator!(Mode);
into_iterator!(Writes mut);

//! What a guard is and does, over whichever crate lends the bytes.

#[cfg(feature = "ndarray")]
mod array;
mod bools;
mod contiguous;
mod elements;
mod index;
mod iter;
mod kinds;
mod loan;
mod offsets;
mod rows;

use std::fmt;
use std::marker::PhantomData;

#[cfg(feature = "ndarray")]
pub use array::{ArrayRank, Rank, array_shape};
pub use contiguous::Contiguous;
pub use kinds::{ANY_RANK, Access, Item, Mode, Read, Untyped, Wanted, Write, Writes};
use loan::Near;
pub use loan::{Elements, Loan};

use crate::{DType, ElementOrBool, Error};

/// A `ReadGuard` or a `WriteGuard`.
///
/// # Invariants
/// `loan` was lent for `M`. Its elements are held as `T`, unless that is [`Untyped`], and have `N`
/// dimensions, unless that is [`ANY_RANK`]. If `T` is `bool`, each is 0 or 1. `near` is a copy of
/// what the loan says.
pub struct Guard<L, M, T, const N: usize> {
    loan: L,
    near: Near,
    kind: PhantomData<fn(M) -> T>,
}

impl<L: Loan, M: Mode, T: Item, const N: usize> Guard<L, M, T, N> {
    pub(crate) const WANTED: Wanted = Wanted { access: M::ACCESS, dtype: T::HELD_AS, rank: N };

    /// # Safety
    /// `lend` gives a loan for the access that is wanted, which has passed [`Wanted::check`].
    #[doc(hidden)]
    #[inline(always)]
    #[expect(unsafe_code)]
    pub unsafe fn lent_by<E: From<Error>>(
        lend: impl FnOnce(Wanted) -> Result<L, E>,
    ) -> Result<Self, E> {
        let loan = lend(Self::WANTED)?;
        if T::IS_BOOL {
            // SAFETY: the caller has lent a bool tensor for this access.
            unsafe { bools::make_valid(&loan, M::ACCESS) }?;
        }
        Ok(Self { near: Near::of(&loan), loan, kind: PhantomData })
    }

    const fn assert_takes_any_bytes() {
        assert!(!T::IS_BOOL, "not every byte is a bool. To write bytes, take a guard of u8");
    }

    /// The tensor's dtype. A guard of `u8` may be over `bool` or a float8 type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.loan.geometry().dtype().expect("a loan has a dtype that we know")
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.loan.geometry().shape()
    }

    /// As [`shape`](Self::shape), for a guard that has its rank in its type.
    #[inline]
    pub fn dims(&self) -> [usize; N] {
        const {
            assert!(N != ANY_RANK, "dims() needs the rank, as in ReadGuard<f32, 2>. Or use shape()")
        };
        std::array::from_fn(|dim| self.shape()[dim])
    }

    /// The step along each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.loan.geometry().strides()
    }

    /// The number of elements.
    #[doc(alias = "len")]
    #[inline]
    pub fn numel(&self) -> usize {
        self.loan.geometry().numel()
    }

    /// Whether the elements are row-major, with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.loan.geometry().is_contiguous()
    }

    /// The same guard, for elements of `U`.
    ///
    /// # Errors
    /// If the tensor has another dtype.
    #[inline]
    pub fn typed<U: ElementOrBool>(self) -> Result<Guard<L, M, U, N>, L::Error> {
        self.cast()
    }

    /// The same guard, with its number of dimensions in its type.
    ///
    /// # Errors
    /// If the tensor has another number.
    #[inline]
    pub fn with_rank<const RANK: usize>(self) -> Result<Guard<L, M, T, RANK>, L::Error> {
        self.cast()
    }

    #[inline]
    #[expect(unsafe_code)]
    fn cast<U: Item, const RANK: usize>(self) -> Result<Guard<L, M, U, RANK>, L::Error> {
        let (dtype, loan) = (self.dtype(), self.loan);
        let check = |wanted: Wanted| wanted.check(dtype, loan.geometry()).map(|()| loan);
        // SAFETY: the loan was made for `M`, and is given only if it passes the check.
        Ok(unsafe { Guard::lent_by(check) }?)
    }
}

impl<L: Loan, M: Mode, T: Item, const N: usize> fmt::Debug for Guard<L, M, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("{:?}Guard", M::ACCESS))
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .finish()
    }
}

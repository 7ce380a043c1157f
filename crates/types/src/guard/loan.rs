//! What a guard asks of the crate that lends the bytes.

#![expect(unsafe_code)]

use std::array;

use crate::{Error, GeometryRef};

/// Some elements, borrowed. A [`Guard`](super::Guard) is only ever given those in host memory.
///
/// # Safety
/// The answers never change, and describe elements of a known dtype that are initialised and aligned. While the value
/// lives they stay in place and nobody else writes to them. If they were lent for writing, nobody
/// else reads them either, and no two lie at the same address.
pub unsafe trait Loan: Send + Sync + 'static {
    /// The lending crate's.
    type Error: From<Error>;

    /// The first element. It is aligned and not null, even if there are none.
    fn first(&self) -> *mut u8;

    /// How the others lie from there.
    fn geometry(&self) -> &GeometryRef<'_>;
}

/// Where a loan's elements are, as plain C.
#[derive(Debug)]
#[repr(C)]
pub struct Elements {
    /// See [`Loan::first`].
    pub first: *mut u8,
    /// Not really `'static`: it is valid until the loan ends.
    pub geometry: GeometryRef<'static>,
}
/// A pointer into a loan, which any thread may have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address<T>(pub(super) *mut T);

// SAFETY: it is only an address. Whoever follows it answers for that.
unsafe impl<T> Send for Address<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Address<T> {}

impl<T> Address<T> {
    #[inline(always)]
    pub(super) fn get(&self) -> *mut T {
        self.0
    }
}

/// Indexing is fastest up to this many dimensions.
pub(super) const NEAR: usize = 4;

/// A guard's own copy of what indexing needs. The compiler has to assume that a write to an element
/// may change the loan, and would read that again for each one. It knows that this copy stays the same.
pub(super) struct Near {
    pub(super) first: Address<u8>,
    pub(super) rank: usize,
    pub(super) shape: [usize; NEAR],
    pub(super) strides: [usize; NEAR],
}

impl Near {
    #[inline(always)]
    pub(super) fn of(loan: &impl Loan) -> Self {
        let geometry = loan.geometry();
        let leading = |all: &[usize]| array::from_fn(|dim| all.get(dim).copied().unwrap_or(0));
        Self {
            first: Address(loan.first()),
            rank: geometry.shape().len(),
            shape: leading(geometry.shape()),
            strides: leading(geometry.strides()),
        }
    }
}

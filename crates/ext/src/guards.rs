//! A tensor's elements, in place and safely.

#![expect(unsafe_code)]

use std::ptr::NonNull;

use pyo3::prelude::*;
use rtorchptr_types::GeometryRef;
use rtorchptr_types::abi::{Request, Status};
use rtorchptr_types::guard::{self, ANY_RANK, Elements, Guard, Read, Untyped, Wanted, Write};
use rtorchptr_types::python::LendObject;

use crate::{Error, Result, table};

/// A tensor's elements where they lie, for reading.
///
/// As an argument of a `#[pyfunction]` it takes a tensor, an array or a buffer. `T` is the type of the
/// elements, or [`Untyped`] for any. `N` is the number of dimensions, if that is to be checked.
///
/// It keeps the bytes that the tensor had, whatever becomes of that, and can go to any thread. Across
/// every extension in the process an element has many readers or one writer, and a guard that would
/// break that rule fails at once with [`Error::Borrowed`]. torch's operators raise an error in place of
/// writing to its elements. Other code, such as numpy's, is trusted to keep the rule by itself.
///
/// As a function's argument it refuses a tensor that requires grad while grad is on, since the result
/// would have no gradient.
///
/// ```no_run
/// # use pyo3::prelude::*;
/// # use rtorchptr_ext::ReadGuard;
/// #[pyfunction]
/// fn row_sums(matrix: ReadGuard<f32, 2>) -> PyResult<Vec<f32>> {
///     Ok(matrix.rows()?.map(|row| row.iter().sum()).collect())
/// }
/// ```
pub type ReadGuard<T = Untyped, const N: usize = ANY_RANK> = Guard<Loan, Read, T, N>;

/// As [`ReadGuard`], for writing too.
///
/// It refuses a read-only buffer, a tensor that overlaps itself, and one that torch's own operators
/// would not change in place. A backward pass that needs the old values raises an error.
///
/// ```no_run
/// # use pyo3::prelude::*;
/// # use rtorchptr_ext::{Float, WriteGuard, with_float};
/// #[pyfunction]
/// fn halve_(values: WriteGuard) -> PyResult<()> {
///     with_float!(values.dtype(), T => {
///         values.typed::<T>()?.iter_mut().for_each(|value| *value *= T::from_f32(0.5));
///         Ok(())
///     })
/// }
/// ```
pub type WriteGuard<T = Untyped, const N: usize = ANY_RANK> = Guard<Loan, Write, T, N>;

/// A tensor's elements as one slice, for reading. They are copied only if they are not contiguous.
///
/// It is an argument, or comes from a [`ReadGuard`]'s `contiguous`, and keeps that guard's rules.
///
/// ```no_run
/// use rtorchptr_ext::prelude::*;
///
/// #[op("mine::cube", shape = x)]
/// fn cube(x: Contiguous<f32>) -> Result<TensorPtr> {
///     Buffer::collect(x.iter().map(|x| x * x * x))?.into_tensor(x.shape())
/// }
/// ```
pub type Contiguous<T = Untyped, const N: usize = ANY_RANK> = guard::Contiguous<Loan, T, N>;

/// What a guard holds.
///
/// # Invariants
/// The table lent these elements, and this value owns the end of that loan.
#[derive(Debug)]
pub struct Loan(NonNull<Elements>);

// SAFETY: the engine's loan is `Send`, so `end_loan` may be called on any thread (fact 8).
unsafe impl Send for Loan {}
// SAFETY: `&Loan` only reads the address and the geometry, which never change (fact 5).
unsafe impl Sync for Loan {}

impl Loan {
    /// # Safety
    /// `lend` gives the status of an entry that lends.
    #[inline]
    pub(crate) unsafe fn new(lend: impl FnOnce(*mut *mut Elements) -> Status) -> Result<Self> {
        // SAFETY: an entry that lends writes a pointer to its loan whenever it succeeds (fact 8).
        let new = Self(unsafe { NonNull::new_unchecked(table::give(lend)?) });
        if new.elements().geometry.dtype().is_some() {
            Ok(new)
        } else {
            Err(Error::too_new("dtype"))
        }
    }

    #[inline]
    fn elements(&self) -> &Elements {
        // SAFETY: the pointer is valid until `end_loan` (fact 8), which only our drop calls.
        unsafe { self.0.as_ref() }
    }
}

// SAFETY: these are the answers of one of the engine's loans (fact 8), and `new` has checked that this
// crate knows their dtype.
unsafe impl guard::Loan for Loan {
    type Error = Error;

    #[inline]
    fn first(&self) -> *mut u8 {
        self.elements().first
    }

    #[inline]
    fn geometry(&self) -> &GeometryRef<'_> {
        &self.elements().geometry
    }
}

// SAFETY: `wanted` goes into the request, and the package makes the loan for that (fact 8).
unsafe impl LendObject for Loan {
    #[inline]
    fn lend(object: Borrowed<'_, '_, PyAny>, wanted: Wanted) -> PyResult<Self> {
        let (lend, request) = (table::load(object.py())?.lend_object, Request::new(wanted, true));
        // SAFETY: `lend_object` is an entry that lends, and `object` is alive with the GIL held (fact 2).
        Ok(unsafe { Self::new(|out| lend(object.as_ptr().cast(), request, out)) }?)
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` owns the end of this loan, and nothing borrows from it any more (fact 8).
        unsafe { (table::found().end_loan)(self.0.as_ptr()) }
    }
}

//! Shared memory, in place and safely.

#![expect(unsafe_code)]

use rtorchptr_types::guard::{self, ANY_RANK, Guard, Item, Mode, Read, Untyped, Write};

use super::loan::Loan;
use super::tracking::Tracking;
use crate::{Result, TensorImpl};

/// A tensor's elements where they lie, for reading.
///
/// It is an argument of a `#[pyfunction]`, or comes from [`TensorImpl::read`]. `T` is the type of
/// the elements, or [`Untyped`] for any. `N` is the number of dimensions, if that is to be checked.
///
/// A guard takes the shape and a share of the allocation once, and never looks at the tensor again:
/// after a `resize_` or `set_` it still has the old bytes. It can go to any thread, and be kept for
/// as long as you like.
///
/// Across every extension in the process, an element has many readers or one writer. A guard or a
/// copy that would break that rule fails at once with [`Error::Borrowed`](crate::Error::Borrowed).
/// torch's operators raise an error in place of writing to its elements. Other code, such as numpy's,
/// is trusted to keep the rule by itself.
///
/// As a function's argument it refuses a tensor that requires grad while grad is on, since the result
/// would have no gradient. [`TensorImpl::read`] does not.
///
/// ```
/// use rtorchptr::{Error, TensorPtr};
///
/// let tensor = TensorPtr::from_owner(vec![1f32, 2., 3., 4., 5., 6.], &[2, 3])?;
/// let matrix = tensor.read::<f32>()?.with_rank::<2>()?;
/// let sums: Vec<f32> = matrix.rows()?.map(|row| row.iter().sum()).collect();
/// assert_eq!((sums, matrix.dims(), matrix[[1, 0]]), (vec![6., 15.], [2, 3], 4.));
/// assert!(matches!(tensor.write::<f32>(), Err(Error::Borrowed)));
/// # Ok::<(), Error>(())
/// ```
pub type ReadGuard<T = Untyped, const N: usize = ANY_RANK> = Guard<Loan, Read, T, N>;

/// As [`ReadGuard`], for writing too. Read-only memory is copied first.
///
/// It bumps the tensor's version when it is taken and when it is dropped, so a backward pass that
/// needs the old values raises an error.
///
/// ```
/// use rtorchptr::{Float, Result, TensorPtr, Untyped, WriteGuard, half::bf16, with_float};
///
/// fn halve<T: Float>(mut values: WriteGuard<T>) -> Result<()> {
///     values.iter_mut().for_each(|value| *value *= T::from_f32(0.5));
///     Ok(())
/// }
///
/// let tensor = TensorPtr::from_owner(vec![bf16::ONE; 2], &[2])?;
/// let any = tensor.write::<Untyped>()?;
/// with_float!(any.dtype(), T => halve(any.typed::<T>()?))?;
/// assert_eq!(tensor.to_vec::<bf16>()?, [bf16::from_f32(0.5); 2]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
pub type WriteGuard<T = Untyped, const N: usize = ANY_RANK> = Guard<Loan, Write, T, N>;

/// A tensor's elements as one slice, for reading. They are copied only if they are not contiguous.
///
/// It is an argument, or comes from a [`ReadGuard`]'s `contiguous`, and keeps that guard's rules.
///
/// ```
/// use rtorchptr::prelude::*;
///
/// #[op("mine::cube", shape = x)]
/// fn cube(x: Contiguous<f32>) -> Result<TensorPtr> {
///     Buffer::collect(x.iter().map(|x| x * x * x))?.into_tensor(x.shape())
/// }
/// ```
pub type Contiguous<T = Untyped, const N: usize = ANY_RANK> = guard::Contiguous<Loan, T, N>;

/// Guards.
///
/// # Errors
/// Unless this is a dense tensor of `T` in host memory that fits its storage, and if some of its
/// elements are [`Borrowed`](crate::Error::Borrowed).
impl TensorImpl {
    /// Borrows the elements for reading.
    #[inline]
    pub fn read<T: Item>(&self) -> Result<ReadGuard<T>> {
        self.guard(Tracking::Checked)
    }

    /// Borrows the elements for writing. It refuses a tensor that overlaps itself. As torch's
    /// operators do, it refuses one that requires grad while grad is on, and an inference tensor
    /// outside inference mode. Both modes belong to a thread: see [`no_grad`](crate::no_grad).
    #[inline]
    pub fn write<T: Item>(&self) -> Result<WriteGuard<T>> {
        self.guard(Tracking::Checked)
    }

    /// As [`write`](Self::write), whatever autograd makes of the tensor, as an optimiser needs. The
    /// gradient that flows back through a tensor takes no account of such a write.
    #[inline]
    pub fn write_untracked<T: Item>(&self) -> Result<WriteGuard<T>> {
        self.guard(Tracking::Skipped)
    }

    #[inline]
    fn guard<M: Mode, T: Item>(&self, tracking: Tracking) -> Result<Guard<Loan, M, T, ANY_RANK>> {
        // SAFETY: both of the ways in `Loan::of` check `wanted` and borrow for its access (fact 7).
        unsafe { Guard::lent_by(|wanted| Loan::of(self, wanted, tracking)) }
    }
}

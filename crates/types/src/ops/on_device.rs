//! A tensor's elements on a GPU, for a kernel of your own.

#![expect(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::arguments::Argument;
use super::convert::FromValue;
use super::interface::Interface;
use super::raw::Raw;
use super::shape::Spec;
use super::signature::{Limit, Taken, Type};
use crate::guard::{ANY_RANK, Item, Loan, Mode, Wanted};
use crate::{Access, DType, abi};

/// A `DeviceRead` or a `DeviceWrite`.
pub struct DeviceGuard<I: Interface, M, T, const N: usize> {
    /// Its address is a device's, so nothing here follows it.
    loan: I::Loan,
    stream: I::Stream,
    kind: PhantomData<fn(M) -> T>,
}

impl<I: Interface, M: Mode, T: Item, const N: usize> DeviceGuard<I, M, T, N> {
    const WANTED: Wanted = Wanted { access: M::ACCESS, dtype: T::HELD_AS, rank: N };

    /// Borrows the elements of `tensor`, such as a kernel's new result.
    ///
    /// # Errors
    /// Unless it is on a CUDA device, and for what a guard would refuse.
    pub fn new(tensor: &I::Tensor) -> Result<Self, I::Error> {
        // SAFETY: `tensor` is a strong reference to that handle.
        unsafe { Self::lend(I::handle(tensor), false) }
    }

    /// # Safety
    /// The caller has a strong reference to `handle`.
    unsafe fn lend(handle: *mut abi::Tensor, is_argument: bool) -> Result<Self, I::Error> {
        // SAFETY: the interface asks only for that reference.
        let (loan, stream) = unsafe { I::lend_on_device(handle, Self::WANTED, is_argument) }?;
        Ok(Self { loan, stream, kind: PhantomData })
    }

    /// The `CUdeviceptr` of the first element, or 0 if there is none.
    pub fn address(&self) -> u64 {
        if self.numel() == 0 { 0 } else { self.loan.first().addr() as u64 }
    }

    /// The stream to launch on: the one that was current on the tensor's device when this was taken.
    /// Work that is queued there may go on after this has been dropped.
    pub fn stream(&self) -> I::Stream {
        self.stream
    }

    /// The tensor's dtype.
    pub fn dtype(&self) -> DType {
        self.loan.geometry().dtype().expect("a loan has a dtype that we know")
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.loan.geometry().shape()
    }

    /// As [`shape`](Self::shape), with the rank in the type.
    pub fn dims(&self) -> [usize; N] {
        const {
            assert!(
                N != ANY_RANK,
                "dims() needs the rank, as in DeviceRead<f32, 2>. Or use shape()"
            )
        };
        std::array::from_fn(|dim| self.shape()[dim])
    }

    /// The step along each dimension, in elements.
    pub fn strides(&self) -> &[usize] {
        self.loan.geometry().strides()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.loan.geometry().numel()
    }

    /// Whether the elements are row-major, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.loan.geometry().is_contiguous()
    }
}

impl<I: Interface, M: Mode, T: Item, const N: usize> fmt::Debug for DeviceGuard<I, M, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("Device{:?}", M::ACCESS))
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("stream", &self.stream)
            .finish()
    }
}

impl<I: Interface, M: Mode, T: Item, const N: usize> FromValue<I> for DeviceGuard<I, M, T, N> {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        // SAFETY: by `Raw`'s invariant it is a handle, beside a strong reference.
        unsafe { Self::lend(value.handle()?, false) }
    }
}

impl<I: Interface, M: Mode, T: Item, const N: usize> Argument<I> for DeviceGuard<I, M, T, N> {
    const TYPE: Type = Type::tensor(match M::ACCESS {
        Access::Read => Taken::DeviceRead,
        Access::Write => Taken::DeviceWrite,
    })
    .limited(Limit::Guard(Self::WANTED));
    type Shape = Spec;
}

/// From a tensor. It refuses one that requires grad while grad is on, as a guard does.
#[cfg(feature = "python")]
impl<'a, 'py, I, M: Mode, T: Item, const N: usize> pyo3::FromPyObject<'a, 'py>
    for DeviceGuard<I, M, T, N>
where
    I: Interface<Tensor: pyo3::FromPyObject<'a, 'py>, Error: Into<pyo3::PyErr>>,
{
    type Error = pyo3::PyErr;

    fn extract(object: pyo3::Borrowed<'a, 'py, pyo3::PyAny>) -> pyo3::PyResult<Self> {
        let tensor = I::Tensor::extract(object).map_err(Into::into)?;
        // SAFETY: `tensor` is a strong reference to that handle.
        unsafe { Self::lend(I::handle(&tensor), true) }.map_err(Into::into)
    }
}

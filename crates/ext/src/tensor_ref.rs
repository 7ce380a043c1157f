//! A Python tensor, borrowed.

#![expect(unsafe_code)]

use std::fmt;
use std::ptr::null_mut;

use pyo3::prelude::*;
use rtorchptr_types::Access;
use rtorchptr_types::abi::{Subject, property};

use crate::queries::{Tensor, queries};
use crate::{
    DType, Device, Dims, Element, Item, Layout, ReadGuard, Result, TensorPtr, WriteGuard, table,
};

/// A `torch.Tensor` argument, borrowed: no count changes and nothing is allocated.
///
/// It needs the GIL, so it is not `Send`: [`to_owned`](Self::to_owned) gives a handle that is.
///
/// # Invariants
/// `object` has passed the table's check, and this thread is attached for `'a`.
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    object: Borrowed<'a, 'a, PyAny>,
}

impl<'a, 'py: 'a> FromPyObject<'a, 'py> for TensorRef<'a> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let check = table::load(object.py())?.check_tensor;
        // SAFETY: it is a live object, and we are attached.
        unsafe { table::outcome(check(object.as_ptr().cast())) }?;
        Ok(Self { object })
    }
}

impl<'py> FromPyObject<'_, 'py> for TensorPtr {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::retain(TensorRef::extract(object.as_borrowed())?.tensor())?)
    }
}

impl<'a> TensorRef<'a> {
    #[inline]
    fn tensor(&self) -> Tensor<'a> {
        // SAFETY: the object was checked when `self` was made, and `self` shows that we hold the GIL
        // (fact 2).
        unsafe { Tensor::new(Subject { handle: null_mut(), object: self.object.as_ptr().cast() }) }
    }

    /// A handle to the tensor, which can go to any thread.
    #[inline]
    pub fn to_owned(&self) -> TensorPtr {
        TensorPtr::retain(self.tensor()).expect("only a dead object stops being a tensor")
    }

    /// The Python object.
    pub fn as_any(&self) -> Borrowed<'a, 'a, PyAny> {
        self.object
    }

    queries!();
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_owned().fmt(f)
    }
}

//! Arguments that several functions take.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::maybe_owned::PyMaybeOwned;
use super::storage::PyStoragePtr;
use super::tensor::PyTensorPtr;
use crate::python::error::expected;
use crate::python::torch;
use crate::{Dims, Error, MAX_DIMS, StoragePtr, TensorPtr};

/// A `torch.Tensor`, or one of our handles to one.
pub(super) struct AnyTensor(pub(super) TensorPtr);

impl<'py> FromPyObject<'_, 'py> for AnyTensor {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(handle) = object.cast_exact::<PyTensorPtr>() {
            handle.get().slot.get().map(Self)
        } else if let Ok(maybe) = object.cast_exact::<PyMaybeOwned>() {
            maybe.get().source(object.py())?.extract()
        } else {
            object.extract().map(Self)
        }
    }
}

/// A storage of either of torch's kinds, our handle to one, or anything that has one.
pub(super) struct AnyStorage(pub(super) StoragePtr);

impl<'py> FromPyObject<'_, 'py> for AnyStorage {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (py, torch) = (object.py(), torch::get(object.py())?);
        if let Ok(handle) = object.cast_exact::<PyStoragePtr>() {
            handle.get().slot.get().map(Self)
        } else if torch.storage.is_instance(object) {
            object.extract().map(Self)
        } else if is_tensor(object)? {
            Ok(Self(object.extract::<AnyTensor>()?.0.storage()?))
        } else if object
            .is_instance(&torch.module.bind(py).getattr(intern!(py, "TypedStorage"))?)?
        {
            object.getattr(intern!(py, "_untyped_storage"))?.extract().map(Self)
        } else {
            Err(expected("a storage or a tensor", object))
        }
    }
}

pub(super) fn is_tensor(object: Borrowed<'_, '_, PyAny>) -> PyResult<bool> {
    Ok(torch::get(object.py())?.tensor.is_instance(object)
        || object.is_exact_instance_of::<PyTensorPtr>()
        || object.is_exact_instance_of::<PyMaybeOwned>())
}

/// An integer, for which being too large is a `ValueError` like any other bad value.
#[derive(Clone, Copy)]
pub(super) struct Int(pub(super) isize);

impl<'py> FromPyObject<'_, 'py> for Int {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        object.extract().map(Self).map_err(|error: PyErr| {
            match error.is_instance_of::<PyOverflowError>(object.py()) {
                true => PyValueError::new_err("a size, stride or offset overflows 64 bits"),
                false => error,
            }
        })
    }
}

impl Int {
    pub(super) fn unsigned(self, what: &str) -> PyResult<usize> {
        let negative =
            |_| PyValueError::new_err(format!("{what} must not be negative: {}", self.0));
        self.0.try_into().map_err(negative)
    }
}

/// A shape or strides: several integers, or just one.
pub(super) struct Ints(pub(super) SmallVec<[isize; 5]>);

impl<'py> FromPyObject<'_, 'py> for Ints {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let Ok(items) = object.try_iter() else {
            return Ok(Self(SmallVec::from_elem(object.extract::<Int>()?.0, 1)));
        };
        let items = items.take(MAX_DIMS + 1).map(|item| Ok(item?.extract::<Int>()?.0));
        let values: SmallVec<_> = items.collect::<PyResult<_>>()?;
        if values.len() > MAX_DIMS {
            return Err(Error::TooManyDims { dims: object.len().unwrap_or(values.len()) }.into());
        }
        Ok(Self(values))
    }
}

impl Ints {
    pub(super) fn unsigned(&self, what: &str) -> PyResult<Dims> {
        self.0.iter().map(|&value| Int(value).unsigned(what)).collect()
    }
}

pub(super) fn callable(object: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    match object.is_callable() {
        true => Ok(object.unbind()),
        false => Err(expected("a callable", object.as_borrowed())),
    }
}

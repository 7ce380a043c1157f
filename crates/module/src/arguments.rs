//! Arguments that several functions take.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use rtorchptr::__private::{self as engine, Source, is_storage};
use rtorchptr::{DType, StoragePtr, TensorPtr};
use rtorchptr_types::python::expected;

use crate::classes::{PyMaybeOwned, PyStoragePtr, PyTensorPtr};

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
        if let Ok(handle) = object.cast_exact::<PyStoragePtr>() {
            handle.get().slot.get().map(Self)
        } else if is_storage(object)? {
            object.extract().map(Self)
        } else if is_tensor(object)? {
            Ok(Self(object.extract::<AnyTensor>()?.0.storage()?))
        } else if object.is_instance(&object.py().import("torch")?.getattr("TypedStorage")?)? {
            object.getattr("_untyped_storage")?.extract().map(Self)
        } else {
            Err(expected("a storage or a tensor", object))
        }
    }
}

pub(super) fn is_tensor(object: Borrowed<'_, '_, PyAny>) -> PyResult<bool> {
    Ok(engine::is_tensor(object)? || is_handle(object))
}

#[inline]
pub(super) fn is_handle(object: Borrowed<'_, '_, PyAny>) -> bool {
    object.is_exact_instance_of::<PyTensorPtr>() || object.is_exact_instance_of::<PyMaybeOwned>()
}

pub(super) fn callable(object: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    match object.is_callable() {
        true => Ok(object.unbind()),
        false => Err(expected("a callable", object.as_borrowed())),
    }
}

/// The memory of anything that `wrap` takes.
#[inline]
pub(super) fn source_of(object: &Bound<'_, PyAny>) -> PyResult<Source> {
    match is_handle(object.as_borrowed()) {
        true => Source::of_tensor(object.py(), &object.extract::<AnyTensor>()?.0),
        false => Source::of(object),
    }
}

/// A storage, or one over the contiguous bytes of anything that `wrap` takes. It is only to be read.
pub(super) fn bytes_of(object: &Bound<'_, PyAny>) -> PyResult<StoragePtr> {
    if is_storage(object.as_borrowed())? || object.is_instance_of::<PyStoragePtr>() {
        return Ok(object.extract::<AnyStorage>()?.0);
    }
    // SAFETY: our callers only read it, and wait for a device to have done so.
    unsafe { source_of(object)?.into_storage_to_read() }
}

/// `dtype`, or else torch's default.
pub(super) fn dtype_or_default(py: Python<'_>, dtype: Option<DType>) -> PyResult<DType> {
    let default = || py.import("torch")?.call_method0("get_default_dtype")?.extract();
    dtype.map_or_else(default, Ok)
}

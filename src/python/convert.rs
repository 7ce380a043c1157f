//! To and from torch's own Python objects.

#![expect(unsafe_code)]

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_types::python::{device_name, expected};

use super::{TensorRef, torch};
use crate::cuda::Stream;
use crate::ffi::Void;
use crate::ffi::interpreter::ivalue_into_python;
use crate::ffi::python as ffi;
use crate::interpreter::SymInt;
use crate::{
    Device, Error, GeneratorImpl, GeneratorPtr, IValue, StorageImpl, StoragePtr, TensorPtr,
};

impl<'py> FromPyObject<'_, 'py> for TensorPtr {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(TensorRef::extract(object.as_borrowed())?.to_owned())
    }
}

/// From a `torch.UntypedStorage`.
impl<'py> FromPyObject<'_, 'py> for StoragePtr {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let field = torch::get(object.py())?.storage.first_field::<*mut StorageImpl>(object);
        // SAFETY: that field is a `c10::Storage`: null, or a reference that the object holds.
        let storage = field.and_then(|field| unsafe { Self::from_borrowed(*field) });
        storage.ok_or_else(|| expected("a torch.UntypedStorage", object))
    }
}

/// From a `torch.Generator`.
impl<'py> FromPyObject<'_, 'py> for GeneratorPtr {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let field = torch::get(object.py())?.generator.first_field::<*mut GeneratorImpl>(object);
        // SAFETY: that field is an `at::Generator`: null, or a reference that the object holds.
        let generator = field.and_then(|field| unsafe { Self::from_borrowed(*field) });
        generator.ok_or_else(|| expected("a torch.Generator", object))
    }
}

/// From a `torch.device` or its name.
impl<'py> FromPyObject<'_, 'py> for Device {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        torch::get(object.py())?;
        Ok(device_name(object)?.parse()?)
    }
}

/// From a `torch.Stream`, such as a `torch.cuda.Stream`.
impl<'py> FromPyObject<'_, 'py> for Stream {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        /// The fields of `THPStream`.
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Fields {
            id: i64,
            kind: i64,
            index: i64,
        }
        let field = torch::get(object.py())?.stream.first_field::<Fields>(object);
        // SAFETY: they come first.
        let fields = unsafe { *field.ok_or_else(|| expected("a torch.cuda.Stream", object))? };
        let kind =
            [Device::CUDA, Device::PRIVATE_USE].into_iter().find(|it| it.code() == fields.kind);
        let device = kind.and_then(|kind| kind.with_index(fields.index.try_into().ok()?));
        let stream = device.map(|device| Self { device, id: fields.id }.canonical());
        stream.ok_or_else(|| PyValueError::new_err("this is not a stream of a CUDA device"))
    }
}

/// Runs one of libtorch_python's conversions, once torch is loaded.
///
/// # Safety
/// `convert` gives a new reference, or null with an exception set.
#[inline]
unsafe fn by_torch<'py>(
    py: Python<'py>,
    convert: impl FnOnce() -> Result<*mut Void, cxx::Exception>,
) -> PyResult<Bound<'py, PyAny>> {
    torch::get(py)?;
    let object = convert().map_err(Error::from)?;
    // SAFETY: `convert` gave a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, object.cast()) }
}

macro_rules! into_python {
    ($($(#[$doc:meta])* |$value:ident: $type:ty, $py:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        impl<'py> IntoPyObject<'py> for $type {
            type Target = PyAny;
            type Output = Bound<'py, PyAny>;
            type Error = PyErr;

            #[inline]
            fn into_pyobject(self, $py: Python<'py>) -> PyResult<Self::Output> {
                let $value = self;
                $body
            }
        }
    )*};
}

into_python! {
    /// The tensor's one Python object, made if it has none yet.
    |tensor: TensorPtr, py| {
        // SAFETY: this is such a conversion. The bridge takes our reference.
        unsafe { by_torch(py, || ffi::tensor_into_python(tensor.into_raw())) }
    };
    |tensor: &TensorPtr, py| tensor.clone().into_pyobject(py);

    /// The storage's one `torch.UntypedStorage`, made if it has none yet.
    |storage: StoragePtr, py| {
        // SAFETY: this is such a conversion. The bridge takes our reference.
        unsafe { by_torch(py, || ffi::storage_into_python(storage.into_raw())) }
    };
    |storage: &StoragePtr, py| storage.clone().into_pyobject(py);

    |device: Device, py| {
        // SAFETY: this is such a conversion.
        unsafe { by_torch(py, || ffi::device_into_python(device)) }
    };
    /// What `torch.ops` would give for it.
    |value: IValue, py| {
        // SAFETY: this is such a conversion.
        unsafe { by_torch(py, || ivalue_into_python(value.as_ffi())) }
    };
    /// An `int`, or a `torch.SymInt`.
    |value: SymInt, py| IValue::from(value).into_pyobject(py);
}

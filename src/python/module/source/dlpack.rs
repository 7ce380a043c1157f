//! DLPack, with and without versions.

use std::slice;

use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::{Hold, Source, row_major};
use crate::ffi::dlpack::dlpack_describe;
use crate::{DType, DataPtr, Dims, Error, MAX_DIMS};

/// From a producer, or from a capsule that one has made.
pub(super) fn source(object: &Bound<'_, PyAny>) -> PyResult<Option<Source>> {
    let py = object.py();
    if let Ok(capsule) = object.cast::<PyCapsule>() {
        return consume(capsule).map(Some);
    }
    let Some(export) = object.getattr_opt(intern!(py, "__dlpack__"))? else { return Ok(None) };
    let options = PyDict::new(py);
    options.set_item(intern!(py, "max_version"), (1, 1))?;
    options.set_item(intern!(py, "copy"), false)?;
    let capsule = match export.call((), Some(&options)) {
        // This is how the protocol tells a producer from before version 1.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0(),
        result => result,
    };
    consume(capsule?.cast()?).map(Some)
}

/// Takes the tensor out of `capsule`. On failure it stays there, for the capsule to free.
fn consume(capsule: &Bound<'_, PyCapsule>) -> PyResult<Source> {
    let versioned = capsule.is_valid_checked(Some(c"dltensor_versioned"));
    let (name, used) = match versioned {
        true => (c"dltensor_versioned", c"used_dltensor_versioned"),
        false => (c"dltensor", c"used_dltensor"),
    };
    if !capsule.is_valid_checked(Some(name)) {
        return Err(PyValueError::new_err(
            "this capsule holds no DLPack tensor, or has been used already",
        ));
    }
    // SAFETY: a capsule of that name holds a managed tensor of that kind.
    let tensor =
        unsafe { dlpack_describe(capsule.pointer_checked(Some(name))?.as_ptr().cast(), versioned) }
            .map_err(|error| {
                PyTypeError::new_err(format!(
                    "torch cannot take this DLPack tensor: {}",
                    error.what()
                ))
            })?;
    let dtype = DType::from_code(tensor.dtype);
    let dtype =
        dtype.ok_or_else(|| PyTypeError::new_err("the DLPack tensor has an unknown dtype"))?;
    if !tensor.on_host {
        return Err(PyBufferError::new_err(
            "the DLPack tensor is not in host memory. Move it there first",
        ));
    }
    if tensor.copied {
        return Err(PyBufferError::new_err(
            "the DLPack producer gave a copy, so it cannot be shared",
        ));
    }
    let ndim = tensor.ndim as usize;
    if ndim > MAX_DIMS {
        return Err(Error::TooManyDims { dims: ndim }.into());
    }
    let read = |values: *const i64| match ndim {
        0 => Some(&[][..]),
        // SAFETY: where they are not null, there are `ndim` of them.
        _ => (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, ndim) }),
    };
    let shape = read(tensor.shape).and_then(|sizes| Dims::from_signed(sizes).ok());
    let Some(shape) = shape.filter(|shape| shape.contains(&0) || !tensor.bytes.data.is_null())
    else {
        return Err(PyValueError::new_err(
            "the DLPack tensor has a negative size, or no shape or data",
        ));
    };
    let itemsize = dtype.size();
    let strides = match read(tensor.strides) {
        Some(steps) => {
            steps.iter().map(|&step| (step as isize).saturating_mul(itemsize as isize)).collect()
        }
        None => row_major(&shape, itemsize),
    };
    // SAFETY: the name is static. Renaming a valid capsule cannot fail, and makes the tensor ours.
    let managed = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        DataPtr::from_ffi(tensor.bytes, 0)
    };
    let holds = SmallVec::from_buf([Hold::Managed(Box::new(managed))]);
    let (data, read_only) = (tensor.bytes.data, tensor.read_only);
    Ok(Source { data, shape, strides, itemsize, dtype: Ok(dtype), read_only, holds })
}

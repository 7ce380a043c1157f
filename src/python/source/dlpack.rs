//! DLPack, with and without versions.

#![expect(unsafe_code)]

use pyo3::exceptions::{PyBufferError, PyException, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use rtorchptr_types::python::name;
use smallvec::SmallVec;

use super::cuda_array::{self, check_can_wait};
use super::description::{Owner, Source};
use super::items::row_major;
use super::refusal::{Attempt, Refusal};
use crate::cuda::Stream;
use crate::ffi::dlpack::{dlpack_describe, dlpack_device};
use crate::interop::dlpack::layout;
use crate::{DataPtr, Device};

/// The device that a producer says it is on, if that is one with streams.
pub(super) fn device(object: &Bound<'_, PyAny>) -> PyResult<Option<Device>> {
    let py = object.py();
    let Some(ask) = object.getattr_opt(name!(py, "__dlpack_device__"))? else { return Ok(None) };
    match ask.call0().and_then(|answer| answer.extract()) {
        Ok((kind, index)) => Ok(dlpack_device(kind, index).ok().filter(|it| it.has_streams())),
        // pyarrow raises for arrays that DLPack cannot describe, and has a protocol that can.
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        Err(error) => Err(error),
    }
}

/// From a producer, or from a capsule that one has made. A producer on `device` is asked to make the
/// memory ready on the current stream. `is_immutable` is asked about the host memory at an address,
/// if the producer's capsule is too old to have flags.
pub(super) fn source(
    object: &Bound<'_, PyAny>,
    device: Option<Device>,
    is_immutable: impl FnOnce(*mut u8) -> Result<bool, Refusal>,
) -> Attempt<Source> {
    let py = object.py();
    if let Ok(capsule) = object.cast::<PyCapsule>() {
        return Ok(Some(consume(capsule, None)?));
    }
    let export = object.getattr_opt(name!(py, "__dlpack__")).map_err(Refusal::declined)?;
    let Some(export) = export else { return Ok(None) };
    let (options, stream) = (PyDict::new(py), device.map(Stream::current).transpose()?);
    if let Some(stream) = stream {
        check_can_wait(stream)?;
        // The protocol calls the default stream 1.
        options.set_item(name!(py, "stream"), stream.as_raw()?.addr().max(1))?;
    }
    let (version, copy) = (name!(py, "max_version"), name!(py, "copy"));
    options.set_item(version, (1, 1))?;
    options.set_item(copy, false)?;
    let capsule = match export.call((), Some(&options)) {
        // This is how the protocol tells a producer from before version 1. pyarrow's subclass is of dtypes.
        Err(error) if error.value(py).is_exact_instance_of::<PyTypeError>() => {
            options.del_item(version)?;
            options.del_item(copy)?;
            export.call((), Some(&options))
        }
        result => result,
    };
    let capsule = capsule.map_err(Refusal::declined)?.cast_into::<PyCapsule>()?;
    // A capsule without a version has no flag, but an immutable array may say so the other way.
    let has_no_flag = capsule.is_valid_checked(Some(c"dltensor"));
    let immutable = has_no_flag && stream.is_some() && cuda_array::is_read_only(object)?;
    let source = consume(&capsule, stream)?;
    let immutable =
        immutable || has_no_flag && source.stream.is_none() && is_immutable(source.data)?;
    Ok(Some(Source { read_only: source.read_only || immutable, ..source }))
}

/// Takes the tensor out of `capsule`. On failure it stays there, for the capsule to free.
fn consume(capsule: &Bound<'_, PyCapsule>, asked: Option<Stream>) -> PyResult<Source> {
    let versioned = capsule.is_valid_checked(Some(c"dltensor_versioned"));
    let (name, used) = match versioned {
        true => (c"dltensor_versioned", c"used_dltensor_versioned"),
        false => (c"dltensor", c"used_dltensor"),
    };
    let spent =
        || PyValueError::new_err("this capsule holds no DLPack tensor, or has been used already");
    let managed = capsule.pointer_checked(Some(name)).map_err(|_| spent())?;
    // SAFETY: a capsule of that name holds a managed tensor of that kind.
    let tensor =
        unsafe { dlpack_describe(managed.as_ptr().cast(), versioned) }.map_err(|error| {
            PyTypeError::new_err(format!("torch cannot take this DLPack tensor: {}", error.what()))
        })?;
    if tensor.copied {
        return Err(PyBufferError::new_err(
            "the DLPack producer gave a copy, so it cannot be shared",
        ));
    }
    // SAFETY: the capsule keeps it, and no Python code runs before the strides are copied.
    let (dtype, shape, strides) = unsafe { layout(&tensor) }?;
    let device = dlpack_device(tensor.device[0], tensor.device[1]).map_err(|error| {
        PyBufferError::new_err(format!("cannot share this DLPack tensor: {}", error.what()))
    })?;
    let itemsize = dtype.size();
    let in_bytes = |&step| (step as isize).saturating_mul(itemsize as isize);
    let strides = strides
        .map_or_else(|| row_major(&shape, itemsize), |steps| steps.iter().map(in_bytes).collect());
    let stream = match asked.filter(|stream| stream.device() == device) {
        None if !device.is_cpu() => Some(Stream::current(device)?),
        asked => asked,
    };
    // Starting CUDA runs Python code, so another thread may have taken it meanwhile.
    if !capsule.is_valid_checked(Some(name)) {
        return Err(spent());
    }
    // SAFETY: the name is static. Renaming a valid capsule cannot fail, and makes the tensor ours.
    let managed = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        DataPtr::from_ffi(tensor.bytes, 0)
    };
    let owners = SmallVec::from_buf([Owner::Managed(Box::new(managed))]);
    let (data, read_only) = (tensor.bytes.data, tensor.read_only);
    Ok(Source { data, shape, strides, itemsize, dtype: Ok(dtype), read_only, stream, owners })
}

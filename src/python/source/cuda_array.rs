//! `__cuda_array_interface__`, up to version 3.

#![expect(unsafe_code)]

use std::ptr;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::{
    PyAttributeError, PyBufferError, PyException, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rtorchptr_types::python::name;
use smallvec::SmallVec;

use super::description::{Owner, Reference, Source};
use super::items::row_major;
use super::ndarray;
use crate::cuda::Stream;
use crate::cuda::driver::Driver;
use crate::python::integers::Ints;
use crate::{Device, Error};

pub(super) fn source(object: &Bound<'_, PyAny>) -> PyResult<Option<Source>> {
    let py = object.py();
    let Some(interface) = object.getattr_opt(name!(py, "__cuda_array_interface__"))? else {
        return Ok(None);
    };
    let interface = interface.cast_into::<PyDict>()?;
    let fault = |fault: &str| PyValueError::new_err(format!("__cuda_array_interface__ {fault}"));
    let optional = |key| PyResult::Ok(interface.get_item(key)?.filter(|value| !value.is_none()));
    let required = |key| optional(key)?.ok_or_else(|| fault(&format!("has no {key:?}")));

    if optional("mask")?.is_some() {
        return Err(fault("has a mask, which a tensor cannot have"));
    }
    let descr = PyArrayDescr::new(py, required("typestr")?)?;
    let (dtype, itemsize) = (ndarray::dtype(&descr)?, descr.itemsize());
    let shape = required("shape")?.extract::<Ints>()?.unsigned("a size")?;
    let strides = match optional("strides")? {
        Some(strides) => strides.extract::<Ints>()?.0,
        None => row_major(&shape, itemsize),
    };
    if strides.len() != shape.len() {
        return Err(Error::StrideCount { dims: shape.len(), strides: strides.len() }.into());
    }
    let (address, read_only): (usize, Bound<'_, PyAny>) = required("data")?.extract()?;
    let read_only = read_only.is_truthy()?;
    let producer = optional("stream")?.map(|stream| stream.extract::<usize>()).transpose()?;
    if producer == Some(0) {
        return Err(fault("names stream 0, which is ambiguous and so forbidden"));
    }

    let data = ptr::with_exposed_provenance_mut(address);
    let owners = SmallVec::from_buf([Owner::Object(Reference::to(object))]);
    let mut source =
        Source { data, shape, strides, itemsize, dtype, read_only, stream: None, owners };
    Device::CUDA.start()?;
    let (driver, used) = (Driver::get()?, source.addresses());
    let device = match used.is_empty() {
        true => Some(Device::in_use()?),
        false => {
            driver.device_of(used.start).filter(|&it| driver.device_of(used.end - 1) == Some(it))
        }
    };
    let stream = Stream::current(device.ok_or_else(|| {
        PyBufferError::new_err(format!(
            "the array, at {used:#x?}, is not in memory that CUDA knows"
        ))
    })?)?;
    let own = stream.as_raw()?.addr().max(1);
    if let Some(producer) = producer.filter(|&producer| producer != own) {
        check_can_wait(stream)?;
        // SAFETY: the protocol has the producer keep this stream alive, and spells it as CUDA does.
        unsafe { driver.wait_for(stream, ptr::with_exposed_provenance_mut(producer)) }?;
    }
    source.stream = Some(stream);
    Ok(Some(source))
}

/// Whether `object` has this interface, and it does not call the memory writable.
///
/// JAX's raises an `AttributeError` for bfloat16 and float8, as if the array had none. Its class has.
pub(super) fn is_read_only(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, name) = (object.py(), name!(object.py(), "__cuda_array_interface__"));
    match object.getattr(name).and_then(|it| it.get_item("data")?.get_item(1)?.is_truthy()) {
        Err(error) if error.is_instance_of::<PyAttributeError>(py) => {
            object.get_type().hasattr(name)
        }
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(true),
        answer => answer,
    }
}

/// A capturing stream cannot wait for one outside the capture: asking would end the capture.
pub(super) fn check_can_wait(stream: Stream) -> PyResult<()> {
    match stream.is_capturing() {
        true => Err(PyRuntimeError::new_err(
            "the current stream is being captured, so it cannot wait for the array's producer. \
             Wrap the array before the capture",
        )),
        false => Ok(()),
    }
}

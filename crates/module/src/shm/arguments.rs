//! What queues and connections take and give.

#![expect(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rtorchptr::__private::Ints;
use rtorchptr::shm::Message;
use rtorchptr::{DType, Dims, Error, TensorPtr};

use crate::arguments::dtype_or_default;

/// Seconds, or `None` for no limit. As in `multiprocessing`, less than none is none.
pub(super) fn duration(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    if timeout.is_some_and(f64::is_nan) {
        return Err(PyValueError::new_err("timeout must be a number of seconds or None, not nan"));
    }
    Ok(timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.)).ok()))
}

pub(super) fn shape_and_dtype(
    py: Python<'_>,
    shape: Ints,
    dtype: Option<DType>,
) -> PyResult<(Dims, DType)> {
    Ok((shape.unsigned("a size")?, dtype_or_default(py, dtype)?))
}

pub(super) type Parts<'py> = (Vec<TensorPtr>, Bound<'py, PyBytes>);

pub(super) fn parts(py: Python<'_>, Message { tensors, data, .. }: Message) -> PyResult<Parts<'_>> {
    Ok((tensors, bytes(py, &data)?))
}

/// `PyBytes::new` would panic if there is no memory.
pub(super) fn bytes<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, data.len(), |bytes| {
        bytes.copy_from_slice(data);
        Ok(())
    })
}

/// Our own copy of a descriptor that Python has, closed on `exec` whether or not that one is.
pub(super) fn duplicate(fd: RawFd) -> PyResult<OwnedFd> {
    if fd < 0 {
        return Err(PyValueError::new_err(format!("{fd} is not a descriptor")));
    }
    // SAFETY: it is only duplicated, which fails if it is not open.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?)
}

/// The system's errors get their number and the path, as those of Python's own calls have.
pub(super) fn at(path: &Path) -> impl Fn(Error) -> PyErr {
    move |error| match &error {
        Error::Os { source, .. } if source.raw_os_error().is_some() => {
            let arguments = (source.raw_os_error(), error.to_string(), path.as_os_str().to_owned());
            PyOSError::new_err(arguments)
        }
        _ => error.into(),
    }
}

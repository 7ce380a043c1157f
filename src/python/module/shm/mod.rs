//! `rtorchptr.shm._native`. The Python package adds pickling, and the interfaces that users know.

mod connection;
mod queue;

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arguments::Ints;
use crate::python::torch;
use crate::shm::{self, Message};
use crate::tensor::region::Dense;
use crate::{DType, Dims, StoragePtr, TensorPtr};

#[pyo3::pymodule(name = "_native", module = "rtorchptr.shm", submodule, gil_used = true)]
pub(super) mod native {
    #[pymodule_export]
    use super::{
        ample_capacity,
        connection::{PyConnection, PyListener},
        empty, export_storage, import_storage, is_plain,
        queue::PyQueue,
    };
}

/// Seconds, or `None` for no limit. As in `multiprocessing`, less than none is none.
fn duration(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    if timeout.is_some_and(f64::is_nan) {
        return Err(PyValueError::new_err("timeout must be a number of seconds or None, not nan"));
    }
    Ok(timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.)).ok()))
}

fn shape_and_dtype(py: Python<'_>, shape: Ints, dtype: Option<DType>) -> PyResult<(Dims, DType)> {
    let default = || {
        torch::get(py)?.module.bind(py).call_method0(intern!(py, "get_default_dtype"))?.extract()
    };
    Ok((shape.unsigned("a size")?, dtype.map_or_else(default, Ok)?))
}

type Parts<'py> = (Vec<TensorPtr>, Bound<'py, PyBytes>);

fn parts(py: Python<'_>, Message { tensors, data }: Message) -> PyResult<Parts<'_>> {
    let fill = |bytes: &mut [u8]| {
        bytes.copy_from_slice(&data);
        Ok(())
    };
    Ok((tensors, PyBytes::new_with(py, data.len(), fill)?))
}

/// Our own copy of a descriptor that Python has, closed on `exec` whether or not that one is.
fn duplicate(fd: RawFd) -> PyResult<OwnedFd> {
    if fd < 0 {
        return Err(PyValueError::new_err(format!("{fd} is not a descriptor")));
    }
    // SAFETY: it is only duplicated, which fails if it is not open.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?)
}

/// A shared tensor outside any queue. As with `torch.empty`, its values are not set.
///
/// Every process that gets it shares it: by a fork, as an argument of a `Process`, or through any
/// queue or connection.
#[pyfunction]
#[pyo3(signature = (shape, dtype=None))]
fn empty(py: Python<'_>, shape: Ints, dtype: Option<DType>) -> PyResult<TensorPtr> {
    let (shape, dtype) = shape_and_dtype(py, shape, dtype)?;
    Ok(shm::empty(&shape, dtype)?)
}

/// A capacity that outlasts the machine's memory.
#[pyfunction]
fn ample_capacity() -> usize {
    shm::ample_capacity()
}

/// Whether a dtype, a shape, strides and bytes in host memory say all that there is to say of it.
#[pyfunction]
fn is_plain(tensor: TensorPtr) -> bool {
    Dense::of(&tensor).is_ok_and(|dense| dense.storage.device().is_cpu())
        && !tensor.names().is_ok_and(|names| names.iter().any(Option::is_some))
}

/// For a storage in an arena: a descriptor that holds it, which the caller closes, and its place.
#[pyfunction]
fn export_storage(storage: StoragePtr) -> PyResult<Option<(RawFd, [usize; 4])>> {
    Ok(shm::export(&storage)?.map(|(ticket, place)| (ticket.into_raw_fd(), place)))
}

/// The storage that was exported. This works once for each export.
#[pyfunction]
fn import_storage(fd: RawFd, place: [usize; 4]) -> PyResult<StoragePtr> {
    Ok(shm::import(duplicate(fd)?.as_fd(), place)?)
}

//! `rtorchptr.shm._native`. The Python package adds pickling, and the interfaces that users know.

mod arguments;
mod connection;
mod queue;

pub(super) use queue::prepare;

use std::os::fd::{AsFd, IntoRawFd, RawFd};

use pyo3::prelude::*;
use rtorchptr::__private::{Ints, dense_parts, export, import};
use rtorchptr::{DType, StoragePtr, TensorPtr, shm};

use self::arguments::{duplicate, shape_and_dtype};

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
    rtorchptr_arena::ample_capacity()
}

/// Whether a dtype, a shape, strides and bytes in host memory say all that there is to say of it.
#[pyfunction]
fn is_plain(tensor: TensorPtr) -> bool {
    dense_parts(&tensor).is_ok_and(|(storage, _)| storage.device().is_cpu())
        && !tensor.names().is_ok_and(|names| names.iter().any(Option::is_some))
}

/// For a storage in an arena: a descriptor that holds it, which the caller closes, and its place.
#[pyfunction]
fn export_storage(storage: StoragePtr) -> PyResult<Option<(RawFd, [usize; 4])>> {
    Ok(export(&storage)?.map(|(ticket, place)| (ticket.into_raw_fd(), place)))
}

/// The storage that was exported. This works once for each export.
#[pyfunction]
fn import_storage(fd: RawFd, place: [usize; 4]) -> PyResult<StoragePtr> {
    Ok(import(duplicate(fd)?.as_fd(), place)?)
}

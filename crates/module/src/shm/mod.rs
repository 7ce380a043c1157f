//! `rtorchptr.shm._native`. The Python package adds pickling, and the interfaces that users know.

mod arguments;
mod connection;
mod items;
mod kinds;
mod queue;
mod simple;
mod ticket;
mod weights;

pub(super) use queue::prepare;

use std::sync::Arc;

use pyo3::prelude::*;
use rtorchptr::__private::{Companion, Ints, bytes_in_arena};
use rtorchptr::{DType, StoragePtr, TensorPtr, shm};

use self::arguments::shape_and_dtype;

#[pyo3::pymodule(name = "_native", module = "rtorchptr.shm", submodule, gil_used = true)]
pub(super) mod native {
    #[pymodule_export]
    use super::{
        PyCompanion,
        connection::{PyConnection, PyListener},
        empty,
        items::Items,
        kinds::{check_is_leaf, is_in_arena, is_in_torchs_shared_memory, is_plain},
        populate,
        queue::PyQueue,
        ticket::{PyArrivedTicket, PyTicket},
        weights::{PyArrival, PyPublisher, PySubscriber, PyVersion},
    };
}

/// Keeps `owner` for as long as this lives, or any storage in an arena that is made meanwhile. If
/// another is being kept so already, that one stays in its place.
#[pyclass(name = "Companion", module = "rtorchptr.shm._native", frozen)]
struct PyCompanion {
    _shared: Arc<Companion>,
}

#[pymethods]
impl PyCompanion {
    #[new]
    fn new(owner: Py<PyAny>) -> Self {
        Self { _shared: Companion::get_or(owner) }
    }
}

/// A shared tensor outside any queue.
#[pyfunction]
#[pyo3(signature = (shape, dtype=None))]
fn empty(py: Python<'_>, shape: Ints, dtype: Option<DType>) -> PyResult<TensorPtr> {
    let (shape, dtype) = shape_and_dtype(py, shape, dtype)?;
    Ok(shm::empty(&shape, dtype)?)
}

/// Takes the memory for a storage in an arena now, since all of it is about to be written.
#[pyfunction]
fn populate(py: Python<'_>, storage: StoragePtr) {
    if let Some(bytes) = bytes_in_arena(&storage) {
        py.detach(|| bytes.populate());
    }
}

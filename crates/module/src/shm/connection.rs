//! What is under `rtorchptr.shm.Listener` and `Connection`. Dropping one closes it.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use pyo3::exceptions::PyEOFError;
use pyo3::prelude::*;
use rtorchptr::__private::Ints;
use rtorchptr::shm::{self, Connection, Listener};
use rtorchptr::{DType, Error, Size, TensorPtr};

use super::arguments::{Parts, at, duration, parts, shape_and_dtype};

/// A socket that accepts connections.
#[pyclass(name = "Listener", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyListener(Listener);

#[pymethods]
impl PyListener {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        shm::listen(&path).map(Self).map_err(at(&path))
    }

    fn accept(&self, timeout: Option<f64>) -> PyResult<PyConnection> {
        Ok(PyConnection(self.0.accept(duration(timeout)?)?))
    }

    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// One end of a connection.
#[pyclass(name = "Connection", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyConnection(Connection);

#[pymethods]
impl PyConnection {
    #[new]
    fn new(path: PathBuf, capacity: Size) -> PyResult<Self> {
        shm::connect(&path, capacity).map(Self).map_err(at(&path))
    }

    fn send(&self, tensors: Vec<TensorPtr>, data: &[u8], timeout: Option<f64>) -> PyResult<()> {
        Ok(self.0.send(&tensors, data, duration(timeout)?)?)
    }

    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Parts<'py>> {
        match self.0.recv(duration(timeout)?) {
            Err(end @ Error::Disconnected) => Err(PyEOFError::new_err(end.to_string())),
            received => parts(py, received?),
        }
    }

    fn empty_tensor(
        &self,
        py: Python<'_>,
        shape: Ints,
        dtype: Option<DType>,
        timeout: Option<f64>,
    ) -> PyResult<TensorPtr> {
        let (shape, dtype) = shape_and_dtype(py, shape, dtype)?;
        Ok(self.0.empty_tensor(&shape, dtype, duration(timeout)?)?)
    }

    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

//! What is under `rtorchptr.shm.Publisher` and `Subscriber`. Dropping one closes it.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use rtorchptr::__private::VersionId;
use rtorchptr::TensorPtr;
use rtorchptr::shm::{Publisher, Subscriber};

use super::arguments::{at, duration};

/// Offers versions of some weights.
#[pyclass(name = "Publisher", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyPublisher(Publisher);

#[pymethods]
impl PyPublisher {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Publisher::new(&path).map(Self).map_err(at(&path))
    }

    fn publish(&self, weights: Vec<(String, TensorPtr)>, number: Option<u64>) -> PyResult<u64> {
        Ok(number.map_or_else(|| self.0.publish(&weights), |it| self.0.publish_as(it, &weights))?)
    }
}

/// Which version something came from.
#[pyclass(name = "Version", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyVersion {
    id: VersionId,
    #[pyo3(get)]
    number: u64,
}

/// Follows a publisher.
#[pyclass(name = "Subscriber", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PySubscriber(Subscriber);

#[pymethods]
impl PySubscriber {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Subscriber::new(&path).map(Self).map_err(at(&path))
    }

    fn is_newest(&self, version: &PyVersion) -> bool {
        version.id.is_newest(&self.0)
    }

    fn latest<'py>(&self, py: Python<'py>) -> PyResult<Option<(PyVersion, Bound<'py, PyDict>)>> {
        let Some(weights) = self.0.latest()? else { return Ok(None) };
        let version = PyVersion { id: VersionId::of(&weights), number: weights.number() };
        Ok(Some((version, weights.tensors().iter().map(|(name, it)| (name, it)).into_py_dict(py)?)))
    }

    fn wait(&self, timeout: Option<f64>) -> PyResult<bool> {
        Ok(self.0.wait(duration(timeout)?)?)
    }

    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

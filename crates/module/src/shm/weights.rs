//! What is under `rtorchptr.shm.Publisher` and `Subscriber`. Dropping one closes it.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use rtorchptr::__private::{Arrival, VersionId};
use rtorchptr::shm::{Publisher, Subscriber};
use rtorchptr::{StoragePtr, TensorPtr};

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
pub(super) struct PyVersion(VersionId);

/// Some of a model's tensors, each with the storage that it had.
type Replaced<'py> = Vec<(Bound<'py, PyAny>, StoragePtr)>;

/// A version, which this keeps alive.
#[pyclass(name = "Arrival", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyArrival(Arrival);

#[pymethods]
impl PyArrival {
    #[getter]
    fn version(&self) -> PyVersion {
        PyVersion(self.0.id.clone())
    }

    #[getter]
    fn number(&self) -> u64 {
        self.0.number()
    }

    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.weights()?.tensors().iter().map(|(name, it)| (name, it)).into_py_dict(py)
    }

    /// Switches a model's tensors if only their bytes would change. It gives those that may be in use, each
    /// with the storage that it had.
    #[expect(unsafe_code)]
    fn give_to<'py>(&self, model: &Bound<'py, PyDict>) -> PyResult<Option<Replaced<'py>>> {
        let items = Vec::from_iter(model.iter());
        let tensors = items.iter().map(|(name, it)| Ok((name.extract()?, it.extract()?)));
        let tensors: Vec<(&str, TensorPtr)> = tensors.collect::<PyResult<_>>()?;
        // SAFETY: this is what `tensor.data = new` does, under the GIL as that is. An operator has a
        // reference to what it reads, and the caller keeps the old storages of those.
        let Some(replaced) = (unsafe { self.0.give_to(&tensors) }) else { return Ok(None) };
        drop(tensors);
        let is_in_use = |it: &Bound<'_, PyAny>| {
            // Beside its object's and this handle's.
            it.extract::<TensorPtr>().is_ok_and(|it| it.use_count() > 2)
        };
        let pairs =
            items.into_iter().zip(replaced).filter_map(|((_, tensor), old)| Some((tensor, old?)));
        Ok(Some(pairs.filter(|(tensor, _)| is_in_use(tensor)).collect()))
    }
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
        version.0.is_newest(&self.0)
    }

    fn latest(&self) -> PyResult<Option<PyArrival>> {
        Ok(Arrival::at(&self.0)?.map(PyArrival))
    }

    fn wait(&self, timeout: Option<f64>) -> PyResult<bool> {
        Ok(self.0.wait(duration(timeout)?)?)
    }

    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

//! The queue of tensors and bytes under `rtorchptr.shm.Queue`.

use std::os::fd::{AsRawFd, RawFd};

use pyo3::prelude::*;
use rtorchptr::__private::{Ints, elastic_queue, growing_queue, park_if_ended};
use rtorchptr::shm::{Message, Queue};
use rtorchptr::{DType, Error, Size, TensorPtr};

use super::arguments::{Parts, bytes, duplicate, duration, parts, shape_and_dtype};
use super::kinds::plain;
use super::simple::{Encoded, decode};

pyo3::import_exception!(queue, Empty);
pyo3::import_exception!(queue, Full);

/// Finds the classes that a queue raises.
pub(crate) fn prepare(py: Python<'_>) {
    py.get_type::<Empty>();
    py.get_type::<Full>();
}

/// Raises `new` for a timeout of ours. One that a signal handler raised stays as it is.
fn timeout_as(new: fn(String) -> PyErr) -> impl Fn(Error) -> PyErr {
    move |error| match error {
        Error::TimedOut(message) => new(message),
        other => other.into(),
    }
}

/// A queue of tensors and bytes.
#[pyclass(name = "Queue", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyQueue(Queue);

#[pymethods]
impl PyQueue {
    #[new]
    fn new(maxsize: usize, capacity: Option<Size>) -> PyResult<Self> {
        Ok(Self(capacity.map_or_else(|| elastic_queue(maxsize), |it| Queue::new(maxsize, it))?))
    }

    /// One that takes as much memory as it needs.
    #[staticmethod]
    fn growing() -> PyResult<Self> {
        Ok(Self(growing_queue()?))
    }

    #[staticmethod]
    fn from_fds(fds: [RawFd; 3]) -> PyResult<Self> {
        let [a, b, c] = fds.map(duplicate);
        Ok(Self(Queue::from_fds([a?, b?, c?])?))
    }

    fn fds(&self) -> [RawFd; 3] {
        self.0.as_fds().map(|fd| fd.as_raw_fd())
    }

    fn put(&self, tensors: Vec<TensorPtr>, data: &[u8], timeout: Option<f64>) -> PyResult<()> {
        self.0.put(&tensors, data, duration(timeout)?).map_err(timeout_as(Full::new_err))
    }

    fn get<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Parts<'py>> {
        parts(py, self.0.get(duration(timeout)?).map_err(timeout_as(Empty::new_err))?)
    }

    /// Puts `item` if it needs no pickle, and returns whether that was so.
    fn put_simple(&self, item: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<bool> {
        let Some(Encoded { tensors, data, .. }) = Encoded::new(item) else { return Ok(false) };
        let tensors = tensors.iter().map(plain);
        let Some(tensors) = tensors.collect::<PyResult<Option<_>>>()? else { return Ok(false) };
        self.put(tensors, &data, timeout).map(|()| true)
    }

    /// The oldest item. If it has a pickle, it is `join(tensors, data)`.
    fn get_item<'py>(
        &self,
        timeout: Option<f64>,
        join: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, message) = (join.py(), self.0.get(duration(timeout)?));
        let Message { tensors, data, .. } = message.map_err(timeout_as(Empty::new_err))?;
        let tensors = tensors.into_iter().map(|tensor| tensor.into_pyobject(py));
        let tensors = tensors.collect::<PyResult<Vec<_>>>()?;
        let unpickle = || join.call1((&tensors, bytes(py, &data)?));
        // Even a simple item can start a collection, which runs Python code.
        park_if_ended(|| decode(py, &tensors, &data).unwrap_or_else(unpickle))
    }

    fn empty_tensor(
        &self,
        py: Python<'_>,
        shape: Ints,
        dtype: Option<DType>,
        timeout: Option<f64>,
    ) -> PyResult<TensorPtr> {
        let (shape, dtype) = shape_and_dtype(py, shape, dtype)?;
        self.0.empty_tensor(&shape, dtype, duration(timeout)?).map_err(timeout_as(Full::new_err))
    }

    fn qsize(&self) -> usize {
        self.0.len()
    }

    fn full(&self) -> bool {
        self.0.is_full()
    }
}

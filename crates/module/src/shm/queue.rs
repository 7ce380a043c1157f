//! The queue of tensors and bytes under `rtorchptr.shm.Queue`.

use std::os::fd::{AsRawFd, RawFd};

use pyo3::prelude::*;
use rtorchptr::__private::Ints;
use rtorchptr::shm::Queue;
use rtorchptr::{DType, Error, Size, TensorPtr};

use super::arguments::{Parts, duplicate, duration, parts, shape_and_dtype};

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
    fn new(maxsize: usize, capacity: Size) -> PyResult<Self> {
        Ok(Self(Queue::new(maxsize, capacity)?))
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

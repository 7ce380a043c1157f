//! Tensors over memory that Rust owns.

use pyo3::prelude::*;
use rtorchptr::{DType, DataPtr, Geometry, Pool, TensorPtr};

fn floats(bytes: DataPtr) -> PyResult<TensorPtr> {
    let geometry = Geometry::contiguous(DType::F32, &[bytes.nbytes() / 4])?;
    Ok(TensorPtr::from_data_ptr(bytes, &geometry)?)
}

/// `values`, with an owner that holds `companion` until it is dropped.
#[pyfunction]
#[pyo3(signature = (values, companion=None))]
pub fn owned(values: Vec<f32>, companion: Option<Py<PyAny>>) -> PyResult<TensorPtr> {
    floats(DataPtr::with_deleter(values, |_| drop(companion)))
}

#[pyfunction]
pub fn shared(bytes: Vec<u8>, dtype: DType, shape: Vec<usize>) -> PyResult<TensorPtr> {
    Ok(TensorPtr::from_shared(bytes, dtype, &shape)?)
}

#[pyfunction]
pub fn panicking() -> PyResult<TensorPtr> {
    floats(DataPtr::with_deleter(vec![0f32], |_| panic!("the owner is upset")))
}

/// Calls `callback` from inside a Rust frame, where PyO3 believes that it holds the GIL.
#[pyfunction]
pub fn call(callback: Bound<'_, PyAny>) -> PyResult<()> {
    callback.call0().map(drop)
}

#[pyclass(frozen)]
#[derive(Debug)]
pub struct Batches(Pool<f32>);

#[pymethods]
impl Batches {
    #[new]
    fn new(len: usize) -> Self {
        Self(Pool::new(len, 2))
    }

    fn take(&self) -> PyResult<TensorPtr> {
        floats(DataPtr::from_owner(self.0.take()?))
    }

    fn idle(&self) -> usize {
        self.0.idle()
    }
}

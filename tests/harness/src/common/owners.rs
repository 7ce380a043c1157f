//! Tensors over memory that Rust owns.

use pyo3::prelude::*;
use rtorchptr::{DType, Pool, TensorPtr};

/// Floats, and something that is dropped after them.
struct With<T>(Vec<f32>, T);

impl<T> AsMut<[f32]> for With<T> {
    fn as_mut(&mut self) -> &mut [f32] {
        &mut self.0
    }
}

struct Upset;

impl Drop for Upset {
    fn drop(&mut self) {
        panic!("the owner is upset");
    }
}

/// `values`, with an owner that holds `companion` until it is dropped.
#[pyfunction]
#[pyo3(signature = (values, companion=None, shape=None))]
pub fn owned(
    values: Vec<f32>,
    companion: Option<Py<PyAny>>,
    shape: Option<Vec<usize>>,
) -> PyResult<TensorPtr> {
    let shape = shape.unwrap_or(vec![values.len()]);
    Ok(TensorPtr::from_owner(With(values, companion), &shape)?)
}

#[pyfunction]
pub fn shared(bytes: Vec<u8>, dtype: DType, shape: Vec<usize>) -> PyResult<TensorPtr> {
    Ok(TensorPtr::from_shared(bytes, dtype, &shape)?)
}

#[pyfunction]
pub fn panicking() -> PyResult<TensorPtr> {
    Ok(TensorPtr::from_owner(With(vec![0.], Upset), &[1])?)
}

/// Calls `callback` from inside a Rust frame, where PyO3 believes that it holds the GIL.
#[pyfunction]
pub fn call(callback: Bound<'_, PyAny>) -> PyResult<()> {
    callback.call0().map(drop)
}

/// Makes a tensor on a thread, which is waited for with the GIL held or without.
#[pyfunction]
pub fn owned_on_a_thread(py: Python<'_>, detached: bool) -> PyResult<TensorPtr> {
    let make = || std::thread::spawn(|| TensorPtr::from_owner([1f32], &[1])).join();
    Ok(if detached { py.detach(make) } else { make() }.expect("no panic")?)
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
        let buffer = self.0.take()?;
        let len = buffer.len();
        Ok(buffer.into_tensor(&[len])?)
    }

    fn idle(&self) -> usize {
        self.0.idle()
    }
}

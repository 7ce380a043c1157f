//! Functions of three tensors for `benches/test_speed.py` to call, and the C++ peer of
//! `benches/pointers.rs`.

use rtorchptr::{TensorPtr, WeakTensorPtr};

// Each pointer has the layout of its c10 twin.
unsafe extern "C" {
    /// Copies and destroys a `c10::intrusive_ptr`, `times` times.
    pub safe fn peer_clone(tensor: &TensorPtr, times: u64);
    /// Locks a `c10::weak_intrusive_ptr` and destroys the result, `times` times.
    pub safe fn peer_lock(weak: &WeakTensorPtr, times: u64);
}

#[pyo3::pymodule]
mod probe {
    use pyo3::exceptions::PyTypeError;
    use pyo3::prelude::*;
    use rtorchptr::TensorRef;

    #[pyfunction]
    fn empty(_a: &Bound<'_, PyAny>, _b: &Bound<'_, PyAny>, _c: &Bound<'_, PyAny>) -> i64 {
        0
    }

    #[pyfunction]
    fn ours(a: TensorRef<'_>, b: TensorRef<'_>, c: TensorRef<'_>) -> PyResult<usize> {
        Ok(a.numel()? + b.numel()? + c.numel()?)
    }

    #[pyfunction]
    fn ours_sizes(a: TensorRef<'_>, b: TensorRef<'_>, c: TensorRef<'_>) -> PyResult<usize> {
        Ok(a.sizes()?[0] + b.sizes()?[0] + c.sizes()?[0])
    }

    #[pyfunction]
    fn tch(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>, c: &Bound<'_, PyAny>) -> PyResult<usize> {
        let numel = |object: &Bound<'_, PyAny>| {
            // SAFETY: it is a live object, and we hold the GIL.
            let tensor = unsafe { ::tch::Tensor::pyobject_unpack(object.as_ptr().cast()) };
            tensor
                .ok()
                .flatten()
                .map(|it| it.numel())
                .ok_or_else(|| PyTypeError::new_err("no tensor"))
        };
        Ok(numel(a)? + numel(b)? + numel(c)?)
    }
}

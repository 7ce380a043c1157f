//! `rtorchptr.cuda._native`.

mod checker;
mod recorder;

#[pyo3::pymodule(name = "_native", module = "rtorchptr.cuda", submodule, gil_used = true)]
pub(super) mod native {
    use pyo3::prelude::*;
    use rtorchptr::__private::{self as engine, CopyChecker, Ints};
    use rtorchptr::cuda::{self, Stream};
    use rtorchptr::{DType, Size, TensorPtr};

    #[pymodule_export]
    use super::checker::Checker;
    #[pymodule_export]
    use super::recorder::Recorder;
    use crate::arguments::{AnyTensor, dtype_or_default};

    /// Keeps the memory of `t` until the work that is queued on `stream` when it is let go has
    /// finished. That memory may be wrapped or torch's own, on a device or pinned.
    #[pyfunction]
    fn record_stream(t: AnyTensor, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        // With no GPU there is no good argument to give, so say that first.
        let or_no_gpu = |error| cuda::init().map_or_else(PyErr::from, |_| error);
        Ok(cuda::record_stream(&t.0, stream.extract::<Stream>().map_err(or_no_gpu)?)?)
    }

    /// A tensor in pinned memory, which takes its own size rounded up to a page.
    ///
    /// A `non_blocking` copy keeps the memory alive until it has finished. A forked child shares it.
    #[pyfunction]
    #[pyo3(signature = (shape, *, dtype=None))]
    fn pinned_empty(py: Python<'_>, shape: Ints, dtype: Option<DType>) -> PyResult<TensorPtr> {
        let tensor = cuda::pinned_empty(dtype_or_default(py, dtype)?, &shape.unsigned("a size")?)?;
        let bytes = tensor.storage()?.data_ptr()?;
        CopyChecker::pinned(bytes.address, bytes.nbytes);
        Ok(tensor)
    }

    /// How often the polling thread has looked at every release that waits for a stream.
    #[pyfunction]
    fn polling_rounds() -> u64 {
        engine::polling_rounds()
    }

    /// The bytes of wrapped and pinned memory that has been let go, and still waits for a stream.
    #[pyfunction]
    fn pending_bytes() -> usize {
        cuda::pending_bytes()
    }

    /// Makes wrapping and pinning wait while `pending_bytes()` is above `size`, which is 1 GiB at
    /// first. `None` is no limit. Returns the limit that there was.
    ///
    /// >>> before = rp.cuda.set_pending_limit("256 MiB")
    /// >>> rp.cuda.set_pending_limit(before)
    /// 268435456
    #[pyfunction]
    #[pyo3(signature = (size, /))]
    fn set_pending_limit(size: Option<Size>) -> Option<usize> {
        cuda::set_pending_limit(size).map(|size| size.0)
    }
}

//! `rtorchptr.cuda._native`.

mod recorder;

#[pyo3::pymodule(name = "_native", module = "rtorchptr.cuda", submodule, gil_used = true)]
pub(super) mod native {
    use pyo3::prelude::*;
    use rtorchptr::__private::Ints;
    use rtorchptr::cuda::{self, Stream};
    use rtorchptr::{DType, TensorPtr};

    #[pymodule_export]
    use super::recorder::Recorder;
    use crate::arguments::{AnyTensor, dtype_or_default};

    /// Keeps the memory of `t` until the work that is queued on `stream` when it is let go has
    /// finished. That memory may be wrapped or torch's own, on a device or pinned.
    #[pyfunction]
    fn record_stream(t: AnyTensor, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        // With no GPU there is no good argument to give, so say that first.
        cuda::init()?;
        Ok(cuda::record_stream(&t.0, stream.extract::<Stream>()?)?)
    }

    /// A tensor in pinned memory, which takes its own size rounded up to a page.
    ///
    /// A `non_blocking` copy keeps the memory alive until it has finished.
    #[pyfunction]
    #[pyo3(signature = (shape, *, dtype=None))]
    fn pinned_empty(py: Python<'_>, shape: Ints, dtype: Option<DType>) -> PyResult<TensorPtr> {
        Ok(cuda::pinned_empty(dtype_or_default(py, dtype)?, &shape.unsigned("a size")?)?)
    }
}

//! Calling Python from a thread of Rust's, and loading the package early.

use pyo3::prelude::*;

use crate::{Result, table};

/// Imports torch and the `rtorchptr` package now, as the first call into this crate does anyway.
///
/// # Errors
/// An `ImportError` that says what to install.
pub fn init(py: Python<'_>) -> PyResult<()> {
    table::load(py).map(drop)
}

/// As `Python::attach`, but Python's exit waits until `f` has returned.
///
/// Otherwise a thread that is inside a model at Ctrl-C aborts the process. So keep `f` to one batch,
/// and leave your loop when this fails. A second Ctrl-C ends the process without waiting.
///
/// ```no_run
/// # use pyo3::prelude::*;
/// # use rtorchptr_ext::TensorPtr;
/// fn infer(model: &Py<PyAny>, batch: TensorPtr) -> PyResult<TensorPtr> {
///     let _mode = rtorchptr_ext::inference_mode();
///     rtorchptr_ext::python::attach(|py| model.bind(py).call1((batch,))?.extract())?
/// }
/// ```
///
/// # Errors
/// If Python is not running, or has begun to exit. `f` is then dropped without being called.
pub fn attach<R>(f: impl FnOnce(Python<'_>) -> R) -> Result<R> {
    table::attach(f)
}

//! Calling Python from a thread of Rust's.

use pyo3::prelude::*;

use crate::runtime::{gil, shutdown};
use crate::{Error, Result};

/// As `Python::attach`, but Python's exit waits until `f` has returned.
///
/// Otherwise Python ends the thread where it next takes the GIL, and inside a model that aborts the
/// process. So keep `f` to one batch, and leave your loop when this fails. A second Ctrl-C ends the
/// process without waiting.
///
/// ```no_run
/// # use pyo3::prelude::*;
/// # use rtorchptr::TensorPtr;
/// fn infer(model: &Py<PyAny>, batch: TensorPtr) -> PyResult<TensorPtr> {
///     let _mode = rtorchptr::inference_mode();
///     rtorchptr::python::attach(|py| model.bind(py).call1((batch,))?.extract())?
/// }
/// ```
///
/// # Errors
/// If Python is not running, or has begun to exit. `f` is then dropped without being called.
pub fn attach<R>(f: impl FnOnce(Python<'_>) -> R) -> Result<R> {
    let attached = || shutdown::hold_back(|| Python::try_attach(f));
    gil::attach(attached).flatten().flatten().ok_or(Error::NoInterpreter)
}

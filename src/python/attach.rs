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
    attach_for_other(|| Python::try_attach(f))?.ok_or(Error::NoInterpreter)
}

/// As [`attach`], for a library that has its own PyO3. Ours is not told, since it would go on
/// thinking that this thread has the GIL when that one has let go.
pub fn attach_for_other<R>(f: impl FnOnce() -> R) -> Result<R> {
    gil::call_python(|| shutdown::hold_back(f).ok_or(Error::NoInterpreter))
}

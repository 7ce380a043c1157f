//! Setting up, at import, what PyO3 and rust-numpy would set up on first use.
//!
//! They do that under a lock and without the GIL, so a child that another thread forks just then
//! hangs at the same call. rust-numpy also panics if Ctrl-C arrives meanwhile.

use pyo3::exceptions::{PyImportError, PyTypeError};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Returns whether numpy is installed.
pub(super) fn prepare(py: Python<'_>) -> PyResult<bool> {
    let class = py.get_type::<PanicException>();
    class.name()?;
    class.qualname()?;
    class.module()?;
    class.fully_qualified_name()?;
    PyTypeError::new_err(()).add_note(py, "")?;
    PyTuple::empty(py).try_iter()?.size_hint();
    PyTuple::empty(py).extract::<Vec<u8>>()?;

    match numpy::get_array_module(py) {
        Err(error) if error.is_instance_of::<PyImportError>(py) => return Ok(false),
        result => result?,
    };
    numpy::npyffi::is_numpy_2(py);
    Ok(true)
}

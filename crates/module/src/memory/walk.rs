//! The steps of `holders` that no other Python thread may come between.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rtorchptr_types::python::name;

/// What `gc.get_objects` gives, without tuples. One that another thread is still building cannot be
/// resized while anyone else refers to it.
#[pyfunction]
pub(super) fn objects(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let mut all: Vec<Bound<'_, PyAny>> = py.import("gc")?.call_method0("get_objects")?.extract()?;
    all.retain(|object| !object.is_exact_instance_of::<PyTuple>());
    Ok(all)
}

/// The tensors behind one `_raw_saved_` attribute of an autograd node, or none while `backward` runs.
///
/// The attribute gives bare pointers into the node, which the engine frees without the GIL.
#[pyfunction]
pub(super) fn saved_tensors<'py>(
    node: &Bound<'py, PyAny>,
    name: &str,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = node.py();
    if is_in_backward(py)? {
        return Ok(Vec::new());
    }
    let saved = node.getattr(name)?;
    let all =
        saved.cast::<PyTuple>().map_or_else(|_| vec![saved.clone()], |all| all.iter().collect());
    all.iter().filter(|one| !one.is_none()).map(|one| one.getattr(name!(py, "data"))).collect()
}

fn is_in_backward(py: Python<'_>) -> PyResult<bool> {
    let threads = py.import("sys")?.call_method0("_current_frames")?.cast_into::<PyDict>()?;
    for mut frame in threads.values() {
        while !frame.is_none() {
            let function = frame.getattr(name!(py, "f_code"))?.getattr(name!(py, "co_name"))?;
            if function.eq(name!(py, "_engine_run_backward"))? {
                return Ok(true);
            }
            frame = frame.getattr(name!(py, "f_back"))?;
        }
    }
    Ok(false)
}

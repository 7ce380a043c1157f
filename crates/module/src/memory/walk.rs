//! The steps of `holders` that no other Python thread may come between.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rtorchptr::__private::find_symbol;
use rtorchptr_types::python::{expected, name};

use super::offsets::Offsets;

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

/// Whether any thread is.
#[pyfunction]
pub(super) fn is_in_backward(py: Python<'_>) -> PyResult<bool> {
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

type Variable<'py> = (String, Bound<'py, PyAny>);

/// The variables of a function's frame, or `None` if `f_locals` is the way to them.
///
/// Before Python 3.13 that leaves a copy in the frame, which would keep a deleted tensor alive.
#[pyfunction]
pub(super) fn variables<'py>(frame: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Variable<'py>>>> {
    let py = frame.py();
    if Some(frame.get_type_ptr().cast()) != find_symbol(c"PyFrame_Type") {
        return Err(expected("a frame", frame.as_borrowed()));
    }
    let Some(offsets) = Offsets::of(py).filter(|_| py.version_info() < (3, 13)) else {
        return Ok(None);
    };
    let code = frame.getattr("f_code")?;
    let name = |slot: usize| code.call_method1("_varname_from_oparg", (slot,))?.extract::<String>();
    let names: Vec<_> = (0..).map_while(|slot| name(slot).ok()).collect();
    // SAFETY: the code has a variable for each of those names.
    let values = unsafe { offsets.locals(frame, names.len()) };
    Ok(Some(
        names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect(),
    ))
}

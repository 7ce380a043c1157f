//! numpy's protocols for objects that are not its arrays: `__array_interface__` and `__array__`.

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use rtorchptr_types::python::{class_name, name};

use super::bases::{base_of, fields, is_flagged_read_only};
use super::description::Source;
use super::missing::check_mask;
use super::ndarray;
use super::refusal::{Attempt, Refusal, ignoring_failure};
use crate::DType;
use crate::python::torch::has_numpy;

pub(super) type Array<'py> = Bound<'py, PyUntypedArray>;

/// The memory that `__array_interface__` describes. If it is read-only it may be a snapshot, as
/// Pillow's is: no write could have reached the object anyway.
pub(super) fn interface_source(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let Some(array) = by_interface(object)? else { return Ok(None) };
    let source = ndarray::source(&array)?;
    if !source.read_only {
        check_is_own(object, &source, by_interface(object)?)?;
    }
    // Pillow's true is 255, and torch's kernels take a bool to be 0 or 1.
    if source.dtype == Ok(DType::Bool)
        && base_of(&array).is_some_and(|base| base.is_instance_of::<PyBytes>())
    {
        let bytes = array.call_method1("view", ("u1",))?;
        let bools = bytes.call_method1("astype", ("?",))?.cast_into()?;
        return Ok(Some(Source { read_only: true, ..ndarray::source(&bools)? }));
    }
    Ok(Some(source))
}

/// The memory of the array that `__array__` gives, unless that is a copy.
pub(super) fn method_source(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let Some(array) = by_method_without_copy(object)? else { return Ok(None) };
    let source = ndarray::source(&array)?;
    check_is_own(object, &source, by_method_without_copy(object)?)?;
    Ok(Some(source))
}

/// Whether `object` gives the memory at `data` to numpy as read-only.
pub(super) fn calls_read_only(object: &Bound<'_, PyAny>, data: *mut u8) -> Result<bool, Refusal> {
    for ask in [by_interface, by_method_without_copy] {
        if let Some(array) = ignoring_failure(object.py(), ask(object))?
            && fields(&array).data.cast() == data
        {
            return Ok(is_flagged_read_only(&array));
        }
    }
    Ok(false)
}

/// Many objects copy though they are told not to. Two copies that live at once have two addresses.
fn check_is_own(
    object: &Bound<'_, PyAny>,
    source: &Source,
    again: Option<Array<'_>>,
) -> Result<(), Refusal> {
    match again {
        Some(again) if again.is_empty() || fields(&again).data.cast() == source.data => Ok(()),
        _ => Err(needs_copy(object, None)?),
    }
}

fn needs_copy(object: &Bound<'_, PyAny>, cause: Option<PyErr>) -> PyResult<Refusal> {
    let error = PyValueError::new_err(format!(
        "this {} can give its values only as a copy. Convert it first, as wrap(obj, copy=None) does",
        class_name(object)?
    ));
    error.set_cause(object.py(), cause);
    Ok(Refusal::needs_copy(error))
}

pub(super) fn by_interface<'py>(object: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
    let py = object.py();
    let key = name!(py, "__array_interface__");
    let interface = object.getattr_opt(key).map_err(Refusal::declined)?;
    let Some(interface) = interface.filter(|_| has_numpy(py)) else { return Ok(None) };
    let interface = interface.cast_into::<PyDict>()?.copy()?;
    let has = |key| PyResult::Ok(interface.get_item(key)?.is_some_and(|value| !value.is_none()));
    if has("mask")? {
        let message = "__array_interface__ has a mask, which a tensor cannot have";
        return Err(Refusal::for_good(PyValueError::new_err(message)));
    }
    if !has("data")? {
        interface.set_item("data", object)?;
    }
    // Given the object itself, numpy would choose its own protocol. The array keeps this alive.
    let stand_in = py.import("types")?.call_method0(name!(py, "SimpleNamespace"))?;
    stand_in.setattr(key, interface)?;
    stand_in.setattr(name!(py, "owner"), object)?;
    Ok(Some(as_array(&stand_in)?))
}

/// What `__array__` gives when it may copy.
pub(super) fn by_method<'py>(object: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
    let Some(method) = method(object)? else { return Ok(None) };
    unmasked(method.call0().map_err(Refusal::declined)?).map(Some)
}

fn by_method_without_copy<'py>(object: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
    let py = object.py();
    let Some(method) = method(object)? else { return Ok(None) };
    match method.call((), Some(&[(name!(py, "copy"), false)].into_py_dict(py)?)) {
        Ok(array) => unmasked(array).map(Some),
        // One from before numpy 2 has no such argument.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => by_method(object),
        // The protocol says `ValueError`, but polars raises another, and other faults raise that one.
        Err(error) => {
            let refusal = Refusal::declined(error).unless_final(py)?;
            let is_about_copy = refusal.error.value(py).to_string().to_lowercase().contains("copy");
            Err(if is_about_copy { needs_copy(object, Some(refusal.error))? } else { refusal })
        }
    }
}

fn method<'py>(object: &Bound<'py, PyAny>) -> Attempt<Bound<'py, PyAny>> {
    let method = object.getattr_opt(name!(object.py(), "__array__")).map_err(Refusal::declined)?;
    Ok(method.filter(|_| has_numpy(object.py())))
}

fn unmasked(answer: Bound<'_, PyAny>) -> Result<Array<'_>, Refusal> {
    let Ok(array) = answer.cast() else {
        let message = format!("__array__ gave a {}, not a numpy array", class_name(&answer)?);
        return Err(PyTypeError::new_err(message).into());
    };
    check_mask(array)?;
    Ok(array.clone())
}

/// `numpy.asarray`.
pub(super) fn as_array<'py>(object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    let py = object.py();
    Ok(py.import("numpy")?.call_method1(name!(py, "asarray"), (object,))?.cast_into()?)
}

//! Converting an object whose memory cannot be shared, where the caller allows a copy.

use numpy::prelude::*;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use rtorchptr_types::python::{class_name, name};

use super::array_like::{self, Array};
use super::classes::{Class, Pandas, has_attribute};
use super::description::Source;
use super::export::is_exporter;
use super::refusal::{Attempt, Cause, Refusal, ignoring_failure};
use super::{arrow, bases, ndarray, protocols, tables};
use crate::DType;

/// Numbers for a tensor that may be a copy.
#[allow(missing_debug_implementations, reason = "it is only ever passed on")]
pub struct Converted {
    /// Where they are.
    pub source: Source,
    /// Whether nobody else has them.
    pub is_fresh: bool,
}

/// The values of an object that has met with `refusal`, to be read as `dtype` from `offset` on.
pub(super) fn convert(
    object: &Bound<'_, PyAny>,
    refusal: Refusal,
    dtype: Option<DType>,
    offset: usize,
) -> Result<Converted, Refusal> {
    let refusal = refusal.unless_final(object.py())?;
    match attempt(object, dtype, offset) {
        Ok(Some(converted)) => Ok(converted),
        Ok(None) if refusal.cause == Cause::NeedsCopy => {
            let class = class_name(object)?;
            let note =
                format!("Even copy=None cannot convert this {class}, which has no __array__");
            refusal.error.add_note(object.py(), note)?;
            Err(refusal)
        }
        Ok(None) => Err(refusal),
        // That a copy is needed is no longer the trouble.
        Err(failure) if refusal.cause == Cause::NeedsCopy => Err(failure),
        Err(failure) => failure.unless_final(object.py()).and(Err(refusal)),
    }
}

fn attempt(object: &Bound<'_, PyAny>, dtype: Option<DType>, offset: usize) -> Attempt<Converted> {
    if (is_other_array_like(object)? || is_series_over_arrow(object)?)
        && let Some(source) = arrow::conversion::joined(object)?
    {
        return Ok(Some(Converted { source, is_fresh: true }));
    }
    let Some(array) = to_array(object)? else { return Ok(None) };
    let descr = array.dtype();
    if descr.has_object() {
        return Err(PyTypeError::new_err(format!(
            "numpy makes Python objects of this {}, since its values have no one numeric type. \
             Select or cast them first",
            class_name(object)?
        ))
        .into());
    }
    // Items that are to be cut up have no one right value in another byte order.
    let size = descr.itemsize();
    let is_cut_up = dtype.is_some_and(|it| it.size() != size) || !offset.is_multiple_of(size);
    let is_fresh = !descr.getattr("isnative")?.is_truthy()?;
    if is_fresh && is_cut_up {
        return Err(Refusal::for_good(PyValueError::new_err(format!(
            "the source's byte order (dtype {descr}) is not this machine's, so its items cannot be \
             cut up. Convert it first, with numpy's astype"
        ))));
    }
    let array = if is_fresh {
        let native = descr.call_method1("newbyteorder", ("=",))?;
        array.call_method1("astype", (native, "C"))?.cast_into()?
    } else {
        array
    };
    Ok(Some(Converted { source: ndarray::source(&array)?, is_fresh }))
}

fn to_array<'py>(object: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
    let py = object.py();
    if let Some(array) = bases::as_array(object) {
        return Ok(Some(array.clone()));
    }
    let by_buffer = || Ok(Some(array_like::as_array(PyMemoryView::from(object)?.as_any())?));
    if is_exporter(object)
        && let Some(array) = ignoring_failure(py, by_buffer())?
        && !(array.ndim() == 1 && array.dtype().char() == b'B' && protocols::has_typed_one(object)?)
    {
        return Ok(Some(array));
    }
    if Class::of(object)? == Class::Pandas(Pandas::Frame) {
        return tables::from_pandas(object);
    }
    let schema =
        if is_other_array_like(object)? { arrow::conversion::survey(object)? } else { None };
    let integers = schema.as_ref().map(tables::integer_columns).transpose()?.unwrap_or_default();
    let array = match ignoring_failure(py, array_like::by_interface(object))? {
        None => array_like::by_method(object)?,
        array => array,
    };
    if let Some(array) = &array {
        tables::check_exact(array, integers)?;
    }
    Ok(array)
}

fn is_series_over_arrow(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(Class::of(object)? == Class::Pandas(Pandas::Series)
        && object.getattr("dtype")?.hasattr("pyarrow_dtype")?)
}

/// Such an object holds its values, so unlike a reader it can be asked for them by Arrow too.
fn is_other_array_like(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, has) = (object.py(), |protocol| has_attribute(&object.get_type(), protocol));
    Ok(matches!(Class::of(object)?, Class::Other | Class::ArrowNumbers)
        && (has(name!(py, "__array__"))? || has(name!(py, "__array_interface__"))?))
}

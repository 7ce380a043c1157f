//! Refusing missing values, for which a tensor has no place: numpy's masks and pandas' `NA`.

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PySlice;
use rtorchptr_types::python::{class_name, name};

use super::classes::{Pandas, has_attribute};
use super::refusal::Refusal;

/// An array of a subclass may have a mask.
#[inline]
pub(super) fn is_plain(array: &Bound<'_, PyUntypedArray>) -> bool {
    array.is_exact_instance_of::<PyUntypedArray>()
}

/// Refuses an array in which an element is masked.
pub(super) fn check_mask(array: &Bound<'_, PyUntypedArray>) -> Result<(), Refusal> {
    let py = array.py();
    // numpy's and astropy's classes share these names. A `mask` could be a field of a record array.
    let count = || {
        let mask = name!(py, "_mask");
        if !has_attribute(array, mask)? || !has_attribute(array, name!(py, "filled"))? {
            return Ok(0usize);
        }
        py.import("numpy")?.call_method1("count_nonzero", (array.getattr(mask)?,))?.extract()
    };
    if is_plain(array) || count().map_err(Refusal::for_good)? == 0 {
        return Ok(());
    }
    Err(Refusal::for_good(PyValueError::new_err(
        "the array has masked elements, and a tensor has no mask. Pass array.filled(value), or \
         array.data for the values under the mask",
    )))
}

/// Refuses a pandas object with a missing value. A NaN among plain floats is a number.
pub(super) fn check_pandas(object: &Bound<'_, PyAny>, class: Pandas) -> Result<(), Refusal> {
    if !has_missing(object, class).map_err(Refusal::for_good)? {
        return Ok(());
    }
    Err(Refusal::for_good(PyValueError::new_err(format!(
        "this {} has nulls, which a tensor cannot hold. Call fillna or dropna first",
        class_name(object)?
    ))))
}

fn has_missing(object: &Bound<'_, PyAny>, class: Pandas) -> PyResult<bool> {
    let py = object.py();
    let any = |column: &Bound<'_, PyAny>| {
        column.call_method0(name!(py, "isna"))?.call_method0(name!(py, "any"))?.is_truthy()
    };
    if class != Pandas::Frame {
        return Ok(is_nullable(&object.getattr(name!(py, "dtype"))?)? && any(object)?);
    }
    let columns = object.getattr(name!(py, "iloc"))?;
    for (place, dtype) in object.getattr(name!(py, "dtypes"))?.try_iter()?.enumerate() {
        if is_nullable(&dtype?)? && any(&columns.get_item((PySlice::full(py), place))?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a missing value of this type would pass for a number that the column does not have.
fn is_nullable(dtype: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = dtype.py();
    Ok(match dtype.getattr(name!(py, "kind"))?.extract()? {
        'm' | 'M' => true,
        _ if dtype.is_instance_of::<PyArrayDescr>() => false,
        'f' | 'c' => {
            dtype.getattr(name!(py, "na_value"))?.is(py.import("pandas")?.getattr("NA")?)
        }
        _ => true,
    })
}

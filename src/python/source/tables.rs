//! Giving the columns of a table one type, without changing a value.

use numpy::PyArrayDescr;
use numpy::prelude::*;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

use super::array_like::{self, Array};
use super::arrow::structs::Schema;
use super::refusal::{Attempt, Refusal};

/// The values of a pandas `DataFrame` that has none missing.
pub(super) fn from_pandas<'py>(frame: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
    let py = frame.py();
    let (mut dtypes, mut integers) = (Vec::new(), Vec::new());
    for (place, dtype) in frame.getattr("dtypes")?.try_iter()?.enumerate() {
        let dtype = dtype?;
        if !matches!(dtype.getattr("kind")?.extract()?, 'f' | 'c') {
            integers.push(place);
        }
        dtypes.push(dtype.getattr_opt("numpy_dtype")?.unwrap_or(dtype));
    }
    let is_number = |dtype: &Bound<'_, PyAny>| {
        dtype.cast::<PyArrayDescr>().is_ok_and(|it| b"biufc".contains(&it.kind()))
    };
    // Left to choose, pandas makes Python objects of nullable columns, and of bools beside numbers.
    let table = if !dtypes.is_empty() && dtypes.iter().all(is_number) {
        let common = py.import("numpy")?.call_method1("result_type", PyTuple::new(py, dtypes)?)?;
        frame.call_method1("to_numpy", (common,))?.cast_into()?
    } else {
        array_like::as_array(frame)?
    };
    check_exact(&table, integers)?;
    Ok(Some(table))
}

/// The places of the columns that are not floats, if the schema has a table.
///
/// It refuses what numpy would give in other units, rounded, or spread over several places.
pub(super) fn integer_columns(schema: &Schema) -> Result<Vec<usize>, Refusal> {
    let leaf = schema.leaf();
    let is_table = leaf.format() == "+s";
    let columns = if is_table { leaf.children().collect() } else { vec![leaf] };
    for column in &columns {
        let format = column.dictionary().unwrap_or(column).leaf().format();
        if ["t", "d:", "+s"].iter().any(|kind| format.starts_with(kind)) {
            return Err(Refusal::for_good(PyTypeError::new_err(format!(
                "Arrow format {format:?} is a time, a decimal or a struct, which a conversion would \
                 change. Cast that column to a number first, or wrap it on its own"
            ))));
        }
    }
    let is_integer = |&place: &usize| !matches!(columns[place].format(), "e" | "f" | "g");
    Ok((0..columns.len()).filter(|_| is_table).filter(is_integer).collect())
}

/// Columns of several types become floats, which round the large values of the `integers` among them.
pub(super) fn check_exact(table: &Array<'_>, integers: Vec<usize>) -> Result<(), Refusal> {
    let (py, descr) = (table.py(), table.dtype());
    if integers.is_empty() || table.ndim() < 2 || !matches!(descr.kind(), b'f' | b'c') {
        return Ok(());
    }
    let digits: i32 =
        py.import("numpy")?.call_method1("finfo", (&descr,))?.getattr("nmant")?.extract()?;
    let sizes = table.get_item((py.Ellipsis(), integers))?.abs()?;
    let largest = sizes.call_method("max", (), Some(&[("initial", 0)].into_py_dict(py)?))?;
    if largest.lt(2f64.powi(digits + 1))? {
        return Ok(());
    }
    Err(Refusal::for_good(PyValueError::new_err(format!(
        "the table's columns have {descr} as their common type, and it has integers too large for \
         that. Cast the columns to one type first, or wrap each on its own"
    ))))
}

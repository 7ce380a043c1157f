//! A size as an argument: a number of bytes, or text such as `"2GiB"`.

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::arguments::Int;
use crate::Size;

impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyString>() {
            Ok(text) => Ok(text.to_str()?.parse()?),
            Err(_) => object.extract::<Int>()?.unsigned("a size").map(Self),
        }
    }
}

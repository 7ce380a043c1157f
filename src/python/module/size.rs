//! A size as an argument: a whole number of bytes, or text such as `"2GiB"`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyString};

use crate::Size;

impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let text = if let Ok(text) = object.cast::<PyString>() {
            text.to_string_lossy().into_owned()
        } else if let Ok(float) = object.cast::<PyFloat>() {
            float.value().to_string()
        } else if let (Ok(int), false) =
            (object.extract::<i128>(), object.is_instance_of::<PyBool>())
        {
            int.to_string()
        } else {
            return Err(PyValueError::new_err(format!(
                "this {} is not a size. Give a number of bytes, or text such as \"1.5 GiB\"",
                object.get_type().name()?
            )));
        };
        Ok(text.parse()?)
    }
}

//! To and from Python objects, through nothing but torch's Python names.

use once_cell::race::OnceBox;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::{DType, Dims};

/// "expected a torch.Tensor, not list"
#[cold]
pub fn expected(what: &str, found: Borrowed<'_, '_, PyAny>) -> PyErr {
    match found.get_type().fully_qualified_name() {
        Ok(name) => PyTypeError::new_err(format!("expected {what}, not {name}")),
        Err(error) => error,
    }
}

/// torch's one object for each of [`DType::ALL`]. An older torch lacks some.
#[inline]
fn dtypes(py: Python<'_>) -> PyResult<&'static [Option<Py<PyAny>>]> {
    static DTYPES: OnceBox<Vec<Option<Py<PyAny>>>> = OnceBox::new();
    let load = || {
        let names = py.import("torch")?.dict();
        let find = |dtype: &DType| Ok(names.get_item(dtype.name())?.map(Bound::unbind));
        DType::ALL.iter().map(find).collect::<PyResult<_>>().map(Box::new)
    };
    Ok(DTYPES.get_or_try_init(load)?)
}

impl<'py> FromPyObject<'_, 'py> for DType {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let is_it = |known: &Option<Py<PyAny>>| known.as_ref().is_some_and(|it| object.is(it));
        let code = dtypes(object.py())?.iter().position(is_it);
        code.map(|code| Self::ALL[code]).ok_or_else(|| expected("a torch.dtype", object))
    }
}

impl<'py> IntoPyObject<'py> for DType {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match &dtypes(py)?[self as usize] {
            Some(object) => Ok(object.bind(py).clone()),
            None => Err(PyTypeError::new_err(format!("this version of torch has no {self}"))),
        }
    }
}

/// A tuple.
impl<'py> IntoPyObject<'py> for Dims {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyTuple::new(py, &*self).map(Bound::into_any)
    }
}

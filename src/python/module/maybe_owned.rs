//! `MaybeOwned`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::arguments::AnyTensor;
use super::handle::Slot;
use super::tensor::PyTensorPtr;
use crate::TensorPtr;

/// A tensor that is borrowed, owned, or absent.
///
/// A borrow adds nothing to `use_count`. It cannot outlive its source, because it keeps that Python
/// object alive, and a borrow of a handle ends when the handle is closed.
///
/// >>> handle = rp.TensorPtr(torch.ones(2))
/// >>> borrow = rp.MaybeOwned.borrowed(handle)
/// >>> borrow.is_borrowed, handle.use_count
/// (True, 2)
#[pyclass(name = "MaybeOwned", module = "rtorchptr", frozen, weakref)]
pub(super) struct PyMaybeOwned {
    /// A `torch.Tensor` or a `TensorPtr`: the source of a borrow, or else a handle of our own.
    source: Slot<Option<Py<PyAny>>>,
    borrowed: bool,
}

impl PyMaybeOwned {
    pub(super) fn source<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let source =
            self.source.with(|source| source.as_ref().map(|source| source.bind(py).clone()));
        source?.ok_or_else(|| PyValueError::new_err("this MaybeOwned is empty"))
    }
}

#[pymethods]
impl PyMaybeOwned {
    #[new]
    fn empty() -> Self {
        Self { source: Slot::new(None), borrowed: false }
    }

    /// Borrows from a tensor or a handle.
    #[staticmethod]
    #[pyo3(signature = (source, /))]
    pub(super) fn borrowed(source: Bound<'_, PyAny>) -> PyResult<Self> {
        source.extract::<AnyTensor>()?;
        let source = match source.cast::<Self>() {
            Ok(other) => other.get().source(source.py())?,
            Err(_) => source,
        };
        Ok(Self { source: Slot::new(Some(source.unbind())), borrowed: true })
    }

    /// Holds a strong reference of its own.
    #[staticmethod]
    #[pyo3(signature = (source, /))]
    pub(super) fn owned(py: Python<'_>, source: AnyTensor) -> PyResult<Self> {
        let handle = Py::new(py, PyTensorPtr::from(source.0))?;
        Ok(Self { source: Slot::new(Some(handle.into_any())), borrowed: false })
    }

    /// Whether it refers to a tensor without a reference of its own.
    #[getter]
    fn is_borrowed(&self) -> PyResult<bool> {
        self.source.with(|_| self.borrowed)
    }

    /// The tensor's one `torch.Tensor`.
    fn tensor(&self, py: Python<'_>) -> PyResult<TensorPtr> {
        Ok(self.source(py)?.extract::<AnyTensor>()?.0)
    }

    /// Lets go of the tensor. Closing again does nothing.
    fn close(&self) {
        self.source.close();
    }

    #[getter]
    fn closed(&self) -> bool {
        self.source.is_closed()
    }

    fn __bool__(&self) -> bool {
        self.source.if_open(|source| source.is_some()).unwrap_or(false)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().source.with(|_| ()).map(|()| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        let state = self.source.if_open(|source| match source {
            None => "empty",
            Some(_) if self.borrowed => "borrowed",
            Some(_) => "owned",
        });
        format!("<MaybeOwned {}>", state.unwrap_or("closed"))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.source.if_open(|source| visit.call(&*source)).unwrap_or(Ok(()))
    }
}

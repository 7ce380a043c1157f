//! `MaybeOwned`.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use rtorchptr::TensorPtr;

use crate::arguments::AnyTensor;
use crate::classes::{PyMaybeOwned, PyTensorPtr};
use crate::slot::{Slot, closable};

closable! {
    PyMaybeOwned {
        #[new]
        fn empty() -> Self {
            Self { slot: Slot::new(None), borrowed: false }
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
            Ok(Self { slot: Slot::new(Some(source.unbind())), borrowed: true })
        }

        /// Holds a strong reference of its own.
        #[staticmethod]
        #[pyo3(signature = (source, /))]
        pub(super) fn owned(py: Python<'_>, source: AnyTensor) -> PyResult<Self> {
            let handle = Py::new(py, PyTensorPtr::from(source.0))?;
            Ok(Self { slot: Slot::new(Some(handle.into_any())), borrowed: false })
        }

        /// Whether it refers to a tensor without a reference of its own.
        #[getter]
        fn is_borrowed(&self) -> PyResult<bool> {
            self.slot.with(|_| self.borrowed)
        }

        /// The tensor's one `torch.Tensor`.
        fn tensor(&self, py: Python<'_>) -> PyResult<TensorPtr> {
            Ok(self.source(py)?.extract::<AnyTensor>()?.0)
        }

        fn __bool__(&self) -> bool {
            self.slot.if_open(|source| source.is_some()).unwrap_or(false)
        }

        fn __repr__(&self) -> String {
            let state = self.slot.if_open(|source| match source {
                None => "empty",
                Some(_) if self.borrowed => "borrowed",
                Some(_) => "owned",
            });
            format!("<MaybeOwned {}>", state.unwrap_or("closed"))
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            self.slot.if_open(|source| visit.call(&*source)).unwrap_or(Ok(()))
        }
    }
}

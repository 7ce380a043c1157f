//! `strict_borrows`.

use pyo3::prelude::*;

/// What `strict_borrows` returns. Leaving a `with` block brings back the setting from before.
#[pyclass(name = "StrictBorrows", module = "rtorchptr", frozen)]
pub(super) struct PyStrictBorrows {
    was_on: bool,
}

#[pymethods]
impl PyStrictBorrows {
    fn __enter__(&self) {}

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        rtorchptr::strict_borrows(self.was_on);
    }
}

/// Makes torch raise on any access that an extension's guard rules out.
///
/// Its operators never write under a guard. This adds reads under a `WriteGuard`, numpy views and
/// compiled code.
///
/// It is a check for tests. It holds for the whole process and for guards taken from now on, or until
/// the end of a `with` block. It covers a guard's whole storage, and some readers, such as `numpy()`,
/// count as writers.
///
/// >>> with rp.strict_borrows():
/// ...     torch.ones(2).add_(1)  # nothing has borrowed this
/// tensor([2., 2.])
#[pyfunction]
#[pyo3(signature = (on=true))]
pub(super) fn strict_borrows(on: bool) -> PyStrictBorrows {
    PyStrictBorrows { was_on: rtorchptr::strict_borrows(on) }
}

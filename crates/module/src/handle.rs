//! What the Python handles to tensors, storages and generators have in common.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{PyTraverseError, PyVisit};
use rtorchptr::__private::python_object_kept_by;
use rtorchptr::{Counted, IntrusivePtr};

use crate::slot::Slot;

/// Shows the collector the one reference to a Python object that libtorch holds on our behalf.
///
/// c10 keeps a Python object alive while its tensor has any other reference. If that is ours alone,
/// and no weak one could become another, then `t.handle = TensorPtr(t)` is a cycle like any other.
pub(super) fn traverse<T: Counted>(
    slot: &Slot<IntrusivePtr<T>>,
    visit: PyVisit<'_>,
) -> Result<(), PyTraverseError> {
    let object = slot.if_open(|pointer| python_object_kept_by(pointer));
    // SAFETY: `Py` is a transparent `NonNull`, and this one is a live object that is only borrowed.
    visit.call(
        object
            .flatten()
            .as_ref()
            .map(|object| unsafe { &*(&raw const *object).cast::<Py<PyAny>>() }),
    )
}

/// Makes `close` the finalizer, which the collector calls before it clears anything. torch does not
/// survive the clearing of a Python object whose tensor still has another reference, nor a callback
/// the clearing of its function.
pub(super) fn close_when_collected(class: &Bound<'_, PyType>) -> PyResult<()> {
    class.setattr("__del__", class.getattr("close")?)
}

/// Gives a handle class the methods of every handle, and then its own.
macro_rules! handle {
    ($class:ident { $($methods:tt)* }) => {
        $crate::slot::closable! { $class {
            /// The number of strong references. A Python object holds one of them.
            #[getter]
            fn use_count(&self) -> PyResult<usize> {
                self.slot.with(|pointer| pointer.use_count())
            }

            /// The number of weak references, plus one while there is a strong one.
            #[getter]
            fn weak_use_count(&self) -> PyResult<usize> {
                self.slot.with(|pointer| pointer.weak_use_count())
            }

            fn __copy__(&self) -> PyResult<Self> {
                self.slot.get().map(Self::from)
            }

            fn __hash__(&self) -> usize {
                self.address.rotate_right(4)
            }

            fn __richcmp__(&self, other: &Self, op: pyo3::basic::CompareOp) -> bool {
                op.matches(self.address.cmp(&other.address))
            }

            fn __repr__(&self) -> String {
                let state = self.slot.if_open(|pointer| format!("use_count={}", pointer.use_count()));
                format!("<{} {:#x} {}>", <Self as pyo3::PyClass>::NAME, self.address, state.as_deref().unwrap_or("closed"))
            }

            $($methods)*
        }}
    };
}

/// Gives the weak twin of a handle class its methods.
macro_rules! weak_handle {
    ($class:ident, $strong:ty, $argument:ty) => {
        $crate::handle::handle! {
            $class {
                #[new]
                #[pyo3(signature = (source, /))]
                fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
                    match source.cast::<Self>() {
                        Ok(weak) => weak.get().__copy__(),
                        Err(_) => Ok(source.extract::<$argument>()?.0.downgrade().into()),
                    }
                }

                /// A strong handle, or `None` once the last strong reference has gone.
                fn lock(&self) -> PyResult<Option<$strong>> {
                    Ok(self.slot.get()?.upgrade().map(Into::into))
                }

                /// Whether the last strong reference has gone.
                #[getter]
                fn expired(&self) -> PyResult<bool> {
                    self.slot.with(|pointer| pointer.is_expired())
                }
            }
        }
    };
}

pub(super) use {handle, weak_handle};

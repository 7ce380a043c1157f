//! What the Python handles to tensors and to storages have in common.

use std::ptr::NonNull;
use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{PyTraverseError, PyVisit};

use crate::ptr::unpoisoned;
use crate::{Counted, IntrusivePtr};

/// A value that Python can close. The lock is held only with the GIL, and never around Python code.
pub(super) struct Slot<P>(Mutex<Option<P>>);

impl<P> Slot<P> {
    pub(super) fn new(value: P) -> Self {
        Self(Mutex::new(Some(value)))
    }

    /// `f` must not run Python code, which includes dropping anything.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut P) -> R) -> PyResult<R> {
        self.if_open(f).ok_or_else(closed)
    }

    pub(super) fn if_open<R>(&self, f: impl FnOnce(&mut P) -> R) -> Option<R> {
        unpoisoned(self.0.lock()).as_mut().map(f)
    }

    pub(super) fn get(&self) -> PyResult<P>
    where
        P: Clone,
    {
        self.with(|value| value.clone())
    }

    pub(super) fn take(&self) -> PyResult<P> {
        let value = unpoisoned(self.0.lock()).take();
        value.ok_or_else(closed)
    }

    pub(super) fn close(&self) {
        let value = unpoisoned(self.0.lock()).take();
        drop(value);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.if_open(|_| ()).is_none()
    }
}

fn closed() -> PyErr {
    PyValueError::new_err("this handle is closed")
}

/// Shows the collector the one reference to a Python object that libtorch holds on our behalf.
///
/// c10 keeps a Python object alive while its tensor has any other reference. If that is ours alone,
/// and no weak one could become another, then `t.handle = TensorPtr(t)` is a cycle like any other.
pub(super) fn traverse<T: Counted>(
    slot: &Slot<IntrusivePtr<T>>,
    visit: PyVisit<'_>,
) -> Result<(), PyTraverseError> {
    let object = slot.if_open(|pointer| {
        let counts = pointer.target().counts();
        let ours = counts.has_pyobject() && counts.strong() == 2 && counts.weak() == 1;
        NonNull::new(pointer.pyobject()).filter(|_| ours)
    });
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

/// Declares a handle class, with the methods of every handle and then its own.
macro_rules! handle {
    ($(#[$doc:meta])* $class:ident($pointer:ty) as $name:literal { $($methods:tt)* }) => {
        $(#[$doc])*
        #[pyclass(name = $name, module = "rtorchptr", frozen, weakref)]
        pub(super) struct $class {
            pub(super) slot: $crate::python::module::handle::Slot<$pointer>,
            /// The address of the object, which is its identity. It can be read after `close`.
            #[pyo3(get)]
            address: usize,
        }

        impl From<$pointer> for $class {
            fn from(pointer: $pointer) -> Self {
                let address = pointer.address();
                Self { slot: $crate::python::module::handle::Slot::new(pointer), address }
            }
        }

        #[pymethods]
        impl $class {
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

            /// Whether the reference has been given up.
            #[getter]
            fn closed(&self) -> bool {
                self.slot.is_closed()
            }

            /// Gives the reference up now. Closing again does nothing.
            fn close(&self) {
                self.slot.close();
            }

            fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
                this.get().slot.with(|_| ()).map(|()| this)
            }

            #[pyo3(signature = (*_exception))]
            fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
                self.close();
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
                format!("<{} {:#x} {}>", $name, self.address, state.as_deref().unwrap_or("closed"))
            }

            $($methods)*
        }
    };
}

/// Declares the weak twin of a handle class.
macro_rules! weak_handle {
    ($(#[$doc:meta])* $class:ident($pointer:ty) as $name:literal, $strong:ty, $argument:ty) => {
        $crate::python::module::handle::handle! {
            $(#[$doc])*
            $class($pointer) as $name {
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

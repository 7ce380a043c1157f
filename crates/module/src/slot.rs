//! Closing.

use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_types::unpoisoned;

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

/// Gives a class that has a `slot` its `#[pymethods]`: those for closing, and then its own.
macro_rules! closable {
    ($class:ident { $($methods:tt)* }) => {
        #[pymethods]
        impl $class {
            /// Whether it has been closed, or has been given to something else.
            #[getter]
            fn closed(&self) -> bool {
                self.slot.is_closed()
            }

            /// Lets go of what it has now. Closing again does nothing.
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

            $($methods)*
        }
    };
}
pub(super) use closable;

//! Our errors as Python's own kinds.

use pyo3::exceptions::{
    PyBrokenPipeError, PyBufferError, PyConnectionError, PyNotImplementedError, PyRuntimeError,
    PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use rtorchptr_types::abi::cause;
use rtorchptr_types::python::{LinAlgError, OutOfMemoryError};

use crate::{Error, IntoUniqueError};

/// Finds the classes that we raise, which PyO3 would otherwise do on first use.
pub(super) fn prepare(py: Python<'_>) {
    py.get_type::<OutOfMemoryError>();
    py.get_type::<LinAlgError>();
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        use Error::*;
        let new: fn(String) -> Self = match error {
            Python(raised) => return raised,
            Raised { class, message } => return class.new_err(message),
            Os { ref source, .. } => {
                return std::io::Error::new(source.kind(), error.to_string()).into();
            }
            _ if error.cause() == cause::INVALID => PyValueError::new_err,
            _ if matches!(error.cause(), cause::WRONG_KIND | cause::WRONG_DTYPE) => {
                PyTypeError::new_err
            }
            Borrowed | ReadOnlyArray | NotUnique { .. } | MaybeUninitialised => {
                PyBufferError::new_err
            }
            TimedOut(_) => PyTimeoutError::new_err,
            Disconnected => PyBrokenPipeError::new_err,
            BadPeer(_) => PyConnectionError::new_err,
            Unsupported(_) => PyNotImplementedError::new_err,
            OutOfMemory { .. } => OutOfMemoryError::new_err,
            _ => PyRuntimeError::new_err,
        };
        new(error.to_string())
    }
}

impl From<IntoUniqueError> for PyErr {
    fn from(failure: IntoUniqueError) -> Self {
        failure.error.into()
    }
}

//! The one error type.

use std::{fmt, io};

use pyo3::exceptions::{
    PyBufferError, PyNotImplementedError, PyRuntimeError, PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use rtorchptr_types::ops::ErrorClass;
use rtorchptr_types::python::OutOfMemoryError;
use rtorchptr_types::{BORROWED, DType, Error as DataError, NO_INTERPRETER};

/// A result whose error is ours.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It converts to Python's own kind of exception.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names of the fields say it")]
pub enum Error {
    /// Another guard or a copy has some of the elements.
    Borrowed,
    /// The tensor has other elements than were asked for.
    WrongDType { expected: DType, found: DType },
    /// The call is not for this kind of tensor, such as a sparse one. A `TypeError`.
    WrongKind(String),
    /// An argument broke the rule that the message gives. A `ValueError`.
    Invalid(String),
    /// So many bytes could not be allocated.
    OutOfMemory { nbytes: usize },
    /// This version of torch, or of either half of rtorchptr, cannot do it.
    Unsupported(String),
    /// There is no GPU, driver or such device, or this process cannot use it.
    DeviceUnavailable(String),
    /// The time ran out. The message says what was being waited for.
    TimedOut(String),
    /// Python is not running, or is exiting.
    NoInterpreter,
    /// Linux refused something.
    Os(io::Error),
    /// torch or autograd objects, with this message. A `RuntimeError`.
    Torch(String),
    /// libtorch threw an exception that is of this class in Python, from [`Op::call`](crate::Op::call).
    Raised { class: ErrorClass, message: String },
    /// Python raised this exception. It is an `ImportError` if the package is missing or too old.
    Python(PyErr),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Borrowed => f.write_str(BORROWED),
            Self::NoInterpreter => f.write_str(NO_INTERPRETER),
            Self::WrongDType { expected, found } => {
                DataError::WrongDType { expected, found }.fmt(f)
            }
            Self::OutOfMemory { nbytes } => DataError::OutOfMemory { nbytes }.fmt(f),
            Self::Python(ref raised) => raised.fmt(f),
            Self::Os(ref error) => error.fmt(f),
            Self::WrongKind(ref message)
            | Self::Invalid(ref message)
            | Self::Unsupported(ref message)
            | Self::DeviceUnavailable(ref message)
            | Self::TimedOut(ref message)
            | Self::Raised { ref message, .. }
            | Self::Torch(ref message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    /// For a code from a later package.
    #[cold]
    pub(crate) fn too_new(what: &str) -> Self {
        Self::Unsupported(format!(
            "the tensor has a {what} that is newer than this extension. Rebuild that with a later rtorchptr-ext"
        ))
    }
}

impl From<DataError> for Error {
    #[cold]
    fn from(error: DataError) -> Self {
        match error {
            DataError::WrongDType { expected, found } => Self::WrongDType { expected, found },
            DataError::OutOfMemory { nbytes } => Self::OutOfMemory { nbytes },
            DataError::NotFloat { .. }
            | DataError::NotNumber { .. }
            | DataError::WrongValue { .. }
            | DataError::ResultCount { .. } => Self::WrongKind(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl From<PyErr> for Error {
    fn from(raised: PyErr) -> Self {
        Self::Python(raised)
    }
}

impl From<Error> for PyErr {
    #[cold]
    fn from(error: Error) -> Self {
        let new: fn(String) -> Self = match error {
            Error::Python(raised) => return raised,
            Error::Raised { class, message } => return class.new_err(message),
            Error::Os(error) => return error.into(),
            Error::Borrowed => PyBufferError::new_err,
            Error::WrongDType { .. } | Error::WrongKind(_) => PyTypeError::new_err,
            Error::Invalid(_) => PyValueError::new_err,
            Error::OutOfMemory { .. } => OutOfMemoryError::new_err,
            Error::Unsupported(_) => PyNotImplementedError::new_err,
            Error::TimedOut(_) => PyTimeoutError::new_err,
            Error::DeviceUnavailable(_) | Error::NoInterpreter | Error::Torch(_) => {
                PyRuntimeError::new_err
            }
        };
        new(error.to_string())
    }
}

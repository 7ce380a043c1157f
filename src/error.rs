//! The one error type.

use std::io;

use rtorchptr_arena::Error as ArenaError;
use rtorchptr_types::abi::cause;
use rtorchptr_types::ops::ErrorClass;
use rtorchptr_types::{BORROWED, Error as DataError, NO_INTERPRETER};

use crate::{DType, Device, Dims};

/// A result whose error is ours.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. With the `python` feature it converts to Python's own kind of exception.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and its fields mean")]
pub enum Error {
    #[error("{}", DataError::TooManyDims { dims: *dims })]
    TooManyDims { dims: usize },

    #[error("{}", DataError::Overflow { shape: shape.clone() })]
    Overflow { shape: Dims },

    #[error("{}", DataError::StrideCount { dims: *dims, strides: *strides })]
    StrideCount { dims: usize, strides: usize },

    #[error("{}", DataError::DoesNotFit { shape: shape.clone(), needed: *needed, available: *available })]
    DoesNotFit { shape: Dims, needed: usize, available: usize },

    #[error(
        "the shape takes {needed} bytes and the owner has {available}. To use a part, make a \
         storage and call from_storage"
    )]
    Leftover { needed: usize, available: usize },

    #[error("{}", DataError::LengthMismatch { expected: *expected, found: *found })]
    LengthMismatch { expected: usize, found: usize },

    #[error("{}", DataError::Misaligned { address: *address, dtype: *dtype })]
    Misaligned { address: usize, dtype: DType },

    #[error("{}", DataError::WrongDType { expected: *expected, found: *found })]
    WrongDType { expected: DType, found: DType },

    #[error("{}", DataError::NotFloat { found: *found })]
    NotFloat { found: DType },

    #[error("{}", DataError::WrongRank { expected: *expected, shape: shape.clone() })]
    WrongRank { expected: usize, shape: Dims },

    #[error("a tensor of {dtype} needs a quantizer, so it cannot be made from bytes alone")]
    Quantized { dtype: DType },

    #[error("this is on {device} and has no bytes in host memory{}", way_to_host(*.device))]
    NotOnHost { device: Device },

    #[error("a {kind} tensor has no plain bytes to reach. Convert it to a dense one first")]
    NoBytes { kind: &'static str },

    #[error("{kind} tensor has no {property}")]
    NoSuchProperty { kind: &'static str, property: &'static str },

    #[error("the tensor's {bit} bit is set, so its bytes are not its values. Call {way_out} first")]
    LazyBit { bit: &'static str, way_out: &'static str },

    #[error("{}", DataError::NotContiguous { shape: shape.clone(), strides: strides.clone() })]
    NotContiguous { shape: Dims, strides: Dims },

    #[error("{}", DataError::Overlaps { shape: shape.clone(), strides: strides.clone() })]
    Overlaps { shape: Dims, strides: Dims },

    #[error("{BORROWED}")]
    Borrowed,

    #[error(
        "the tensor {reason}, so autograd would miss a write to it. Write {way_out}, or use \
         write_untracked"
    )]
    Tracked { reason: &'static str, way_out: &'static str },

    #[error(
        "the tensor {reason}, and what this function makes of it would have no gradient. Pass its \
         detach(), or make the function an operator with #[op]"
    )]
    LosesGradient { reason: &'static str },

    #[error(
        "torch.from_numpy made this tensor over a read-only array, so it cannot be written to. \
         rtorchptr.wrap makes one that is copied on write"
    )]
    ReadOnlyArray,

    #[error("the memory may have another user: {reason}. Use to_vec or copy_to instead")]
    NotUnique { reason: &'static str },

    #[error(
        "torch allocated this memory, and may not have initialised it. Use to_vec, or \
         try_into_unique_assume_init"
    )]
    MaybeUninitialised,

    #[error("bytes {start} to {end} are not within the {nbytes} of the storage")]
    OutOfBounds { start: usize, end: usize, nbytes: usize },

    #[error("{call} needs a tensor subclass with __torch_dispatch__, and was given none")]
    NoPythonDispatch { call: &'static str },

    #[error("there is no operator {name:?}. {advice}")]
    UnknownOperator { name: String, advice: String },

    #[error("the stack does not fit {schema}: {reason}")]
    BadStack { schema: String, reason: String },

    /// An operator's arguments or results are not of the types that the message gives.
    #[error("{0}")]
    BadCall(String),

    /// An argument, or the result of a callback, broke the rule that the message gives.
    #[error("{0}")]
    Invalid(String),

    /// This version of torch cannot do it.
    #[error("{0}")]
    Unsupported(String),

    #[error("the tensor is undefined")]
    Undefined,

    #[error("{name:?} is not a device: {reason}")]
    UnknownDevice { name: String, reason: String },

    #[error("{}", DataError::OutOfMemory { nbytes: *nbytes })]
    OutOfMemory { nbytes: usize },

    /// There is no GPU, driver or such device, or this process cannot use it.
    #[error("{0}")]
    DeviceUnavailable(String),

    /// The time ran out. The message says what was being waited for.
    #[error("{0}")]
    TimedOut(String),

    #[error("{}", ArenaError::TooLarge { nbytes: *nbytes, capacity: *capacity })]
    TooLarge { nbytes: usize, capacity: usize },

    #[error("{}", ArenaError::Disconnected)]
    Disconnected,

    /// Another process sent something, or left something in shared memory, that fails a check.
    #[error("{0}")]
    BadPeer(String),

    #[error("flush was called inside a deleter, where it would wait for itself")]
    FlushInDeleter,

    #[error("{NO_INTERPRETER}")]
    NoInterpreter,

    #[error("could not {what}: {source}")]
    Os { what: &'static str, source: io::Error },

    /// libtorch threw an exception, with this message.
    #[error("{0}")]
    Torch(String),

    /// libtorch threw an exception that is of this class in Python, from [`Op::call`](crate::Op::call).
    #[error("{message}")]
    Raised { class: ErrorClass, message: String },

    /// Python code that libtorch called raised this exception.
    #[cfg(feature = "python")]
    #[error(transparent)]
    Python(#[from] pyo3::PyErr),
}

impl Error {
    /// For a storage that has a size but no address.
    pub(crate) const NO_DATA: Self = Self::NoBytes { kind: "wrapper subclass, functional or zero" };

    /// What kind of error it is, as the C table says it.
    pub(crate) fn cause(&self) -> u32 {
        use Error::*;
        match self {
            TooManyDims { .. }
            | Overflow { .. }
            | StrideCount { .. }
            | DoesNotFit { .. }
            | Leftover { .. }
            | LengthMismatch { .. }
            | WrongRank { .. }
            | Misaligned { .. }
            | LazyBit { .. }
            | NotContiguous { .. }
            | Overlaps { .. }
            | OutOfBounds { .. }
            | UnknownOperator { .. }
            | TooLarge { .. }
            | Invalid(_)
            | Undefined
            | UnknownDevice { .. } => cause::INVALID,
            NotFloat { .. }
            | Quantized { .. }
            | NotOnHost { .. }
            | NoBytes { .. }
            | NoSuchProperty { .. }
            | NoPythonDispatch { .. }
            | BadStack { .. }
            | BadCall(_) => cause::WRONG_KIND,
            WrongDType { .. } => cause::WRONG_DTYPE,
            Borrowed => cause::BORROWED,
            OutOfMemory { .. } => cause::OUT_OF_MEMORY,
            NoInterpreter => cause::NO_INTERPRETER,
            TimedOut(_) => cause::TIMED_OUT,
            Unsupported(_) => cause::UNSUPPORTED,
            DeviceUnavailable(_) => cause::DEVICE_UNAVAILABLE,
            Os { .. } => cause::OS,
            Raised { .. } => cause::RAISED,
            _ => cause::OTHER,
        }
    }
}

fn way_to_host(device: Device) -> &'static str {
    if device.is_meta() {
        ": meta and fake tensors have only a shape"
    } else {
        ". Call cpu() first"
    }
}

#[doc(hidden)]
impl From<cxx::Exception> for Error {
    #[cold]
    fn from(exception: cxx::Exception) -> Self {
        #[cfg(feature = "python")]
        if let Some(raised) = take_exception() {
            return Self::Python(raised);
        }
        Self::Torch(exception.what().into())
    }
}

/// The exception that the bridge left set, if a C++ exception was carrying one of Python's.
#[cfg(feature = "python")]
fn take_exception() -> Option<pyo3::PyErr> {
    crate::ffi::cpython::held().and_then(|_| pyo3::Python::try_attach(pyo3::PyErr::take)?)
}

impl From<DataError> for Error {
    #[cold]
    fn from(error: DataError) -> Self {
        match error {
            DataError::TooManyDims { dims } => Self::TooManyDims { dims },
            DataError::Overflow { shape } => Self::Overflow { shape },
            DataError::StrideCount { dims, strides } => Self::StrideCount { dims, strides },
            DataError::DoesNotFit { shape, needed, available } => {
                Self::DoesNotFit { shape, needed, available }
            }
            DataError::Misaligned { address, dtype } => Self::Misaligned { address, dtype },
            DataError::NotContiguous { shape, strides } => Self::NotContiguous { shape, strides },
            DataError::Overlaps { shape, strides } => Self::Overlaps { shape, strides },
            DataError::WrongDType { expected, found } => Self::WrongDType { expected, found },
            DataError::Leftover { needed, available } => Self::Leftover { needed, available },
            DataError::NotFloat { found } => Self::NotFloat { found },
            DataError::WrongRank { expected, shape } => Self::WrongRank { expected, shape },
            DataError::LengthMismatch { expected, found } => {
                Self::LengthMismatch { expected, found }
            }
            DataError::OutOfMemory { nbytes } => Self::OutOfMemory { nbytes },
            DataError::WrongValue { .. }
            | DataError::NotNumber { .. }
            | DataError::ResultCount { .. } => Self::BadCall(error.to_string()),
            DataError::OutOfRange { .. }
            | DataError::NoRow { .. }
            | DataError::NotBool
            | DataError::NoCast { .. }
            | DataError::ItemCount { .. }
            | DataError::NoBackward { .. }
            | DataError::NotASize { .. } => Self::Invalid(error.to_string()),
        }
    }
}

impl From<ArenaError> for Error {
    fn from(error: ArenaError) -> Self {
        match error {
            ArenaError::Data(error) => error.into(),
            ArenaError::TimedOut(message) => Self::TimedOut(message),
            ArenaError::TooLarge { nbytes, capacity } => Self::TooLarge { nbytes, capacity },
            ArenaError::Disconnected => Self::Disconnected,
            ArenaError::BadPeer(message) => Self::BadPeer(message),
            ArenaError::Os { what, source } => Self::Os { what, source },
            ArenaError::Interrupted(cause) => {
                cause.downcast().map_or_else(|other| Self::Invalid(other.to_string()), |ours| *ours)
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

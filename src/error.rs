//! The one error type.

use std::io;

use crate::{DType, Device, Dims, MAX_DIMS, Size, TensorPtr};

/// A result whose error is ours.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. With the `python` feature it converts to Python's own kind of exception.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and its fields mean")]
pub enum Error {
    #[error("a tensor may have {MAX_DIMS} dimensions, not {dims}")]
    TooManyDims { dims: usize },

    #[error("shape {shape:?} overflows: with its strides and offset it would span over 2^63 bytes")]
    Overflow { shape: Dims },

    #[error("the shape has {dims} dimensions but there are {strides} strides")]
    StrideCount { dims: usize, strides: usize },

    #[error("shape {shape:?} does not fit: it needs {needed} bytes and there are {available}")]
    DoesNotFit { shape: Dims, needed: usize, available: usize },

    #[error(
        "the shape takes {needed} bytes and the owner has {available}. To use a part, make a \
         storage and call from_storage"
    )]
    Leftover { needed: usize, available: usize },

    #[error("the tensor has {expected} elements and the slice has {found}")]
    LengthMismatch { expected: usize, found: usize },

    #[error(
        "address {address:#x} is not aligned for {dtype}, which needs a multiple of {}. Copy the \
         bytes first", .dtype.size()
    )]
    Misaligned { address: usize, dtype: DType },

    #[error("the tensor holds {found}, not {expected}. Convert it first, or ask for that type")]
    WrongDType { expected: DType, found: DType },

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

    #[error("shape {shape:?} with strides {strides:?} is not contiguous. Call contiguous() first")]
    NotContiguous { shape: Dims, strides: Dims },

    #[error(
        "shape {shape:?} with strides {strides:?} may overlap itself, so it cannot be written to. \
         Call clone() first"
    )]
    Overlaps { shape: Dims, strides: Dims },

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

    #[error("there is no operator {name:?}. Name it with its overload, as in \"aten::add.Tensor\"")]
    UnknownOperator { name: String },

    #[error("the stack does not fit {schema}: {reason}")]
    BadStack { schema: String, reason: String },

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

    #[error("out of memory: could not allocate {nbytes} bytes")]
    OutOfMemory { nbytes: usize },

    /// There is no GPU, driver or such device, or this process cannot use it.
    #[error("{0}")]
    DeviceUnavailable(String),

    /// The time ran out. The message says what was being waited for.
    #[error("{0}")]
    TimedOut(String),

    #[error(
        "this needs {} and can never fit an arena of {}. Raise the capacity, or send it in parts",
        Size(*.nbytes), Size(*.capacity)
    )]
    TooLarge { nbytes: usize, capacity: usize },

    #[error("the other end of the connection has closed it, or has died")]
    Disconnected,

    /// Another process sent something, or left something in shared memory, that fails a check.
    #[error("{0}")]
    BadPeer(String),

    #[error("flush was called inside a deleter, where it would wait for itself")]
    FlushInDeleter,

    #[error("this needs a Python that is running, has imported torch, and is not exiting")]
    NoInterpreter,

    #[error("could not {what}: {source}")]
    Os { what: &'static str, source: io::Error },

    /// libtorch threw an exception, with this message.
    #[error("{0}")]
    Torch(String),

    /// Python code that libtorch called raised this exception.
    #[cfg(feature = "python")]
    #[error(transparent)]
    Python(#[from] pyo3::PyErr),
}

impl Error {
    /// For a storage that has a size but no address.
    pub(crate) const NO_DATA: Self = Self::NoBytes { kind: "wrapper subclass, functional or zero" };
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
        if let Some(raised) = crate::python::take_exception() {
            return Self::Python(raised);
        }
        Self::Torch(exception.what().into())
    }
}

/// The error of [`TensorPtr::try_into_unique`], which gives the tensor back.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct IntoUniqueError {
    /// The tensor, unchanged.
    pub tensor: TensorPtr,
    /// Why it could not be had exclusively.
    pub error: Error,
}

impl From<IntoUniqueError> for Error {
    fn from(failure: IntoUniqueError) -> Self {
        failure.error
    }
}

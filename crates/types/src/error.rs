//! What can be wrong with plain data.

use crate::{DType, Dims, MAX_DIMS};

/// The message of `Error::Borrowed`, in each crate that has one.
pub const BORROWED: &str = "some of these elements are already borrowed, and only readers can share. \
                            Drop the other guard first, borrow only a part of the tensor, or clone it";
/// That of `Error::NoInterpreter`.
pub const NO_INTERPRETER: &str =
    "this needs a Python that is running, has imported torch, and is not exiting";

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a geometry, a type, a value or an allocation was refused.
#[derive(Debug, thiserror::Error)]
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
        "address {address:#x} is not aligned for {dtype}, which needs a multiple of {}. Copy the \
         bytes first, as from_shared_or_copy and wrap(obj, copy=None) do", .dtype.size()
    )]
    Misaligned { address: usize, dtype: DType },

    #[error("shape {shape:?} with strides {strides:?} is not contiguous. Call contiguous() first")]
    NotContiguous { shape: Dims, strides: Dims },

    #[error(
        "shape {shape:?} with strides {strides:?} may overlap itself, so it cannot be written to. \
         Call clone() first"
    )]
    Overlaps { shape: Dims, strides: Dims },

    #[error("the shape takes {needed} bytes and the owner has {available}")]
    Leftover { needed: usize, available: usize },

    #[error("the tensor holds {found}, not {expected}. Convert it first, or ask for that type")]
    WrongDType { expected: DType, found: DType },

    #[error("expected float16, bfloat16, float32 or float64, not {found}")]
    NotFloat { found: DType },

    #[error("expected integers or floating point numbers, not {found}")]
    NotNumber { found: DType },

    #[error("the number cannot be converted to {dtype} without overflow")]
    NoCast { dtype: DType },

    #[error("expected a {expected}-dimensional tensor, not one of shape {shape:?}")]
    WrongRank { expected: usize, shape: Dims },

    #[error("there is no row {row} among {rows}")]
    NoRow { row: usize, rows: usize },

    #[error(
        "this bool tensor has a byte that is neither 0 nor 1. Pass `tensor != 0`, or read it as u8"
    )]
    NotBool,

    #[error("the tensor has {expected} elements and the slice has {found}")]
    LengthMismatch { expected: usize, found: usize },

    #[error("out of memory: could not allocate {nbytes} bytes")]
    OutOfMemory { nbytes: usize },

    #[error("{text:?} is not a size below 8 EiB, such as 512M or 1.5 GiB")]
    NotASize { text: String },

    #[error("expected {expected}, not {found}")]
    WrongValue { expected: &'static str, found: &'static str },

    #[error("expected {expected} results, not {found}")]
    ResultCount { expected: usize, found: usize },

    #[error("expected {expected} items, not {found}")]
    ItemCount { expected: usize, found: usize },

    #[error("{value} is out of range for {of}")]
    OutOfRange { value: i64, of: &'static str },

    #[error("{backward} is the backward of {op}, and is not registered. Add it to register!")]
    NoBackward { op: &'static str, backward: &'static str },
}

//! Other libraries' tensors and arrays, without a copy.

pub(crate) mod dlpack;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "tch")]
mod tch;

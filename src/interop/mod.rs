//! Other libraries' tensors and arrays, without a copy.

#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "tch")]
mod tch;

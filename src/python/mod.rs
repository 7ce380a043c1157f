//! PyO3 conversions, for extensions and for programs that embed Python.
//!
//! [`TensorPtr`](crate::TensorPtr), [`StoragePtr`](crate::StoragePtr), [`DType`](crate::DType) and
//! [`Device`](crate::Device) go in and out of a `#[pyfunction]`, as torch's own objects. [`TensorRef`],
//! [`ReadGuard`](crate::ReadGuard) and [`WriteGuard`](crate::WriteGuard) go in, and
//! [`Error`](crate::Error) converts to `PyErr`.
//!
//! ```no_run
//! use pyo3::prelude::*;
//! use rtorchptr::{TensorPtr, TensorRef};
//!
//! #[pyfunction]
//! fn reversed(values: TensorRef<'_>) -> PyResult<TensorPtr> {
//!     let mut values = values.to_vec::<f32>()?;
//!     values.reverse();
//!     let len = values.len();
//!     Ok(TensorPtr::from_owner(values, &[len])?)
//! }
//! ```

pub(crate) mod attach;
mod convert;
pub(crate) mod error;
mod first_use;
pub(crate) mod guards;
pub(crate) mod integers;
pub(crate) mod source;
mod tensor_ref;
pub(crate) mod torch;

pub use attach::attach;
pub use tensor_ref::TensorRef;
pub use torch::init;

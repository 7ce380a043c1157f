//! Rust functions as torch operators, and torch's operators from Rust.
//!
//! ```no_run
//! use pyo3::prelude::*;
//! use rtorchptr_ext::ops::named;
//! use rtorchptr_ext::{Op, Result, TensorPtr, WriteGuard, op, register};
//!
//! #[op("mine::scale_")]
//! fn scale(mut x: WriteGuard<f32>, by: f32) {
//!     x.iter_mut().for_each(|value| *value *= by);
//! }
//!
//! #[pymodule(gil_used = true)]
//! fn mine(module: &Bound<'_, PyModule>) -> PyResult<()> {
//!     Ok(register!(module, scale)?) // torch.ops.mine.scale_, and mine.scale_
//! }
//!
//! fn a_plus_twice_b(a: &TensorPtr, b: &TensorPtr) -> Result<TensorPtr> {
//!     Op::find("aten::add")?.call((a, b, named("alpha", 2)))
//! }
//! ```
//!
//! `docs/kernels.md` has the rules.

pub(crate) mod interface;

#[cfg(feature = "rayon")]
use crate::Buffer;
use crate::{DType, Device, Result, TensorPtr};

rtorchptr_types::own_operators!(interface::Package);

/// Registers functions that have [`op`](crate::op), in order and for the life of the process. It
/// imports torch and `rtorchptr` first.
///
/// `register!(module, a, b)` also makes each an attribute of the module, which `register!(py, a, b)`
/// does not.
///
/// # Errors
/// If one of the names is taken, or an operator's backward is not registered by the end.
#[macro_export]
macro_rules! register {
    ($home:expr, $($op:ty),+ $(,)?) => {
        $crate::__ops::register_in(&$home, &[$(<$op as $crate::__ops::Operator>::registration()),*], $crate::python::init)
    };
}

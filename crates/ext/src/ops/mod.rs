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
//!     Ok(register!(module.py(), scale)?) // torch.ops.mine.scale_
//! }
//!
//! fn a_plus_twice_b(a: &TensorPtr, b: &TensorPtr) -> Result<TensorPtr> {
//!     Op::find("aten::add")?.call((a, b, named("alpha", 2)))
//! }
//! ```
//!
//! `docs/kernels.md` has the rules.

pub(crate) mod interface;

use crate::{Device, Result, TensorPtr};

rtorchptr_types::own_operators!(interface::Package);

/// Registers functions that have [`op`](crate::op), in order and for the life of the process. It
/// imports torch and `rtorchptr` first.
///
/// # Errors
/// If one of the names is taken, or an operator's backward is not registered by the end.
#[macro_export]
macro_rules! register {
    ($py:expr, $($op:ty),+ $(,)?) => {
        $crate::python::init($py).map_err($crate::Error::from).and_then(|()| {
            $crate::__ops::register::<$crate::__ops::Interface>(&[$($crate::__ops::Registration::of::<$op>()),*])
        })
    };
}

//! Rust functions as torch operators, and torch's operators from Rust.
//!
//! ```
//! use rtorchptr::ops::named;
//! use rtorchptr::{Op, Result, TensorPtr, WriteGuard, op, register};
//!
//! #[op("mine::scale_")]
//! fn scale(mut x: WriteGuard<f32>, by: f32) {
//!     x.iter_mut().for_each(|value| *value *= by);
//! }
//!
//! register!([scale])?; // with Python: `register!(py, scale)`
//! let x = TensorPtr::from_owner(vec![1f32, 2.], &[2])?;
//! Op::find("mine::scale_")?.call::<()>((&x, 10.))?;
//! let sum: TensorPtr = Op::find("aten::add")?.call((&x, &x, named("alpha", 2)))?;
//! assert_eq!(sum.to_vec::<f32>()?, [30., 60.]);
//! # Result::<()>::Ok(())
//! ```
//!
//! `docs/kernels.md` has the rules, which are those of `rtorchptr-ext`.

mod allowed;
pub(crate) mod call;
pub(crate) mod define;
mod failure;
pub(crate) mod interface;
pub(crate) mod threads;
#[cfg(feature = "python")]
mod tracing;

#[cfg(feature = "rayon")]
use crate::Buffer;
use crate::{DType, Device, Result, TensorPtr};

rtorchptr_types::own_operators!(interface::Engine);

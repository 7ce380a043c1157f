//! Write a PyTorch extension in safe Rust, build it once, and run it on every torch.
//!
//! This crate has no C++ and links no libtorch. It calls the `rtorchptr` Python package, which has a
//! module for each torch, so your wheel only has to depend on that. `rtorchptr new NAME` writes a
//! whole project.
//!
//! Take a tensor as a *guard*, which checks it and gives its elements in place. The guard keeps them valid
//! on any thread, whatever Python does to the tensor.
//!
//! ```no_run
//! use pyo3::prelude::*;
//! use rtorchptr_ext::{ReadGuard, WriteGuard};
//!
//! #[pyfunction]
//! fn axpy(py: Python<'_>, a: f32, x: ReadGuard<f32>, mut y: WriteGuard<f32>) -> PyResult<()> {
//!     let (x, y) = (x.as_slice()?, y.as_mut_slice()?); // an error unless contiguous
//!     py.detach(|| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x));
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Read or write elements in place | [`ReadGuard`], [`WriteGuard`] |
//! | Look at an argument, on any device | [`TensorRef`] |
//! | Keep a tensor, or return one | [`TensorPtr`], [`WeakTensorPtr`] |
//! | Make one | [`TensorPtr::from_owner`], [`TensorPtr::zeros`], [`Buffer`], [`Pool`] |
//! | Serve a model | [`python::attach`], [`inference_mode`], [`TensorPtr::into_bytes`] |
//! | Write a torch operator | [`prelude`], [`op`], [`register!`], [`Contiguous`] |
//! | Call one | The methods of [`TensorPtr`], [`Op`] |
//! | Launch a kernel on a GPU | [`cuda`] |
//!
//! `docs/extensions.md` and `docs/kernels.md` are the guides. To use tch, to embed Python or to do without
//! it, take the `rtorchptr` crate, which links libtorch. It has the same names and the same promises.
//!
//! # The first call
//!
//! Importing your extension imports neither torch nor `rtorchptr`. The first call into this crate does,
//! and fails with an `ImportError` if the package is missing or too old. That call needs the GIL, and
//! Python's exit does not wait for it. So call [`python::init`] before you start a thread of your own.
//!
//! # Features
//!
//! - `ndarray`: guards as ndarray views.
//! - `rayon`: their rows as a parallel iterator, and torch's threads to run one.

#![deny(unsafe_code)]

mod error;
mod table;

mod device;
mod guards;
mod modes;
mod owners;
mod queries;
mod release;
mod tensor;
mod tensor_ref;
mod weak;

pub mod cuda;
pub mod ops;
pub mod python;

pub use device::Device;
pub use error::{Error, Result};
pub use guards::{Contiguous, ReadGuard, WriteGuard};
pub use modes::{InferenceMode, NoGrad, inference_mode, no_grad};
#[cfg(feature = "rayon")]
pub use ops::parallel;
pub use ops::{DeviceRead, DeviceWrite, Op, TensorMut};
pub use owners::{Buffer, Pool};
pub use release::{counters, flush, flush_timeout};
/// Makes a function a torch operator, once it has been through [`register!`].
///
/// The schema comes from the signature, and a [`WriteGuard`] or a [`TensorMut`] marks its argument as
/// mutated. Its doc comment reaches Python. After the name may come:
///
/// | Option | Says |
/// |---|---|
/// | `signature = (x, *, by = 0.5)` | Default values and keyword-only arguments, as PyO3 spells them. |
/// | `composite` | It only calls other operators, so torch sees through it and needs no `shape` or `backward`. |
/// | `autocast = F32` | Under autocast, the floating point tensors that it reads come as this dtype: `F32`, `F16` or `BF16`. |
/// | `device = "cuda"` | Which kind of device this kernel is for. Otherwise any, or with a guard the CPU. |
/// | `shape = x` | The results, as an expression over the arguments. Each tensor is a [`Spec`](ops::Spec) there, and each integer a [`SymInt`](ops::SymInt). |
/// | `backward = other(grad, x) -> x` | The operator that gives the gradients, what it takes, and whose they are. |
/// | `pure` | Its results depend only on its arguments. So the compiler may merge two calls, or drop one whose results are not used. |
///
/// See [`ops`] for an example.
pub use rtorchptr_macros::op_of_ext as op;
pub use rtorchptr_types::guard::{ANY_RANK, Item, Untyped};
pub use rtorchptr_types::ops::ErrorClass;
pub use rtorchptr_types::{
    Counters, DType, Dims, Element, ElementOrBool, Error as DataError, Float, Geometry, Layout,
    MAX_DIMS, Number, half, num_complex, num_traits, with_float, with_number,
};
pub use tensor::TensorPtr;
pub use tensor_ref::TensorRef;
pub use weak::WeakTensorPtr;

/// What a kernel needs, for `use rtorchptr_ext::prelude::*`. With the feature `rayon`, it has rayon's too.
pub mod prelude {
    #[cfg(feature = "rayon")]
    pub use rtorchptr_types::rayon::prelude::*;

    pub use crate::ops::{Scalar, Spec, SymInt, named};
    #[cfg(feature = "rayon")]
    pub use crate::ops::{TorchThreads, parallel};
    pub use crate::{
        Buffer, Contiguous, DType, Device, DeviceRead, DeviceWrite, Error, Float, Number, Op,
        ReadGuard, Result, TensorMut, TensorPtr, Untyped, WriteGuard, ensure, op, python, register,
        with_float, with_number,
    };
}

/// Returns an [`Error::Invalid`], which is a `ValueError` in Python, unless a condition holds. The
/// message is as for `format!`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::Invalid(format!($($message)+)).into()),
        }
    };
}

/// What `#[op]` and `register!` expand to. It is not stable.
#[doc(hidden)]
pub mod __ops {
    pub use rtorchptr_types::method_table;
    pub use rtorchptr_types::ops::{
        Argument, Backward, BackwardInput, Defaults, Failure, Interface as IsInterface, Operator,
        Output, Reply, Signature, Stack, register_in,
    };

    pub use crate::ops::interface::Package as Interface;
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/cuda.md")]
#[doc = include_str!("../../../docs/extensions.md")]
#[doc = include_str!("../../../docs/kernels.md")]
mod manual {}

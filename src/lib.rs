//! Make torch tensors over Rust's memory, and read and write any tensor in safe Rust, with no copy.
//!
//! This crate links libtorch. Take it to use tch, to embed Python, or to have tensors with no Python.
//! For a module that Python imports, take `rtorchptr-ext`: it needs no C++ and runs on every torch.
//!
//! ```
//! use rtorchptr::TensorPtr;
//!
//! // The tensor takes the vector over, and drops it after its last user.
//! let tensor = TensorPtr::from_owner(vec![1f32, 2., 3., 4., 5., 6.], &[2, 3])?;
//! assert_eq!(tensor.sizes()?, [2, 3]);
//!
//! // A guard borrows the elements in place: many may read, or one may write.
//! assert_eq!(tensor.read::<f32>()?.iter().sum::<f32>(), 21.);
//!
//! // With no other user left, the memory is Rust's again.
//! let mut values = tensor.try_into_unique::<f32>()?;
//! values.reverse();
//! assert_eq!(values.into_tensor().to_vec::<f32>()?, [6., 5., 4., 3., 2., 1.]);
//! # Ok::<(), rtorchptr::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Make a tensor over a `Vec`, a map or read-only bytes | [`TensorPtr::from_owner`], [`TensorPtr::from_shared`] |
//! | Fill batch after batch | [`Buffer`], [`Pool`] |
//! | Read or write elements in place | [`ReadGuard`], [`WriteGuard`] |
//! | Write a torch operator | [`prelude`], [`op`], [`register!`], [`Contiguous`] |
//! | Call one | The methods of [`TensorPtr`], [`Op`] |
//! | Send tensors or a model's weights to other processes | [`shm`] |
//! | Track, cap or cache CPU memory | [`memory`] |
//! | Use device or pinned memory | [`cuda`] |
//!
//! `docs/rust.md` is the guide, and `docs/install.md` says how the build finds libtorch.
//!
//! # Access
//!
//! A [`TensorPtr`] keeps the tensor alive. It does not keep the bytes in place, nor stop
//! Python from writing to them. So access has levels, and `docs/safety.md` says what each trusts.
//!
//! | Level | Through | Safe |
//! |---|---|---|
//! | Lifetime, identity, metadata | [`TensorPtr`], [`StoragePtr`], [`WeakPtr`] | yes |
//! | Exclusive memory | [`Buffer`], [`TensorPtr::try_into_unique`] | yes |
//! | Shared memory, copied | [`TensorImpl::to_vec`], [`TensorImpl::copy_to`], [`TensorImpl::copy_from`] | yes |
//! | Shared memory, in place | [`ReadGuard`], [`WriteGuard`] | yes |
//! | The same, with no guard | [`TensorImpl::as_slice`], [`TensorImpl::as_mut_slice`] | no |
//!
//! # Features
//!
//! - `tch` (default): `From` and `TryFrom` between [`TensorPtr`] and `tch::Tensor`.
//! - `ndarray` (default): tensors as ndarray views.
//! - `rayon`: a guard's rows as a parallel iterator, and torch's threads to run one.
//! - `python`: `TensorRef`, and PyO3 conversions for the guards, the pointers and [`Error`].

#![deny(unsafe_code)]

// Each of these uses only those before it.
mod ffi;

mod error;

mod runtime;

mod ptr;

mod tensor;

mod access;

mod c10;
pub mod cuda;
mod interop;
pub mod memory;
pub mod ops;
pub mod shm;

#[cfg(feature = "python")]
pub mod python;

mod process;

#[cfg(feature = "python")]
#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use access::{Contiguous, IntoUniqueError, ReadGuard, UniqueTensor, WriteGuard};
pub use c10::{
    IValue, InferenceMode, Nested, NoGrad, StorageCreate, StorageRequest, inference_mode,
    interpreter, no_grad,
};
pub use error::{Error, Result};
pub use ffi::data_ptr::Deleter;
pub use ffi::device::Device;
pub use ffi::generator::GeneratorImpl;
pub use ffi::storage::StorageImpl;
pub use ffi::tensor::TensorImpl;
pub use interop::dlpack::Dlpack;
#[cfg(feature = "rayon")]
pub use ops::parallel;
pub use ops::{DeviceRead, DeviceWrite, Op, TensorMut};
pub use ptr::{
    Counted, DataPtr, DataPtrInfo, GeneratorPtr, IntrusivePtr, MaybeOwned, StoragePtr, TensorPtr,
    WeakPtr, WeakStoragePtr, WeakTensorPtr,
};
#[cfg(feature = "python")]
pub use python::TensorRef;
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
pub use rtorchptr_macros::op_of_engine as op;
pub use rtorchptr_types::guard::{ANY_RANK, Item, Untyped};
pub use rtorchptr_types::ops::ErrorClass;
pub use rtorchptr_types::{
    Counters, DType, Dims, Element, ElementOrBool, Error as DataError, Float, Geometry, Layout,
    MAX_DIMS, Number, Size, half, num_complex, num_traits, with_float, with_number,
};
pub use runtime::borrows::strict_borrows;
pub use runtime::flush::{flush, flush_timeout};
pub use runtime::table::counters;
pub use tensor::{Allocator, AllocatorRef, Buffer, Pool};

/// Registers functions that have [`op`], in order and for the life of the process.
///
/// `register!(module, a, b)` imports torch first, and also makes each an attribute of the module, which
/// `register!(py, a, b)` does not. With no Python, write `register!([a, b])`.
///
/// # Errors
/// If one of the names is taken, or an operator's backward is not registered by the end.
#[macro_export]
macro_rules! register {
    ([$($op:ty),* $(,)?]) => {
        $crate::__ops::register::<$crate::__ops::Interface>(&[$(<$op as $crate::__ops::Operator>::registration()),*])
    };
    ($home:expr, $($op:ty),+ $(,)?) => {
        $crate::__ops::register_in(&$home, &[$(<$op as $crate::__ops::Operator>::registration()),*], $crate::python::init)
    };
}

/// What a kernel needs, for `use rtorchptr::prelude::*`. With the feature `rayon`, it has rayon's too.
pub mod prelude {
    #[cfg(feature = "rayon")]
    pub use rtorchptr_types::rayon::prelude::*;

    pub use crate::ops::{Scalar, Spec, SymInt, named};
    #[cfg(feature = "rayon")]
    pub use crate::ops::{TorchThreads, parallel};
    #[cfg(feature = "python")]
    pub use crate::python;
    pub use crate::{
        Buffer, Contiguous, DType, Device, DeviceRead, DeviceWrite, Error, Float, Number, Op,
        ReadGuard, Result, TensorMut, TensorPtr, Untyped, WriteGuard, ensure, op, register,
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
        Output, Reply, Signature, Stack, register,
    };

    #[cfg(feature = "python")]
    pub use rtorchptr_types::ops::register_in;

    pub use crate::ops::interface::Engine as Interface;
}

/// The version of torch that this build belongs to. libtorch has no stable C++ ABI.
pub const TORCH_VERSION: &str = env!("RTORCHPTR_TORCH_VERSION");

// rustdoc checks each Rust name in the map as a link, and runs the examples of the guide.
#[cfg(all(doc, feature = "python"))]
#[doc = include_str!("../docs/c10.md")]
pub mod from_c10 {}

#[cfg(all(doctest, feature = "python"))]
#[doc = include_str!("../docs/rust.md")]
mod guide {}

//! Autograd's modes, which each thread has for itself.

use std::fmt;

use cxx::UniquePtr;

use crate::ffi::access as ffi;

/// Turns grad off on this thread until the result is dropped, as `torch.no_grad()` does.
///
/// ```
/// let weights = rtorchptr::TensorPtr::from_owner(vec![1f32], &[1])?;
/// weights.set_requires_grad(true)?;
/// assert!(weights.write::<f32>().is_err());
/// let _no_grad = rtorchptr::no_grad();
/// weights.write::<f32>()?[[0]] -= 0.1;
/// # Ok::<(), rtorchptr::Error>(())
/// ```
pub fn no_grad() -> NoGrad {
    NoGrad { _entered: ffi::no_grad_enter() }
}

/// Puts this thread in inference mode until the result is dropped, as `torch.inference_mode()` does.
pub fn inference_mode() -> InferenceMode {
    InferenceMode { _entered: ffi::inference_mode_enter() }
}

macro_rules! modes {
    ($($name:ident from $function:ident),*) => {$(
        #[doc = concat!("What [`", stringify!($function), "`] gives.")]
        /// Dropping it brings back the mode that the thread had, so drop the innermost first.
        #[must_use = "the mode ends when this is dropped"]
        pub struct $name {
            _entered: UniquePtr<ffi::$name>,
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}

modes!(NoGrad from no_grad, InferenceMode from inference_mode);

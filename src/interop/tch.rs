//! `tch::Tensor`, which is a pointer to an `at::Tensor`, which is a pointer to a `TensorImpl`.

#![expect(unsafe_code)]

use crate::{Error, TensorImpl, TensorPtr};

/// Another reference to the same tensor. Unlike ours, dropping it may wait for the GIL.
///
/// ```
/// use rtorchptr::TensorPtr;
///
/// let ours = TensorPtr::from_owner(vec![1f32, 2., 3.], &[3])?;
/// let doubled = tch::Tensor::from(&ours) * 2;
/// assert_eq!(TensorPtr::try_from(doubled)?.to_vec::<f32>()?, [2., 4., 6.]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
impl From<&TensorPtr> for tch::Tensor {
    fn from(tensor: &TensorPtr) -> Self {
        // SAFETY: `TensorPtr` has the layout of an `at::Tensor`, which tch only copies.
        unsafe { Self::clone_from_ptr(std::ptr::from_ref(tensor).cast_mut().cast()) }
    }
}

impl From<TensorPtr> for tch::Tensor {
    fn from(tensor: TensorPtr) -> Self {
        Self::from(&tensor)
    }
}

/// Another reference to the same tensor. Fails only if that is undefined.
impl TryFrom<&tch::Tensor> for TensorPtr {
    type Error = Error;

    fn try_from(tensor: &tch::Tensor) -> Result<Self, Error> {
        // SAFETY: tch's pointer is to a live `at::Tensor`, which holds a reference throughout.
        unsafe { Self::from_borrowed(*tensor.as_ptr().cast::<*mut TensorImpl>()) }
            .ok_or(Error::Undefined)
    }
}

impl TryFrom<tch::Tensor> for TensorPtr {
    type Error = Error;

    fn try_from(tensor: tch::Tensor) -> Result<Self, Error> {
        Self::try_from(&tensor)
    }
}

//! A tensor's place in the autograd graph.

#![expect(unsafe_code)]

use crate::access::region::Dense;
use crate::ffi::tensor::tensor_is_inference;
use crate::ffi::variable as ffi;
use crate::runtime::changes::lock_unchanging;
use crate::runtime::gil;
use crate::{Error, Result, TensorImpl, TensorPtr};

/// A graph may hold Python objects, so these take the GIL if Python is running.
impl TensorImpl {
    /// Sets whether autograd records operations on this tensor.
    ///
    /// # Errors
    /// If it is not a leaf, is an inference tensor, or has a dtype that has no gradients.
    #[doc(alias = "AutogradMeta")]
    pub fn set_requires_grad(&self, requires_grad: bool) -> Result<()> {
        if requires_grad {
            self.check_differentiable()?;
        }
        gil::call_python(|| {
            if !ffi::tensor_is_leaf(self)? {
                return match requires_grad {
                    true => Ok(()),
                    false => Err(Error::Invalid(
                        "only a leaf can stop requiring grad. Call detach() instead".into(),
                    )),
                };
            }
            let lock = lock_unchanging(self)?;
            // SAFETY: we hold the runtime's lock.
            let result = unsafe { ffi::tensor_set_requires_grad(self, requires_grad) };
            drop(lock);
            Ok(result?)
        })
    }

    /// A new tensor over the same elements, whose gradient goes wherever `target`'s would: into its
    /// `grad` if it is a leaf, and otherwise back through the function that made it.
    ///
    /// # Errors
    /// Unless this is dense, and `target` requires grad and has the same shape, dtype and device.
    /// Also for inference tensors and in inference mode.
    #[doc(alias = "make_variable")]
    pub fn with_gradient_edge(&self, target: &Self) -> Result<TensorPtr> {
        let Dense { geometry, storage } = Dense::of(self)?;
        self.check_differentiable()?;
        let describe = |tensor: &Self| -> Result<_> {
            Ok(format!("{:?} of {} on {}", tensor.sizes()?, tensor.dtype()?, tensor.device()?))
        };
        let (ours, theirs) = (describe(self)?, describe(target)?);
        if ours != theirs {
            return Err(Error::Invalid(format!(
                "the edge takes a gradient of {theirs}, not {ours}"
            )));
        }
        if !target.requires_grad() {
            return Err(Error::Invalid(
                "the target does not require grad, so it has no edge".into(),
            ));
        }
        let fresh = TensorPtr::from_storage(storage, &geometry)?;
        [&fresh, target].into_iter().try_for_each(Self::check_differentiable)?;
        // SAFETY: nobody else has `fresh`.
        gil::call_python(|| Ok(unsafe { ffi::tensor_attach(&fresh, self, target) }?))?;
        Ok(fresh)
    }

    fn check_differentiable(&self) -> Result<()> {
        let dtype = self.dtype()?;
        if !dtype.has_gradients() {
            return Err(Error::Invalid(format!(
                "only floating point and complex tensors have gradients, not {dtype}"
            )));
        }
        if tensor_is_inference(self) {
            return Err(Error::Invalid(
                "an inference tensor has no gradients. Clone it outside inference mode".into(),
            ));
        }
        Ok(())
    }
}

//! Keeping autograd right about writes that it does not make itself.

#![expect(unsafe_code)]

use std::ptr::NonNull;

use rtorchptr_types::Access;

use crate::ffi::tensor::tensor_bump_version;
use crate::ffi::{Void, access as ffi};
use crate::runtime::changes::Change;
use crate::runtime::shutdown;
use crate::{Error, Result, TensorImpl};

/// What a guard refuses of a tensor that autograd is following.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tracking {
    /// Nothing.
    Skipped,
    /// A write.
    Checked,
    /// A read too. The guard is a plain function's argument, whose result autograd cannot follow.
    Argument,
}

impl Tracking {
    #[cfg(feature = "python")]
    #[inline]
    pub(crate) fn new(is_checked: bool) -> Self {
        if is_checked { Self::Checked } else { Self::Skipped }
    }

    #[inline]
    pub(super) fn minds_autograd(self, access: Access) -> bool {
        self != Self::Skipped && (access == Access::Write || self != Self::Checked)
    }

    pub(crate) fn check(self, tensor: &TensorImpl, access: Access) -> Result<()> {
        let refuse = |reason, way_out| match access {
            Access::Read => Err(Error::LosesGradient { reason }),
            Access::Write => Err(Error::Tracked { reason, way_out }),
        };
        if !self.minds_autograd(access) {
            Ok(())
        } else if ffi::tensor_is_recording(tensor) {
            refuse("requires grad", "under no_grad, or to its detach()")
        } else if access == Access::Write && ffi::tensor_is_out_of_its_mode(tensor) {
            refuse("is an inference tensor", "in inference mode, or to a clone()")
        } else if tensor.ask(|| Ok(ffi::tensor_has_tangent(tensor)?))? {
            refuse("has a forward-mode tangent", "to its detach()")
        } else {
            Ok(())
        }
    }
}

/// A tensor's version counter, which was bumped when this was made, and is when it is dropped. So
/// backward notices whether the tensor was saved before a guard or under it.
pub(super) struct Version(NonNull<Void>);

impl Version {
    /// An inference tensor has none.
    #[inline]
    pub(super) fn begin(tensor: &TensorImpl) -> Option<Self> {
        NonNull::new(ffi::version_begin(tensor)).map(Self)
    }
}

impl Drop for Version {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `version_begin` gave us this reference to the counter, and only this drop returns it.
        unsafe { ffi::version_end(self.0.as_ptr()) }
    }
}

/// Tells autograd that every element of `tensor` is being overwritten with a constant, as `copy_`
/// would. Unlike that, it accepts a leaf.
pub(super) fn record_write(tensor: &TensorImpl) -> Result<()> {
    // First, since the bytes have changed whatever fails below.
    tensor_bump_version(tensor)?;
    if ffi::tensor_may_have_derivatives(tensor) {
        let storage = tensor.storage()?;
        let record = || {
            let _alone = Change::of(&*storage)?;
            // SAFETY: a base and its views have one storage, so no other call of ours is rewriting
            // their graph. Those that ask whether they have one only test pointers for null.
            Ok(unsafe { ffi::tensor_record_write(tensor) }?)
        };
        shutdown::postpone(record).unwrap_or(Err(Error::NoInterpreter))?;
    }
    Ok(())
}

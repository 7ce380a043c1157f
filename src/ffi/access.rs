//! What a guard needs of a tensor, what autograd needs to hear of a write, and its modes.

use std::ffi::c_void;

use cxx::UniquePtr;

pub(crate) use bridge::*;

use super::storage::StorageImpl;

super::entry_points! {
    fn inference_mode_enter() -> UniquePtr<InferenceMode>;
    fn no_grad_enter() -> UniquePtr<NoGrad>;
}

/// A tensor's fields at one moment. The pointers are borrowed from it.
#[repr(C)]
pub struct Snapshot {
    pub(crate) storage: *mut StorageImpl,
    pub(crate) data: *mut u8,
    pub(crate) context: *mut c_void,
    pub(crate) nbytes: usize,
    pub(crate) sizes: *const usize,
    pub(crate) strides: *const usize,
    pub(crate) dim: usize,
    pub(crate) offset: usize,
    pub(crate) dtype: i64,
}

// SAFETY: `cpp/access.h` declares the same fields in the same order.
unsafe impl cxx::ExternType for Snapshot {
    type Id = cxx::type_id!("rtorchptr::Snapshot");
    type Kind = cxx::kind::Opaque;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/access.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        type Void = crate::ffi::Void;
        type Snapshot = super::Snapshot;

        /// Fills `out`, if the tensor is a plain one on the CPU and autograd can have no objection.
        unsafe fn tensor_snapshot(
            tensor: &TensorImpl,
            minds_autograd: bool,
            is_write: bool,
            out: *mut Snapshot,
        ) -> bool;
        /// Whether it requires grad while grad is on.
        fn tensor_is_recording(tensor: &TensorImpl) -> bool;
        /// Whether it is an inference tensor outside inference mode.
        fn tensor_is_out_of_its_mode(tensor: &TensorImpl) -> bool;
        fn tensor_has_tangent(tensor: &TensorImpl) -> Result<bool>;
        fn tensor_is_unobserved(tensor: &TensorImpl) -> bool;

        /// Bumps the version, and gives a reference to its counter, or null if it has none.
        fn version_begin(tensor: &TensorImpl) -> *mut Void;
        /// Bumps it again, and takes that reference.
        unsafe fn version_end(counter: *mut Void);
        /// Nobody else has `fresh`.
        #[allow(dead_code, reason = "only the Python module calls it")]
        unsafe fn tensor_share_version(fresh: &TensorImpl, source: &TensorImpl);

        fn tensor_may_have_derivatives(tensor: &TensorImpl) -> bool;
        /// No other thread may be changing the graph of the tensor's base.
        unsafe fn tensor_record_write(tensor: &TensorImpl) -> Result<()>;

        type InferenceMode;
        type NoGrad;
        fn inference_mode_enter() -> UniquePtr<InferenceMode>;
        fn no_grad_enter() -> UniquePtr<NoGrad>;
    }
}

//! `c10::TensorImpl`.

pub(crate) use bridge::*;

super::entry_points! {
    fn tensor_undefined() -> *mut TensorImpl;
}

super::opaque!(
    /// A tensor: a dtype, a shape and usually a storage. Reach it through a
    /// [`TensorPtr`](crate::TensorPtr).
    pub struct TensorImpl = "c10::TensorImpl"
);

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/tensor.h");

        #[namespace = "c10"]
        type TensorImpl = super::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Void = crate::ffi::Void;

        /// Takes `storage`. The result is fresh from `new`, with no reference yet.
        unsafe fn tensor_new(
            storage: *mut StorageImpl,
            dtype: i8,
            dim: usize,
            sizes: *const usize,
            strides: *const usize,
            offset: usize,
        ) -> Result<*mut TensorImpl>;
        unsafe fn tensor_delete(tensor: *mut TensorImpl);
        fn tensor_undefined() -> *mut TensorImpl;

        fn tensor_calls_python(tensor: &TensorImpl) -> bool;
        fn tensor_is_ordinary(tensor: &TensorImpl) -> bool;
        #[cfg(feature = "python")]
        fn is_plain(tensor: &TensorImpl) -> bool;
        /// Its storage, and in `base` any tensor that it is a view of, if it holds nothing else.
        /// Otherwise null. Both are borrowed.
        unsafe fn tensor_only_parts(
            tensor: &TensorImpl,
            base: *mut *mut TensorImpl,
        ) -> *mut StorageImpl;
        fn tensor_is_nested(tensor: &TensorImpl) -> bool;
        fn tensor_is_conj(tensor: &TensorImpl) -> bool;
        fn tensor_is_neg(tensor: &TensorImpl) -> bool;
        fn tensor_is_inference(tensor: &TensorImpl) -> bool;
        fn tensor_requires_grad(tensor: &TensorImpl) -> bool;

        /// Null if they are not at hand. Copy them at once.
        fn tensor_plain_sizes(tensor: &TensorImpl, dim: &mut usize) -> *const i64;
        /// -1 if it is not at hand.
        fn tensor_plain_numel(tensor: &TensorImpl) -> i64;
        // Copy the slices at once: the next operator on the tensor may move them.
        fn tensor_sizes(tensor: &TensorImpl) -> Result<Vec<i64>>;
        fn tensor_size(tensor: &TensorImpl, dim: i64) -> Result<i64>;
        fn tensor_strides(tensor: &TensorImpl) -> Result<&[i64]>;
        fn tensor_stored_sizes(tensor: &TensorImpl) -> Result<&[i64]>;
        fn tensor_stored_strides(tensor: &TensorImpl) -> Result<&[i64]>;

        fn tensor_offset(tensor: &TensorImpl) -> Result<i64>;
        fn tensor_stored_offset(tensor: &TensorImpl) -> Result<i64>;
        fn tensor_numel(tensor: &TensorImpl) -> Result<i64>;
        fn tensor_dim(tensor: &TensorImpl) -> Result<i64>;
        fn tensor_is_contiguous(tensor: &TensorImpl) -> Result<bool>;
        fn tensor_dtype(tensor: &TensorImpl) -> Result<i8>;
        fn tensor_device(tensor: &TensorImpl) -> Result<Device>;
        fn tensor_layout(tensor: &TensorImpl) -> Result<i8>;
        fn tensor_version(tensor: &TensorImpl) -> Result<u32>;
        fn tensor_bump_version(tensor: &TensorImpl) -> Result<()>;
        /// Borrowed, or null.
        fn tensor_storage(tensor: &TensorImpl) -> Result<*mut StorageImpl>;
        fn tensor_contiguous(tensor: &TensorImpl) -> Result<*mut TensorImpl>;
        /// Whether it is plain, and has this dtype, shape and strides.
        #[cfg(feature = "python")]
        fn tensor_is_laid_out_as(
            tensor: &TensorImpl,
            dtype: i8,
            shape: &[usize],
            strides: &[usize],
        ) -> bool;
        /// Gives it other bytes, which counts as a write. The result is its old storage, or null.
        #[cfg(feature = "python")]
        unsafe fn tensor_repoint(
            tensor: &TensorImpl,
            storage: &StorageImpl,
            offset: usize,
        ) -> *mut StorageImpl;
        /// Borrowed, or null.
        fn tensor_pyobject(tensor: &TensorImpl) -> *mut Void;
    }
}

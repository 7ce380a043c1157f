//! `AutogradMeta`, `NestedTensorImpl`, and the calls that change a tensor's own fields.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/variable.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;

        // These three need a write range lock on `tensor`.
        unsafe fn tensor_share_data(
            tensor: &TensorImpl,
            source: &TensorImpl,
        ) -> Result<*mut StorageImpl>;
        unsafe fn tensor_set_requires_grad(tensor: &TensorImpl, requires_grad: bool) -> Result<()>;
        unsafe fn tensor_propagate_names(
            tensor: &TensorImpl,
            names: &[&str],
            validate: bool,
        ) -> Result<()>;

        fn tensor_is_leaf(tensor: &TensorImpl) -> Result<bool>;
        /// Gives `fresh`, which nobody else has, `data`'s version counter and `target`'s edge.
        unsafe fn tensor_attach(
            fresh: &TensorImpl,
            data: &TensorImpl,
            target: &TensorImpl,
        ) -> Result<()>;

        fn tensor_allocate(
            dtype: i8,
            sizes: &[usize],
            device: Device,
            zeroed: bool,
        ) -> Result<*mut TensorImpl>;

        fn tensor_is_nested_impl(tensor: &TensorImpl) -> bool;
        /// 0, 1 and 2 copy the sizes, strides and offsets. 3 is the buffer.
        fn nested_part(tensor: &TensorImpl, part: u8) -> Result<*mut TensorImpl>;

        fn has_named_tensors() -> bool;
        /// `*` stands for a dimension with no name.
        fn tensor_names(tensor: &TensorImpl) -> Result<Vec<String>>;
    }
}

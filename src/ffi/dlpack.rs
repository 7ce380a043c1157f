//! DLPack's managed tensors, read and written through torch's own header and dtype table.

use super::data_ptr::RawDataPtr;

pub(crate) use bridge::*;

/// A managed tensor, borrowed. Whoever takes it over releases `bytes`.
#[repr(C)]
pub struct DlpackTensor {
    pub(crate) bytes: RawDataPtr,
    pub(crate) shape: *const i64,
    /// In elements. Null means row-major.
    pub(crate) strides: *const i64,
    /// For `dlpack_device`. That of `bytes` is not set.
    pub(crate) device: [i32; 2],
    pub(crate) ndim: i32,
    pub(crate) dtype: i8,
    pub(crate) read_only: bool,
    pub(crate) copied: bool,
}

const _: () = assert!(size_of::<DlpackTensor>() == 64);

// SAFETY: `cpp/dlpack.h` declares the same fields in the same order.
unsafe impl cxx::ExternType for DlpackTensor {
    type Id = cxx::type_id!("rtorchptr::DlpackTensor");
    type Kind = cxx::kind::Trivial;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/dlpack.h");

        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        type DlpackTensor = super::DlpackTensor;
        type RawDataPtr = crate::ffi::data_ptr::RawDataPtr;
        type Void = crate::ffi::Void;

        fn dlpack_device(kind: i32, index: i32) -> Result<Device>;
        unsafe fn dlpack_describe(capsule: *mut Void, versioned: bool) -> Result<DlpackTensor>;
        /// What releases a versioned tensor, of any version.
        unsafe fn dlpack_releasing(managed: *mut Void) -> RawDataPtr;
        /// Takes `bytes`, also on failure. They start at the first element. The dtype is `like`'s.
        unsafe fn dlpack_export(
            like: &TensorImpl,
            bytes: RawDataPtr,
            shape: &[usize],
            strides: &[usize],
            read_only: bool,
        ) -> Result<*mut Void>;
    }
}

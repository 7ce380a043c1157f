//! DLPack's managed tensors, read through torch's own header and dtype table.

use super::data_ptr::RawDataPtr;

pub(crate) use bridge::*;

/// A managed tensor, borrowed. Whoever takes it over releases `bytes`.
#[repr(C)]
pub struct DlpackTensor {
    pub(crate) bytes: RawDataPtr,
    pub(crate) shape: *const i64,
    /// In elements. Null means row-major.
    pub(crate) strides: *const i64,
    pub(crate) ndim: i32,
    pub(crate) dtype: i8,
    pub(crate) on_host: bool,
    pub(crate) read_only: bool,
    pub(crate) copied: bool,
}

const _: () = assert!(size_of::<DlpackTensor>() == 56);

// SAFETY: `cpp/dlpack.h` declares the same fields in the same order.
unsafe impl cxx::ExternType for DlpackTensor {
    type Id = cxx::type_id!("rtorchptr::DlpackTensor");
    type Kind = cxx::kind::Trivial;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/dlpack.h");

        type DlpackTensor = super::DlpackTensor;
        type Void = crate::ffi::Void;

        unsafe fn dlpack_describe(capsule: *mut Void, versioned: bool) -> Result<DlpackTensor>;
    }
}

//! libtorch_python. Every call needs the GIL.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
// For `build.rs`, which reads every file here.
#[cfg(feature = "python")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/python.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Void = crate::ffi::Void;

        // Each gives a new reference to a Python object, or null with an exception set.
        unsafe fn tensor_into_python(tensor: *mut TensorImpl) -> Result<*mut Void>;
        unsafe fn device_into_python(device: Device) -> Result<*mut Void>;
        unsafe fn storage_into_python(storage: *mut StorageImpl) -> Result<*mut Void>;
    }
}

/// libtorch_python needs libpython and does not name it. Without a reference of ours, the linker would
/// leave that out of a program that happens to call nothing of PyO3's.
#[used]
static LIBPYTHON: unsafe extern "C" fn() -> std::ffi::c_int = pyo3::ffi::Py_IsInitialized;

//! Copies to, from and within device memory. Each may wait for the device, and take the GIL.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/device_copy.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        type RawDataPtr = crate::ffi::data_ptr::RawDataPtr;

        /// `flat` has all the elements, in row-major order.
        unsafe fn device_transfer(
            tensor: &TensorImpl,
            flat: *mut u8,
            to_device: bool,
        ) -> Result<()>;
        fn device_copy(to: &TensorImpl, from: &TensorImpl) -> Result<()>;
        fn device_fill(tensor: &TensorImpl, value: u8) -> Result<()>;
        /// Borrows `source`. The result is null if the device is out of memory.
        unsafe fn device_clone(source: RawDataPtr, nbytes: usize) -> Result<RawDataPtr>;
    }
}

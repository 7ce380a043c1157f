//! Streams.

#![expect(unsafe_code)]

use std::ffi::c_void;

use super::driver::{self, Driver};
use crate::ffi::libtorch;
use crate::ffi::stream::{self as ffi, Stream};
use crate::runtime::{gil, shutdown};
use crate::{Device, Error, Result};

/// Starts CUDA, as the first use of it does anyway, and returns the current device.
///
/// A program without Python should call this before anything else in torch. It loads torch's CUDA
/// library, and some parts of torch look for that only once.
///
/// # Panics
/// Under another version of libtorch than the one that it was built for.
pub fn init() -> Result<Device> {
    libtorch::require();
    Device::CUDA.start()
}

impl Stream {
    /// The stream on which this thread's torch calls queue their work for `device`.
    #[doc(alias = "getCurrentCUDAStream")]
    pub fn current(device: Device) -> Result<Self> {
        Ok(ffi::stream_current(device.start()?)?.canonical())
    }

    /// Another library's stream on a CUDA device.
    ///
    /// # Safety
    /// `handle` is a `CUstream` of the primary context of `device`. It is not destroyed while this
    /// is in use, nor before all memory that was used on it has been released.
    #[doc(alias = "getStreamFromExternal")]
    pub unsafe fn from_raw(device: Device, handle: *mut c_void) -> Result<Self> {
        if !device.is_cuda() {
            return Err(Error::Invalid(format!("only CUDA has external streams, not {device}")));
        }
        // SAFETY: the caller keeps this stream of that device alive for as long as it is used.
        Ok(unsafe { ffi::stream_from_external(device.start()?, handle.cast()) }?.canonical())
    }

    /// The `CUstream`, for launching your own kernels. That of the default stream is null.
    ///
    /// The driver's calls need a context. If this thread has none yet, and the stream is on its current
    /// device, it is given that one's.
    #[doc(alias = "native_handle")]
    pub fn as_raw(self) -> Result<*mut c_void> {
        driver::bind_context(self.device);
        self.handle()
    }

    pub(crate) fn handle(self) -> Result<*mut c_void> {
        Ok(ffi::stream_handle(self)?.cast())
    }

    /// The device that it runs on.
    pub fn device(self) -> Device {
        self.device
    }

    pub(crate) fn is_capturing(self) -> bool {
        self.device.is_cuda() && Driver::get().is_ok_and(|driver| driver.is_capturing(self))
    }

    /// Waits, without the GIL, for all the work queued so far.
    pub fn synchronize(self) -> Result<()> {
        gil::wait_for_device(|| Ok(ffi::stream_synchronize(self)?))
    }

    /// Makes later work on this stream wait for what is queued on `other` now. The host does not.
    #[doc(alias = "wait_stream")]
    pub fn wait_for(self, other: Self) -> Result<()> {
        let wait = || Ok(ffi::stream_wait_for(self, other)?);
        if self == other {
            Ok(())
        } else {
            shutdown::postpone(wait).unwrap_or(Err(Error::NoInterpreter))
        }
    }
}

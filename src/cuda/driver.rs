//! What c10 cannot do, done through the driver.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::ffi::driver::{self as ffi, Api, Handle, Status};
use crate::ffi::stream::{Stream, cuda_is_left_to_others, cuda_is_lost, stream_current};
use crate::{Device, Error, Result};

pub(crate) struct Driver {
    api: Api,
    /// The primary context of each device. Like the runtime, we keep one for good.
    contexts: [AtomicPtr<std::ffi::c_void>; 128],
}

/// Does for the driver's calls what the runtime does for its own: on a thread with no context, binds
/// that of the current device. It does nothing unless that is `device`, and leaves any error to those calls.
pub(super) extern "C" fn bind_context(device: Device) {
    let Some(Ok(driver)) = (device.is_cuda() && !cuda_is_lost()).then(Driver::get) else { return };
    let mut bound = null_mut();
    // SAFETY: the first call gets a place for its result, and the second a context that we keep.
    unsafe {
        if (driver.api.current_context)(&mut bound) == 0
            && bound.is_null()
            && stream_current(Device::CUDA).is_ok_and(|current| current.device == device)
            && let Ok(context) = driver.primary_context(device)
        {
            (driver.api.set_context)(context);
        }
    }
}

/// The device for which another library has pinned `address`, before torch has started CUDA. This
/// does not start it: until somebody has, the driver knows no address.
#[inline]
pub(super) fn pinned_by_another(address: usize) -> Option<Device> {
    static IS_MISSING: AtomicBool = AtomicBool::new(false);
    if IS_MISSING.load(Relaxed) || !cuda_is_left_to_others() {
        return None;
    }
    Driver::get().inspect_err(|_| IS_MISSING.store(true, Relaxed)).ok()?.device_of(address)
}

impl Driver {
    /// It loads the driver, and does not start it.
    pub(crate) fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        if let Some(driver) = DRIVER.get() {
            return Ok(driver);
        }
        let api = Api::find();
        let api =
            api.ok_or_else(|| Device::CUDA.unavailable("its driver is missing or too old"))?;
        let contexts = [const { AtomicPtr::new(null_mut()) }; _];
        Ok(DRIVER.get_or_init(|| Self { api, contexts }))
    }

    fn check(&self, what: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: it gives a static string, or null for a code that it does not know.
        let text = unsafe {
            (self.api.error_string)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let text = text.to_string_lossy();
        Err(Error::DeviceUnavailable(format!("could not {what}: {text} (CUDA error {status})")))
    }

    fn primary_context(&self, device: Device) -> Result<Handle> {
        let index = device.index().unwrap_or(0);
        let (mut context, mut ordinal) = (self.contexts[index].load(Relaxed), 0);
        if context.is_null() {
            // SAFETY: each call gets a place for its result, and the second what the first gave.
            unsafe {
                self.check("find the device", (self.api.device)(&mut ordinal, index as c_int))?;
                self.check("make a context", (self.api.retain_context)(&mut context, ordinal))?;
            }
            self.contexts[index].store(context, Relaxed);
        }
        Ok(context)
    }

    /// Puts this thread in the primary context of `device`, and in the mode where its calls do not
    /// break another thread's capture, as by default they would. Returns the mode that it was in.
    pub(super) fn enter(&self, device: Device) -> Result<c_int> {
        let (context, mut mode) = (self.primary_context(device)?, ffi::STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the driver gave that context, and we never release it.
        unsafe {
            self.check("enter the context", (self.api.push_context)(context))?;
            (self.api.exchange_capture_mode)(&mut mode);
        }
        Ok(mode)
    }

    /// Runs `call` after [`enter`](Self::enter), and then undoes that.
    pub(super) fn on<R>(&self, device: Device, call: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut mode = self.enter(device)?;
        let result = call();
        // SAFETY: the mode is one that the driver gave, and we pushed the context.
        unsafe {
            (self.api.exchange_capture_mode)(&mut mode);
            (self.api.pop_context)(&mut null_mut());
        }
        result
    }

    /// Whether an event recorded on `stream` would become part of a graph, or break its capture.
    pub(super) fn is_capturing(&self, stream: Stream) -> bool {
        let ask = || {
            let mut state = 0;
            // SAFETY: by `Stream`'s invariant the handle is valid.
            let status = unsafe { (self.api.is_capturing)(stream.handle()?, &mut state) };
            Ok(status == ffi::ERROR_STREAM_CAPTURE_IMPLICIT || status == 0 && state != 0)
        };
        self.on(stream.device, ask).unwrap_or(false)
    }

    /// # Safety
    /// The bytes stay allocated until [`unpin`](Self::unpin) has succeeded.
    pub(super) unsafe fn pin(&self, device: Device, bytes: *mut [u8]) -> Result<()> {
        let flags = ffi::MEMHOSTREGISTER_PORTABLE;
        // SAFETY: the caller keeps the bytes valid until they are unpinned.
        let register = || unsafe { (self.api.register)(bytes.cast(), bytes.len(), flags) };
        self.on(device, || self.check(&format!("pin {} bytes", bytes.len()), register()))
    }

    /// This waits for the device.
    ///
    /// # Safety
    /// `data` is the start of what [`pin`](Self::pin) was given.
    pub(super) unsafe fn unpin(&self, device: Device, data: *mut u8) -> Result<()> {
        // SAFETY: the caller says that `pin` registered `data`.
        self.on(device, || self.check("unpin memory", unsafe { (self.api.unregister)(data) }))
    }

    /// The device that `address` is on, if the driver knows the address.
    pub(crate) fn device_of(&self, address: usize) -> Option<Device> {
        let (mut index, attribute) = (0, ffi::POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        // SAFETY: that attribute is an `int`, and any address may be asked about.
        let status = unsafe { (self.api.pointer_attribute)(&mut index, attribute, address as u64) };
        Device::CUDA.with_index(index).filter(|_| status == 0)
    }

    /// As [`Stream::wait_for`], for a stream that torch has no name for.
    ///
    /// # Safety
    /// `other` is a `CUstream` of the same context as `stream`, or one of the two special handles.
    #[cfg_attr(
        not(feature = "python"),
        expect(dead_code, reason = "only the array interface asks")
    )]
    pub(crate) unsafe fn wait_for(&self, stream: Stream, other: Handle) -> Result<()> {
        let (own, mut event) = (stream.handle()?, null_mut());
        let check = |status| self.check("wait for the producer's stream", status);
        // SAFETY: the caller's promise. An event may be destroyed while a stream waits for it.
        self.on(stream.device, || unsafe {
            check((self.api.create_event)(&mut event, ffi::EVENT_DISABLE_TIMING))?;
            let waiting = check((self.api.record_event)(event, other))
                .and_then(|()| check((self.api.wait_for_event)(own, event, 0)));
            (self.api.destroy_event)(event);
            waiting
        })
    }
}

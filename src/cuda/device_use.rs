//! Making the release of a `DataPtr`, and its callbacks, wait for the GPU that uses it.

#![expect(unsafe_code)]

use std::convert::Infallible;
use std::ptr;

use super::order::{Ready, behind_streams};
use super::{Stream, driver, pending};
use crate::ffi::libtorch;
use crate::ffi::stream::is_pinned;
use crate::ptr::owner;
use crate::runtime::gil;
use crate::{DataPtr, Device, Error, Result};

impl DataPtr {
    /// Makes the release wait for the work that is then queued on `stream`, and on each stream that
    /// is recorded later. It runs on a thread of ours, so no drop waits for the device. This call
    /// does, past the [limit](super::set_pending_limit) on what is waiting to be released.
    ///
    /// # Errors
    /// Unless the bytes are on the host or on that kind of device. They are then released at once.
    pub fn used_on(self, stream: Stream) -> Result<Self> {
        let (memory, device) = (self.device(), stream.device());
        if !memory.is_cpu() && memory.kind() != device.kind() {
            return Err(Error::Invalid(format!(
                "a stream of {device} cannot use memory on {memory}"
            )));
        }
        DeviceUse(Some((Ready::new(device)?, Some(stream)))).hand_over(self, gil::check_signals)
    }

    /// If these are pinned host bytes, makes their release wait for each `non_blocking` copy to or
    /// from them. Others come back as they are.
    #[must_use]
    pub fn watching_copies(self) -> Self {
        let Ok(watched) = DeviceUse::if_pinned(&self).hand_over(self, never_interrupted);
        watched
    }

    /// Adds `callback`, to be called once, just after the bytes have been freed.
    ///
    /// On a GPU or in pinned memory, that is after the work that uses them: it is as if this also
    /// called [`used_on`](Self::used_on) with the current stream, or
    /// [`watching_copies`](Self::watching_copies).
    #[doc(alias = "compare_exchange_deleter")]
    #[must_use]
    pub fn on_free(self, callback: impl FnOnce() + Send + 'static) -> Self {
        let device_use = DeviceUse::of(self.device(), self.address());
        let Ok(bytes) = device_use.hand_over(with_callback(self, callback), never_interrupted);
        bytes
    }
}

fn never_interrupted() -> Result<(), Infallible> {
    Ok(())
}

/// `bytes`, with `callback` to be called after their release and any streams that it waits for.
pub fn with_callback(bytes: DataPtr, callback: impl FnOnce() + Send + 'static) -> DataPtr {
    // SAFETY: we own the bytes, and put what releases them in their place.
    unsafe {
        bytes.map_ffi(|mut raw| {
            let last = behind_streams(&mut raw);
            *last = owner::then_call(*last, Box::new(callback));
            raw
        })
    }
}

/// The GPU that may use some bytes, if any may, and the stream on which it would.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it is only ever passed on")]
pub struct DeviceUse(Option<(Ready, Option<Stream>)>);

impl DeviceUse {
    /// For memory on any device. This may start CUDA, which runs Python code.
    pub fn of(device: Device, address: usize) -> Self {
        if address == 0 || libtorch::mismatch().is_some() {
            Self(None)
        } else if device.is_cuda() {
            Self(Ready::new(device).ok().map(|ready| (ready, Stream::current(device).ok())))
        } else {
            Self::if_pinned_at(device, address)
        }
    }

    #[inline]
    pub(crate) fn if_pinned(bytes: &DataPtr) -> Self {
        Self::if_pinned_at(bytes.device(), bytes.address())
    }

    #[inline]
    fn if_pinned_at(device: Device, address: usize) -> Self {
        if !device.is_cpu() {
            return Self(None);
        }
        // SAFETY: it only asks the driver about the address, and never reads there.
        let gpu = match unsafe { is_pinned(ptr::without_provenance(address)) } {
            true => Device::in_use().ok(),
            false => driver::pinned_by_another(address),
        };
        Self(gpu.and_then(|gpu| Some((Ready::new(gpu).ok()?, None))))
    }

    /// Orders the bytes and then waits for room. In that order, an interrupted wait cannot release
    /// them under a running kernel.
    #[inline]
    pub(crate) fn hand_over<E>(
        self,
        bytes: DataPtr,
        interrupted: fn() -> Result<(), E>,
    ) -> Result<DataPtr, E> {
        let ordered = self.order(bytes);
        self.wait_for_room(interrupted).map(|()| ordered)
    }

    /// `bytes`, to be released after the GPU's work. This neither waits nor runs Python code.
    #[inline]
    pub fn order(self, bytes: DataPtr) -> DataPtr {
        match self.0 {
            Some((ready, stream)) => ready.order(bytes, stream),
            None => bytes,
        }
    }

    /// Waits while too much is pending release, unless `interrupted` fails.
    #[inline]
    pub fn wait_for_room<E>(self, interrupted: impl Fn() -> Result<(), E>) -> Result<(), E> {
        self.0.map_or(Ok(()), |_| pending::wait_for_room(interrupted))
    }
}

//! Handing over memory that a device uses, and saying which streams do.

use std::convert::Infallible;
use std::ptr;

use super::order::Ready;
use super::{Stream, pending};
use crate::ffi::storage::{is_from_device_allocator, storage_has_allocator, storage_peek};
use crate::ffi::stream::is_pinned;
use crate::ffi::stream_hooks::tensor_record_stream;
use crate::ptr::owner::Detached;
use crate::runtime::gil;
use crate::runtime::range_lock::{Access, RangeLock};
use crate::{DataPtr, Device, Error, Geometry, Result, StorageImpl, TensorImpl, TensorPtr};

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
        let ordered = Ready::new(device)?.order(self, Some(stream));
        pending::wait_for_room(gil::check_signals).map(|()| ordered)
    }

    /// If these are pinned host bytes, makes their release wait for each `non_blocking` copy to or
    /// from them. Others come back as they are, and so do all until torch has started CUDA.
    #[must_use]
    pub fn watching_copies(self) -> Self {
        let Ok(watched) = self.watching_copies_unless(|| Ok::<_, Infallible>(()));
        watched
    }

    /// As [`watching_copies`](Self::watching_copies), whose wait ends if `interrupted` fails.
    #[inline]
    pub(crate) fn watching_copies_unless<E>(
        self,
        interrupted: fn() -> Result<(), E>,
    ) -> Result<Self, E> {
        let Some(ready) = ready_if_pinned(self.device(), self.address()) else { return Ok(self) };
        let ordered = ready.order(self, None);
        pending::wait_for_room(interrupted).map(|()| ordered)
    }
}

#[inline]
pub(super) fn ready_if_pinned(device: Device, address: usize) -> Option<Ready> {
    // SAFETY: it only asks about the address.
    let pinned = device.is_cpu() && unsafe { is_pinned(ptr::without_provenance(address)) };
    pinned.then(|| Device::in_use().and_then(Ready::new).ok())?
}

impl TensorPtr {
    /// A tensor over the memory at `address`, on the device of `stream`. See [`DataPtr::used_on`]
    /// for when `owner` is dropped. That is without the GIL, so it may wait for the device.
    ///
    /// # Errors
    /// If `address` is not aligned for the dtype. The owner is released.
    ///
    /// # Safety
    /// Every element of `geometry`, counted from `address`, is valid and writable on that device
    /// until `owner` is dropped.
    pub unsafe fn from_device_ptr(
        address: u64,
        geometry: &Geometry,
        stream: Stream,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let data = ptr::with_exposed_provenance_mut(address as usize);
        let (nbytes, owner) = (geometry.byte_range().end, Detached::new(owner));
        // SAFETY: the caller's promise.
        let bytes = unsafe { DataPtr::from_foreign(data, nbytes, stream.device(), owner) };
        Self::from_data_ptr(bytes.used_on(stream)?, geometry)
    }
}

/// Keeps the memory of `tensor`, ours or torch's, until the work that is queued on `stream` when it
/// is let go has finished. For device memory, torch's own `record_stream` does the same.
///
/// # Errors
/// Unless the tensor is on that kind of device or pinned, and its memory is ours or torch's.
pub fn record_stream(tensor: &TensorImpl, stream: Stream) -> Result<()> {
    let ready = Ready::new(stream.device())?;
    // torch would pass over such memory without a word, unless it is ours.
    let foreign = tensor.storage().ok();
    let foreign = foreign.filter(|it| it.device().kind() == ready.device.kind() && !is_torchs(it));
    let recorded = match foreign.map(|storage| storage.data_ptr()).transpose()? {
        Some(bytes) => bytes.nbytes == 0 || ready.record(bytes.address, stream),
        None => tensor.ask(|| Ok(tensor_record_stream(tensor, stream)?))?,
    };
    recorded.then_some(()).ok_or_else(|| {
        let cause = "this memory is not pinned, or is another library's, so no stream can be \
                     recorded for it. Take that library's array in through rtorchptr instead";
        Error::Invalid(cause.into())
    })
}

fn is_torchs(storage: &StorageImpl) -> bool {
    let _lock = RangeLock::object(storage, Access::Read);
    storage_has_allocator(storage) || storage_peek(storage).is_ok_and(is_from_device_allocator)
}

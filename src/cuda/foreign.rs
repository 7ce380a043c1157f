//! Handing over memory that a device uses, and saying which streams do.

#![expect(unsafe_code)]

use std::ptr;

use super::Stream;
use super::order::Ready;
use crate::ffi::storage::{is_from_device_allocator, storage_has_allocator};
use crate::ffi::stream_hooks::tensor_record_stream;
use crate::ptr::owner::Detached;
use crate::runtime::table;
use crate::{DataPtr, Error, Geometry, Result, StorageImpl, TensorImpl, TensorPtr};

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
        // SAFETY: `nbytes` ends with the last element, and the caller vouches for all up to there.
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
    let bytes = table::lock().bytes_of(storage);
    storage_has_allocator(storage) || bytes.is_ok_and(is_from_device_allocator)
}

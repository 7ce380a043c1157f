//! Pinned host memory, which a device copies to and from while the host goes on.

#![expect(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use super::driver::Driver;
use super::order::Ready;
use super::pending;
use super::shared_pages::{Overlaid, SharedPages};
use crate::runtime::gil;
use crate::{Buffer, DType, DataPtr, Device, Element, Error, Geometry, Result, TensorPtr};

/// A contiguous tensor in pinned memory, which takes its own size rounded up to a page.
///
/// A `non_blocking` copy keeps the memory alive until it has finished. A forked child shares it.
pub fn pinned_empty(dtype: DType, shape: &[usize]) -> Result<TensorPtr> {
    let geometry = Geometry::contiguous(dtype, shape)?;
    let nbytes = geometry.byte_range().end;
    let (ready, pages) = (prepare()?, SharedPages::new(nbytes)?);
    // SAFETY: it owns its bytes, and moving it does not move them.
    let bytes = unsafe { pin(ready, ptr::slice_from_raw_parts_mut(pages.start(), nbytes), pages) };
    TensorPtr::from_data_ptr(bytes.map_err(|(_, error)| error)?, &geometry)
}

/// A [`Buffer`] that has been pinned where it lay. It is unpinned on a thread of ours, since that
/// waits for the device.
///
/// ```no_run
/// let mut batch = rtorchptr::Buffer::<f32>::zeroed(1 << 20)?.pin()?;
/// batch.fill(0.5);
/// let tensor = batch.into_tensor(&[1024, 1024])?;
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Invariants
/// `bytes` keeps `elements` alive. They are initialised, and only this value can reach them.
pub struct Pinned<T: Element> {
    bytes: DataPtr,
    elements: NonNull<[T]>,
}

// SAFETY: by the invariant it owns its elements as a `Box<[T]>` would.
unsafe impl<T: Element> Send for Pinned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element> Sync for Pinned<T> {}

/// The error of [`Buffer::pin`], which gives the buffer back.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct PinError<T: Element> {
    /// The buffer, unchanged.
    pub buffer: Buffer<T>,
    /// Why it could not be pinned.
    pub error: Error,
}

impl<T: Element> Buffer<T> {
    /// Pins the elements, which keep their address.
    ///
    /// They are copied once, to pages that a forked child shares. Linux would otherwise copy them
    /// at every fork.
    ///
    /// # Errors
    /// The error gives the buffer back.
    #[doc(alias = "cudaHostRegister", alias = "pin_memory")]
    #[expect(clippy::result_large_err, reason = "pinning takes far longer than moving it")]
    pub fn pin(mut self) -> Result<Pinned<T>, PinError<T>> {
        let ready = match prepare() {
            Ok(ready) => ready,
            Err(error) => return Err(PinError { buffer: self, error }),
        };
        let elements = NonNull::from(&mut self[..]);
        let bytes = ptr::slice_from_raw_parts_mut(elements.as_ptr().cast(), size_of_val(&*self));
        // SAFETY: a buffer owns its bytes, and moving it does not move them.
        match unsafe { pin(ready, bytes, gil::detach(|| Overlaid::new(self, bytes))) } {
            Ok(bytes) => Ok(Pinned { bytes, elements }),
            Err((owner, error)) => Err(PinError { buffer: owner.into_inner(), error }),
        }
    }
}

impl<T: Element> Pinned<T> {
    /// A contiguous tensor over the elements. A `non_blocking` copy keeps them alive.
    ///
    /// # Errors
    /// If `shape` does not take exactly this many elements.
    pub fn into_tensor(self, shape: &[usize]) -> Result<TensorPtr> {
        TensorPtr::filling(self.bytes, T::DTYPE, shape)
    }
}

fn prepare() -> Result<Ready> {
    let ready = Ready::new(Device::in_use()?)?;
    pending::wait_for_room(gil::check_signals).map(|()| ready)
}

/// # Safety
/// `bytes` are valid and writable until `owner` is dropped.
unsafe fn pin<O: Send + 'static>(
    ready: Ready,
    bytes: *mut [u8],
    owner: O,
) -> Result<DataPtr, (O, Error)> {
    let (data, device) = (bytes.cast(), ready.device);
    // SAFETY: the caller's promise. `Registered` keeps the owner until the bytes are unpinned.
    unsafe {
        if bytes.is_empty() {
            return Ok(DataPtr::from_foreign(data, 0, Device::CPU, owner));
        }
        if let Err(error) = gil::detach(|| Driver::get()?.pin(device, bytes)) {
            return Err((owner, error));
        }
        let owner = Registered { owner: ManuallyDrop::new(owner), data, device };
        Ok(ready.order(DataPtr::from_foreign(data, bytes.len(), Device::CPU, owner), None))
    }
}

struct Registered<O> {
    owner: ManuallyDrop<O>,
    data: *mut u8,
    device: Device,
}

// SAFETY: the address is only given back to the driver, which any thread may do.
unsafe impl<O: Send> Send for Registered<O> {}

impl<O> Drop for Registered<O> {
    fn drop(&mut self) {
        // SAFETY: `pin` registered `data`. The owner is not used again, and is leaked on failure.
        unsafe {
            if gil::detach(|| Driver::get()?.unpin(self.device, self.data)).is_ok() {
                ManuallyDrop::drop(&mut self.owner);
            }
        }
    }
}

impl<T: Element> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `bytes` keeps the elements alive, and only `self` can reach them.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Element> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: Element> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("dtype", &T::DTYPE).field("len", &self.len()).finish()
    }
}

impl<T: Element> fmt::Debug for PinError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PinError").field(&self.buffer).field(&self.error).finish()
    }
}

impl<T: Element> From<PinError<T>> for Error {
    fn from(failure: PinError<T>) -> Self {
        failure.error
    }
}

//! What a kernel of your own needs of a GPU: an address, a stream, and memory that outlives it.
//!
//! ```no_run
//! use rtorchptr_ext::cuda::{self, Stream};
//! use rtorchptr_ext::{Result, TensorPtr};
//!
//! fn scale(tensor: &TensorPtr) -> Result<()> {
//!     let (address, geometry) = cuda::device_ptr_mut(tensor)?;
//!     let stream = Stream::current(tensor.device()?)?.as_raw()?;
//!     // Launch on `stream`, over `geometry.numel()` elements at `address`.
//!     Ok(())
//! }
//! ```
//!
//! With no GPU or driver, each call gives [`Error::DeviceUnavailable`].

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use pyo3::prelude::*;
use rtorchptr_types::GeometryRef;
use rtorchptr_types::abi::Stream as Record;

use crate::owners::{Owner, drop_detached};
use crate::{Device, Error, Geometry, Result, TensorPtr, table};

/// A queue of work on one device, as torch names it. As an argument, it takes a `torch.cuda.Stream`.
///
/// # Invariants
/// The package made the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(pub(crate) Record);

impl Stream {
    /// The stream on which this thread's torch calls queue their work for `device`.
    pub fn current(device: Device) -> Result<Self> {
        let current = table::get()?.current_stream;
        // SAFETY: by `Device`'s invariant.
        unsafe { table::give(|out| current(device.0, out)) }.map(Self)
    }

    /// Another library's stream on a CUDA device.
    ///
    /// # Safety
    /// `handle` is a `CUstream` of the primary context of `device`. It is not destroyed while this
    /// is in use, nor before all memory that was used on it has been released.
    pub unsafe fn from_raw(device: Device, handle: *mut c_void) -> Result<Self> {
        let make = table::get()?.stream_from_raw;
        // SAFETY: the caller keeps the stream alive, and the entry writes `out` on success.
        unsafe { table::give(|out| make(device.0, handle, out)) }.map(Self)
    }

    /// The `CUstream`, for launching your own kernels. That of the default stream is null.
    ///
    /// The driver's calls need a context. If this thread has none yet, and the stream is on its current
    /// device, it is given that one's.
    pub fn as_raw(self) -> Result<*mut c_void> {
        // SAFETY: the package made this stream's record, and the entry writes `out` on success.
        unsafe { table::give(|out| (table::found().stream_as_raw)(self.0, out)) }
    }

    /// The device that it runs on.
    pub fn device(self) -> Device {
        Device(self.0.device)
    }

    /// Waits, without the GIL, for all the work queued so far.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the package made this stream's record.
        unsafe { table::outcome((table::found().stream_synchronize)(self.0)) }
    }

    /// Makes later work on this stream wait for what is queued on `other` now. The host does not.
    pub fn wait_for(self, other: Self) -> Result<()> {
        // SAFETY: the package made both streams' records.
        unsafe { table::outcome((table::found().stream_wait_for)(self.0, other.0)) }
    }
}

impl<'py> FromPyObject<'_, 'py> for Stream {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let extract = table::load(object.py())?.stream_of_object;
        // SAFETY: it is a live object, and we are attached.
        Ok(Self(unsafe { table::give(|out| extract(object.as_ptr().cast(), out)) }?))
    }
}

/// The address of the first element on its device, and how the others lie from there.
///
/// It is good for reading until the tensor is dropped, resized or given another storage. Launch on
/// [`Stream::current`], or else call [`record_stream`].
///
/// # Errors
/// Unless this is a dense tensor on a CUDA device, whose bytes are its values and fit its storage.
pub fn device_ptr(tensor: &TensorPtr) -> Result<(u64, Geometry)> {
    locate(tensor, false)
}

/// As [`device_ptr`], for writing too. It copies read-only memory first, and bumps the version.
///
/// # Errors
/// As for [`device_ptr`], and for what [`TensorPtr::write`] would refuse.
pub fn device_ptr_mut(tensor: &TensorPtr) -> Result<(u64, Geometry)> {
    locate(tensor, true)
}

fn locate(tensor: &TensorPtr, writes: bool) -> Result<(u64, Geometry)> {
    let keep = |found: &[GeometryRef<'_>]| {
        let (dtype, found) = found.first().and_then(|it| Some((it.dtype()?, it)))?;
        Geometry::strided(dtype, found.shape(), found.strides()).ok()
    };
    let (locate, mut address) = (table::found().device_ptr, 0);
    // SAFETY: by `Tensor`'s invariant.
    let ask =
        |sink| unsafe { table::outcome(locate(tensor.tensor().0, writes, sink, &mut address)) };
    let geometry = table::collect(keep, ask)?.ok_or_else(|| Error::too_new("dtype"))?;
    Ok((address, geometry))
}

/// Keeps the memory of `tensor`, ours or torch's, until the work that is queued on `stream` when it
/// is let go has finished.
///
/// # Errors
/// Unless the tensor is on that kind of device or pinned, and its memory is ours or torch's.
pub fn record_stream(tensor: &TensorPtr, stream: Stream) -> Result<()> {
    // SAFETY: by the invariants of both.
    unsafe { table::outcome((table::found().record_stream)(tensor.tensor().0, stream.0)) }
}

impl TensorPtr {
    /// A tensor over the memory at `address`, on the device of `stream`. `owner` is dropped, without
    /// the GIL, after the tensor and the work then queued on `stream` and on each recorded one.
    ///
    /// # Errors
    /// If `address` is not aligned for the dtype. The owner is released.
    ///
    /// # Safety
    /// Every element of `geometry`, counted from `address`, is valid and writable on that device
    /// until `owner` is dropped.
    pub unsafe fn from_device_ptr<O: Send + 'static>(
        address: u64,
        geometry: &Geometry,
        stream: Stream,
        owner: O,
    ) -> Result<Self> {
        let data = ptr::with_exposed_provenance_mut(address as usize);
        let bytes = ptr::slice_from_raw_parts_mut(data, geometry.byte_range().end);
        // SAFETY: `bytes` ends with the last element, and the caller vouches for all up to there.
        unsafe {
            Owner::new(owner).hand_over(bytes, drop_detached::<O>, 0, geometry, Some(&stream.0))
        }
    }
}

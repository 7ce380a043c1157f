//! Between an arena's bytes and torch's storages.

use std::ffi::c_void;

use rtorchptr_arena::{self as arena, SharedBytes, VersionBytes};

use crate::runtime::guests::{self, Guest, Origin};
use crate::{DType, DataPtr, Device, Geometry, Result, TensorPtr};

pub(super) fn data_ptr(bytes: SharedBytes) -> DataPtr {
    // SAFETY: they are its own.
    unsafe { owned_by(bytes.as_ptr(), bytes.len(), bytes) }
}

pub(super) fn private_data_ptr(bytes: VersionBytes) -> DataPtr {
    // SAFETY: they are its own.
    unsafe { owned_by(bytes.as_ptr(), bytes.len(), bytes) }
}

/// The deleter needs no GIL, so memory is never left waiting for the release thread.
///
/// # Safety
/// `data` is null, or valid for writing `nbytes` bytes while `owner` lives.
unsafe fn owned_by<O: Send + 'static>(data: *mut u8, nbytes: usize, owner: O) -> DataPtr {
    unsafe extern "C" fn release<O>(context: *mut c_void) {
        guests::left(context.addr());
        // SAFETY: it is the box made below, and a deleter is called once.
        drop(unsafe { Box::from_raw(context.cast::<O>()) });
    }
    if data.is_null() {
        return DataPtr::default();
    }
    let context = Box::into_raw(Box::new(owner)).cast::<c_void>();
    guests::arrived(Guest {
        key: context.addr(),
        origin: Origin::Shared,
        address: data.addr(),
        nbytes,
    });
    // SAFETY: the box keeps the bytes mapped, and may be dropped on any thread.
    unsafe { DataPtr::from_raw_parts(data, nbytes, Device::CPU, context, Some(release::<O>)) }
}

/// The bytes of a storage, if they are in an arena. Bytes that are only lent for reading are not,
/// since whoever got them could write to them.
///
/// This goes by address, so it is not misled by a keep-alive, nor by a trip through numpy.
pub(super) fn shared_bytes(address: usize, nbytes: usize, read_only: bool) -> Option<SharedBytes> {
    // SAFETY: any user of a storage may write to it, unless it is read-only.
    (!read_only).then(|| unsafe { SharedBytes::find(address, nbytes) })?
}

pub(super) fn empty_tensor(
    shape: &[usize],
    dtype: DType,
    allocate: impl FnOnce(usize) -> arena::Result<SharedBytes>,
) -> Result<TensorPtr> {
    let geometry = Geometry::contiguous(dtype, shape)?;
    TensorPtr::from_data_ptr(data_ptr(allocate(geometry.byte_range().end)?), &geometry)
}

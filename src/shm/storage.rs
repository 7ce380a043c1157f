//! Between an arena's bytes and torch's storages.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem;
#[cfg(feature = "python")]
use std::sync::Arc;
use std::sync::Weak;

use rtorchptr_arena::{self as arena, SharedBytes, VersionBytes};

use crate::runtime::external::{self, External, Memory, Origin};
use crate::runtime::lock::Protected;
use crate::runtime::{deleter, table};
use crate::{DType, DataPtr, Device, Geometry, Result, TensorPtr};

/// An owner that every storage in an arena keeps alive, from the time that it is made.
///
/// The Python package needs its patches of torch for just as long as there are such storages.
#[derive(Debug)]
pub struct Companion(DataPtr);

static COMPANION: Protected<Weak<Companion>> = Protected::new(Weak::new());

#[cfg(feature = "python")]
impl Companion {
    /// The one that is alive, or else a new one that holds `owner`.
    pub fn get_or(owner: impl Send + 'static) -> Arc<Self> {
        if let Some(alive) = table::lock().get(&COMPANION).upgrade() {
            return alive;
        }
        let bytes = DataPtr::default().on_free(|| drop(owner));
        let new = Arc::new(Self(bytes.resizable()));
        *table::lock().get(&COMPANION) = Arc::downgrade(&new);
        new
    }
}

impl Drop for Companion {
    /// This may be in the middle of a resize, so the owner is released as if torch had freed it.
    fn drop(&mut self) {
        // SAFETY: we own the `DataPtr`, and no arena's storage is freed under a lock of ours.
        unsafe { deleter::pass_on(mem::take(&mut self.0).into_ffi(), false) }
    }
}

pub(super) fn data_ptr(bytes: SharedBytes) -> DataPtr {
    let companion = table::lock().get(&COMPANION).upgrade();
    // SAFETY: `SharedBytes` keeps its bytes mapped and writable, and moving it does not move them.
    unsafe { owned_by(bytes.as_ptr(), bytes.len(), (bytes, companion)) }
}

pub(super) fn private_data_ptr(bytes: VersionBytes) -> DataPtr {
    // SAFETY: `VersionBytes` keeps its bytes mapped and writable, and moving it does not move them.
    unsafe { owned_by(bytes.as_ptr(), bytes.len(), bytes) }
}

/// The deleter needs no GIL, so memory is never left waiting for the release thread.
///
/// # Safety
/// `data` is null, or valid for writing `nbytes` bytes while `owner` lives.
unsafe fn owned_by<O: Send + 'static>(data: *mut u8, nbytes: usize, owner: O) -> DataPtr {
    unsafe extern "C" fn release<O>(context: *mut c_void) {
        external::removed(context.addr());
        // SAFETY: it is the box made below, and a deleter is called once.
        drop(unsafe { Box::from_raw(context.cast::<O>()) });
    }
    if data.is_null() {
        return DataPtr::default();
    }
    let context = Box::into_raw(Box::new(owner)).cast::<c_void>();
    external::added(External {
        key: context.addr(),
        memory: Memory::host(Origin::Shared),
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

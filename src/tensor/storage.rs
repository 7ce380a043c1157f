//! Making storages, and what they say about themselves.

#![expect(unsafe_code)]

use std::fmt;

use bytemuck::Pod;

use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage as ffi;
use crate::ptr::{cow, owner};
use crate::runtime::deleter;
use crate::runtime::table;
use crate::{DataPtr, Device, Error, Geometry, Result, StorageImpl, StoragePtr};

impl StoragePtr {
    /// A storage that owns `bytes`. In host memory it is resizable: growing it moves it to torch's
    /// allocator, and releases `bytes`. Read-only bytes are copied before the first write.
    pub fn from_data_ptr(bytes: DataPtr) -> Self {
        // SAFETY: it is fresh from `new`.
        unsafe { Self::from_new(Self::new_uncounted(bytes)) }
    }

    /// See [`DataPtr::from_owner`].
    pub fn from_owner<T: Pod>(owner: impl AsMut<[T]> + Send + 'static) -> Self {
        Self::from_data_ptr(DataPtr::from_owner(owner))
    }

    /// See [`DataPtr::from_shared`].
    pub fn from_shared(owner: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::from_data_ptr(DataPtr::from_shared(owner))
    }

    /// As [`from_data_ptr`](Self::from_data_ptr), but as C++'s `new` leaves it: with no reference.
    ///
    /// # Safety
    /// The result must go to [`from_new`](Self::from_new), or in the end to
    /// [`delete_uncounted`](Self::delete_uncounted).
    pub unsafe fn new_uncounted(bytes: DataPtr) -> *mut StorageImpl {
        if bytes.is_read_only() {
            return cow::new_storage(bytes);
        }
        let nbytes = bytes.nbytes();
        // SAFETY: by `DataPtr`'s invariant the bytes are writable until the storage releases them.
        unsafe {
            let needs_gil = owner::needs_gil(bytes.as_ffi());
            ffi::storage_new(bytes.resizable(), nbytes, needs_gil, RELEASE_AT_DEATH)
        }
    }
}

/// What a storage of ours calls as it dies.
pub(super) const RELEASE_AT_DEATH: fn(RawDataPtr) = |bytes| {
    // SAFETY: only the bridge is given this function, and it hands over what the storage owned.
    unsafe { deleter::run(bytes) }
};

impl StorageImpl {
    /// The number of bytes.
    ///
    /// # Errors
    /// If it is symbolic.
    pub fn nbytes(&self) -> Result<usize> {
        Ok(ffi::storage_nbytes(self)?)
    }

    /// Where the bytes are.
    pub fn device(&self) -> Device {
        let _lock = table::lock();
        ffi::storage_device(self)
    }

    /// Whether torch may give it another size.
    pub fn is_resizable(&self) -> bool {
        ffi::storage_is_resizable(self)
    }
}

impl fmt::Debug for StorageImpl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage")
            .field("address", &std::ptr::from_ref(self))
            .field("data_ptr", &self.data_ptr().ok())
            .finish()
    }
}

/// Checks that `geometry` lies in `storage` as it is now, on whichever device.
pub(crate) fn check_backed(storage: &StoragePtr, geometry: &Geometry) -> Result<()> {
    let bytes = storage.data_ptr()?;
    if bytes.address == 0 && bytes.nbytes > 0 && !bytes.device.is_meta() {
        return Err(Error::NO_DATA);
    }
    Ok(geometry.check_fits(bytes.address, bytes.nbytes)?)
}

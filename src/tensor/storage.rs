//! Making storages, and what they say about themselves.

use std::fmt;

use bytemuck::Pod;

use crate::ffi::libtorch;
use crate::ffi::storage as ffi;
use crate::ptr::claim::{Access, Claim};
use crate::ptr::cow;
use crate::{DataPtr, DataPtrInfo, Device, Result, StorageImpl, StoragePtr};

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
        libtorch::require();
        if bytes.is_read_only() {
            return cow::new_storage(bytes);
        }
        let nbytes = bytes.nbytes();
        // SAFETY: by `DataPtr`'s invariant the bytes are writable until the storage releases them.
        unsafe { ffi::storage_new(bytes.into_ffi(), nbytes) }
    }
}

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
        let _claim = Claim::object(self, Access::Read);
        ffi::storage_device(self)
    }

    /// Whether torch may give it another size.
    pub fn is_resizable(&self) -> bool {
        ffi::storage_is_resizable(self)
    }

    /// What its `DataPtr` is now. Unlike torch's `data_ptr()`, this never copies read-only memory.
    ///
    /// # Errors
    /// If the size is symbolic, or torch has withdrawn access to the bytes.
    pub fn data_ptr(&self) -> Result<DataPtrInfo> {
        let nbytes = self.nbytes()?;
        let claim = Claim::object(self, Access::Read);
        let bytes = ffi::storage_peek(self);
        drop(claim);
        let bytes = bytes?;
        let read_only = ffi::is_cow(bytes);
        Ok(DataPtrInfo { address: bytes.data.addr(), nbytes, device: bytes.device, read_only })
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

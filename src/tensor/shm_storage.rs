//! Storages that other processes can map.

#![expect(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd};

use super::allocator::check_size;
use crate::ffi::allocator as ffi;
use crate::runtime::table;
use crate::{Error, Result, StorageImpl, StoragePtr};

impl StoragePtr {
    /// `nbytes` zeros in shared memory, as `share_memory_()` would use. It cannot be resized.
    ///
    /// # Errors
    /// If `nbytes` is 0, which cannot be mapped, or `/dev/shm` has no room.
    #[doc(alias = "new_shm_fd_storage")]
    pub fn new_shared(nbytes: usize) -> Result<Self> {
        check_size(nbytes)?;
        if nbytes == 0 {
            return Err(Error::Invalid("shared memory needs at least 1 byte".into()));
        }
        // SAFETY: the bridge hands its reference over.
        unsafe { Self::from_raw(ffi::storage_new_shm(nbytes)?) }.ok_or(Error::Undefined)
    }
}

impl StorageImpl {
    /// A new descriptor for the memory of a shared storage, for another process to map.
    ///
    /// # Errors
    /// If the storage is not shared by descriptor, or the process has no descriptors left.
    pub fn dup_fd(&self) -> Result<OwnedFd> {
        let _lock = table::lock();
        let fd @ 0.. = ffi::storage_fd(self) else {
            return Err(Error::Invalid("this storage is not shared by descriptor".into()));
        };
        // SAFETY: the storage keeps it open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
        fd.map_err(|source| Error::Os { what: "duplicate a descriptor", source })
    }
}

//! Shared storages, for Python to pickle.

use std::os::fd::{BorrowedFd, OwnedFd};

use rtorchptr_arena::SharedBytes;

use super::storage::{data_ptr, shared_bytes};
use super::wait;
use crate::{Result, StoragePtr};

/// A descriptor that holds `storage`, and what [`import`] needs with it, if it is in an arena.
pub fn export(storage: &StoragePtr) -> Result<Option<(OwnedFd, [usize; 4])>> {
    let bytes = storage.data_ptr()?;
    let shared = shared_bytes(bytes.address, bytes.nbytes, bytes.read_only);
    Ok(shared.map(|bytes| bytes.export(wait::up_to(None))).transpose()?)
}

/// The storage that was exported. This works once for each export.
pub fn import(file: BorrowedFd<'_>, place: [usize; 4]) -> Result<StoragePtr> {
    Ok(StoragePtr::from_data_ptr(data_ptr(SharedBytes::import(file, place, wait::up_to(None))?)))
}

//! What the Python package needs for pickling and for its loader.

use rtorchptr_arena::{self as arena, SharedBytes};

use super::Queue;
pub use super::arrival::{Arrival, VersionId};
pub use super::message::check_is_leaf;
pub use super::storage::Companion;
use super::storage::{data_ptr, shared_bytes};
pub use super::wait::up_to;
use crate::ffi::allocator::storage_fd;
use crate::ffi::storage::is_managed_mapping;
use crate::runtime::table;
use crate::{Result, StorageImpl, StoragePtr};

/// A queue that takes as much memory as it needs.
pub fn growing_queue() -> Result<Queue> {
    Ok(Queue(arena::Queue::growing()?))
}

/// One that bounds only what is queued.
pub fn elastic_queue(maxsize: usize) -> Result<Queue> {
    Ok(Queue(arena::Queue::elastic(maxsize)?))
}

/// The bytes of `storage`, if they are in an arena.
pub fn bytes_in_arena(storage: &StorageImpl) -> Option<SharedBytes> {
    let bytes = storage.data_ptr().ok()?;
    shared_bytes(bytes.address, bytes.nbytes, bytes.read_only)
}

/// A storage that owns `bytes`.
pub fn storage_over(bytes: SharedBytes) -> StoragePtr {
    StoragePtr::from_data_ptr(data_ptr(bytes))
}

/// Whether torch can share it as it is. It also calls a mapped file shared, and cannot.
pub fn is_in_torchs_shared_memory(storage: &StorageImpl) -> bool {
    let _lock = table::lock();
    storage_fd(storage) >= 0 || is_managed_mapping(storage)
}

//! Tensors and storages: their metadata, and making them.

pub(crate) mod allocator;
mod buffer;
mod constructors;
mod device;
mod factories;
pub(crate) mod metadata;
mod shm_storage;
pub(crate) mod storage;

pub use allocator::{Allocator, AllocatorRef};
pub use buffer::{Buffer, Pool};

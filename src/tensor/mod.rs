//! Tensors and storages: their metadata, and making them.

pub(crate) mod allocator;
mod buffer;
mod constructors;
mod device;
pub(crate) mod geometry;
mod metadata;
mod shm_storage;
pub(crate) mod storage;

pub use allocator::{Allocator, AllocatorRef};
pub use buffer::{Buffer, Pool};
pub use geometry::Geometry;
pub use metadata::Layout;

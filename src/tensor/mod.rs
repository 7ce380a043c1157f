//! Tensors and storages: their metadata, making them from owners, and reaching their bytes.

mod access;
mod allocator;
mod autograd;
mod buffer;
mod bytes;
mod callback;
mod contiguous;
mod copy;
mod create;
mod dtype;
mod generator;
mod geometry;
mod ivalue;
mod make;
mod metadata;
mod names;
mod nested;
mod on_device;
pub(crate) mod region;
mod share;
mod shared;
mod storage;
mod unique;

pub use allocator::{Allocator, AllocatorRef};
pub use buffer::{Buffer, Pool};
pub use create::{StorageCreate, StorageRequest};
pub use dtype::{DType, Element};
pub(crate) use geometry::unsigned;
pub use geometry::{Dims, Geometry, MAX_DIMS};
pub use ivalue::IValue;
pub use metadata::Layout;
pub use nested::Nested;
pub use unique::UniqueTensor;

//! Tensors and storages: their metadata, making them from owners, and reaching their bytes.

mod access;
mod buffer;
mod copy;
mod dtype;
mod geometry;
mod make;
mod metadata;
pub(crate) mod region;
mod storage;
mod unique;

pub use buffer::{Buffer, Pool};
pub use dtype::{DType, Element};
pub use geometry::{Dims, Geometry, MAX_DIMS};
pub use metadata::Layout;
pub use unique::UniqueTensor;

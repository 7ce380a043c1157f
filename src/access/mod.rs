//! Everything that reaches a tensor's bytes: the checks, keeping them alive, copies and uniqueness.

mod contiguous;
mod copy;
mod in_place;
pub(crate) mod keep_alive;
mod on_device;
pub(crate) mod region;
mod storage_bytes;
mod unique;

pub use unique::{IntoUniqueError, UniqueTensor};

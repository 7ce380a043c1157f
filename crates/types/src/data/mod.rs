//! Dtypes, shapes and the bytes that they describe.

pub(crate) mod aligned;
mod buffers;
pub(crate) mod counters;
pub(crate) mod dims;
pub(crate) mod dtype;
pub(crate) mod float;
pub(crate) mod geometry;
pub(crate) mod geometry_ref;
pub(crate) mod layout;
mod narrow;
pub(crate) mod number;
pub(crate) mod size;
pub mod strided;
pub(crate) mod typed;

//! The plain data and algorithms that rtorchptr's crates share. It needs no libtorch and no Python.
//!
//! Depend on `rtorchptr` or `rtorchptr-arena` instead. What they re-export from here is stable, and
//! the rest changes with them.

mod aligned;
mod dims;
mod dtype;
mod error;
#[cfg(feature = "fork")]
pub mod fork;
mod geometry;
#[cfg(feature = "python")]
pub mod python;
mod size;
mod sync;

pub use aligned::{AlignedBytes, BytePool};
pub use dims::{Dims, MAX_DIMS};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use geometry::Geometry;
pub use size::Size;
pub use sync::unpoisoned;
pub use {half, num_complex};

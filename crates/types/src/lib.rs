//! The plain data and algorithms that rtorchptr's crates share. It needs no libtorch and no Python.
//!
//! Depend on `rtorchptr`, `rtorchptr-ext` or `rtorchptr-arena` instead. What they re-export from here is stable, and
//! the rest changes with them.

mod aligned;
pub mod backlog;
pub mod borrows;
mod buffers;
mod counters;
mod dims;
mod dtype;
mod error;
mod float;
#[cfg(feature = "fork")]
pub mod fork;
mod geometry;
mod geometry_ref;
pub mod guard;
mod layout;
pub mod ops;
mod own_geometry;
mod panic;
#[cfg(feature = "python")]
pub mod python;
pub mod shutdown;
mod size;
mod spin;
pub mod strided;
mod sync;
pub mod table;

pub use aligned::{Aligned, AlignedBytes, BytePool};
pub use borrows::Access;
pub use counters::Counters;
pub use dims::{Dims, MAX_DIMS};
pub use dtype::{DType, Element};
pub use error::{BORROWED, Error, NO_INTERPRETER, Result};
pub use float::Float;
pub use geometry::Geometry;
pub use geometry_ref::GeometryRef;
pub use layout::{Layout, MemoryFormat};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use panic::contain_panic;
pub use size::Size;
pub use spin::{SpinGuard, SpinLock, back_off};
pub use sync::unpoisoned;
pub use {bytemuck, half, num_complex};

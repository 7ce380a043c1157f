//! The plain data and algorithms that rtorchptr's crates share. It needs no libtorch and no Python.
//!
//! Depend on `rtorchptr`, `rtorchptr-ext` or `rtorchptr-arena` instead. What they re-export from here is stable, and
//! the rest changes with them.

#![deny(unsafe_code)]

pub mod abi;
mod data;
mod error;
pub mod guard;
pub mod ops;
mod panic;
#[cfg(feature = "python")]
pub mod python;

pub use data::aligned::{Aligned, AlignedBytes, BytePool};
pub use data::counters::Counters;
pub use data::dims::{Dims, MAX_DIMS};
pub use data::dtype::{DType, Element, ElementOrBool};
pub use data::float::Float;
pub use data::geometry::Geometry;
pub use data::geometry_ref::GeometryRef;
pub use data::layout::{Layout, MemoryFormat};
pub use data::number::Number;
pub use data::size::Size;
pub use data::strided;
pub use data::typed::Typed;
pub use error::{BORROWED, Error, NO_INTERPRETER, Result};
pub use guard::Access;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use panic::{contain_panic, unpoisoned};
#[cfg(feature = "rayon")]
pub use rayon;
pub use {bytemuck, half, num_complex, num_traits};

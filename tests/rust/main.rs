//! The crate in a program where no Python is running.

mod access;
mod buffer;
mod constructors;
mod counts;
mod data_ptr;
mod dlpack;
mod guards;
#[cfg(all(feature = "tch", feature = "ndarray"))]
mod interop;
mod loops;
mod ops;
mod pointers;
mod storage;
mod support;
mod threads;
mod values;
#[cfg(feature = "tch")]
mod variable;

//! The concurrent parts of rtorchptr. They need no libtorch and no Python, so loom can check them.
//!
//! Depend on `rtorchptr` or `rtorchptr-arena` instead. Nothing here is stable.

#![deny(unsafe_code)]

pub mod backlog;
pub mod borrows;
pub mod fork;
mod park;
pub mod shutdown;
mod spin;
mod sync;

pub use park::park_if_ended;
pub use spin::{SpinGuard, SpinLock, back_off};

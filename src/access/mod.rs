//! Everything that reaches a tensor's bytes: the checks, keeping them alive, guards, copies and
//! uniqueness.

pub(crate) mod composite;
mod contiguous;
pub(crate) mod copy;
pub(crate) mod device_share;
mod guards;
mod in_place;
mod into_bytes;
pub(crate) mod keep_alive;
pub(crate) mod lend;
pub(crate) mod loan;
mod on_device;
pub(crate) mod operands;
pub(crate) mod region;
pub(crate) mod shares;
mod storage_bytes;
pub(crate) mod tracking;
mod unique;

pub use guards::{Contiguous, ReadGuard, WriteGuard};
pub use unique::{IntoUniqueError, UniqueTensor};

//! Arrow's C data interface. Arrow memory is never written to.

pub(super) mod conversion;
pub(super) mod import;
mod lists;
pub(super) mod structs;

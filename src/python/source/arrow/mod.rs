//! Arrow's C data interface. Arrow memory is never written to.

pub(super) mod conversion;
pub(super) mod import;
pub(super) mod structs;

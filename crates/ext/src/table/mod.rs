//! The package's table of C functions: finding it, and calling it.

mod calls;
mod find;

pub(crate) use calls::{attach, collect, give, outcome};
pub(crate) use find::{found, get, load};

//! Our locks and handshakes, in the orders that threads could take and with the stale values that
//! a weakly ordered processor could give them. `make loom` runs this.
//!
//! loom fails a test if all its threads sleep, or if two uses of an `UnsafeCell` conflict and neither
//! comes before the other.
#![cfg(loom)]

mod backlog;
mod borrows;
mod process;
mod shutdown;

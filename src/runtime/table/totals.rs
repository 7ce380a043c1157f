//! Running totals, so that users can see what was shared, copied and freed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rtorchptr_types::Counters;

#[repr(C)]
pub(crate) struct Totals {
    pub(crate) owners_made: AtomicU64,
    pub(crate) owners_released: AtomicU64,
    pub(crate) bytes_shared: AtomicU64,
    pub(crate) bytes_released: AtomicU64,
    pub(crate) bytes_copied: AtomicU64,
    /// The length of the backlog, readable without its lock.
    pub(crate) pending: AtomicU64,
}

impl Totals {
    pub(crate) const fn new() -> Self {
        Self {
            owners_made: AtomicU64::new(0),
            owners_released: AtomicU64::new(0),
            bytes_shared: AtomicU64::new(0),
            bytes_released: AtomicU64::new(0),
            bytes_copied: AtomicU64::new(0),
            pending: AtomicU64::new(0),
        }
    }

    pub(super) fn read(&self) -> Counters {
        let mut counters = Counters::default();
        // Releases first, so that they never seem to outnumber what was made.
        counters.owners_released = self.owners_released.load(Acquire);
        counters.bytes_released = self.bytes_released.load(Acquire);
        counters.owners_made = self.owners_made.load(Relaxed);
        counters.bytes_shared = self.bytes_shared.load(Relaxed);
        counters.bytes_copied = self.bytes_copied.load(Relaxed);
        counters.pending_releases = self.pending.load(Relaxed);
        counters
    }
}

//! The settings of the cache.

use std::time::Duration;

use super::machine;

/// How much freed memory is kept for reuse, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// In bytes. By default a quarter of [`Stats::total_bytes`](super::Stats::total_bytes).
    pub cap: usize,
    /// Memory goes back to the system once it has been unused for this long, or at most twice as
    /// long. By default 2 seconds, and never under a millisecond.
    pub idle: Duration,
}

impl Default for Cache {
    fn default() -> Self {
        let cap = machine::Capacity::read().map_or(1 << 30, |machine| machine.total / 4);
        Self { cap, idle: Duration::from_secs(2) }
    }
}

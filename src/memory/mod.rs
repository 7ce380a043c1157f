//! Seeing, capping and caching the memory of CPU tensors.
//!
//! torch asks the C library for each tensor, which maps and unmaps the large ones afresh, and it
//! keeps no account of them. [`install`] puts an allocator in its place that reuses freed pages,
//! counts what is live, and can [`limit`] and [`track`] it.
//!
//! ```
//! use rtorchptr::{AllocatorRef, Device, Error, memory};
//!
//! memory::install()?;
//! let cpu = AllocatorRef::of(Device::CPU)?;
//! let _limit = memory::limit(3 << 20)?;
//! let _first = cpu.allocate(2 << 20)?;
//! assert!(matches!(cpu.allocate(2 << 20), Err(Error::OutOfMemory { .. })));
//! assert_eq!(memory::stats()?.live_bytes, 2 << 20);
//! # Ok::<(), Error>(())
//! ```
//!
//! Only what is allocated while the allocator is in use is counted. All threads share one lock,
//! which is what makes the limits and the peak exact.

mod bins;
mod extents;
mod heap;
mod holders;
mod host;
mod ledger;
mod limit;
mod machine;
mod pages;
mod report;
mod stats;
mod table;
mod track;

use std::time::Duration;

pub use holders::{Holders, holders};
pub use limit::{Limit, limit, limit_resident, set_limit};
pub use report::{Allocation, Line, Report, Sample, Share};
pub use stats::{Stats, reset_peak, stats};
pub use track::{Mark, Tracker, mark, track};
#[cfg(feature = "extension")]
pub(crate) use {table::Place, track::Locate};

use crate::Result;

/// How much freed memory is kept for reuse, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// In bytes. By default a quarter of [`Stats::total_bytes`].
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

/// Makes this torch's CPU allocator, with the default [`Cache`]. Other threads may be using torch.
///
/// # Errors
/// If another library has replaced torch's allocator.
pub fn install() -> Result<()> {
    install_with(Cache::default())
}

/// As [`install`], with these settings. If it is installed already, only they change.
///
/// # Errors
/// As for [`install`].
pub fn install_with(cache: Cache) -> Result<()> {
    let idle = cache.idle.max(Duration::from_millis(1)).as_nanos();
    (table::engaged()?.install)(cache.cap, idle.try_into().unwrap_or(u64::MAX));
    Ok(())
}

/// Leaves new allocations to torch and empties the cache, once no [`Limit`] or [`Tracker`] is left.
/// Tensors made meanwhile stay valid.
pub fn uninstall() {
    (table::get().uninstall)();
}

/// Gives the cache back to the system, and returns how many bytes it held.
pub fn trim() -> usize {
    (table::get().trim)()
}

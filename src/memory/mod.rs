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
mod cache;
pub(crate) mod calls;
#[cfg(feature = "python")]
pub(crate) mod devices;
mod extents;
mod externals;
mod global;
mod heap;
mod high_water;
mod holders;
mod limit;
mod machine;
mod pages;
mod recording;
mod report;
mod stats;
pub(crate) mod track;

use std::time::Duration;

pub use cache::Cache;
pub use holders::{Holders, holders};
pub use limit::{Limit, limit, limit_resident, set_limit};
pub use report::{Allocation, Line, LineTotal, Report, Sample};
pub use stats::{Stats, reset_peak, stats};
pub use track::{Mark, Tracker, mark, track};

use crate::Result;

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
    (calls::hooked()?.install)(cache.cap, idle.try_into().unwrap_or(u64::MAX));
    Ok(())
}

/// Leaves new allocations to torch and empties the cache, once no [`Limit`] or [`Tracker`] is left.
/// Tensors made meanwhile stay valid.
pub fn uninstall() {
    (calls::get().uninstall)();
}

/// Gives the cache back to the system, and returns how many bytes it held.
pub fn trim() -> usize {
    (calls::get().trim)()
}

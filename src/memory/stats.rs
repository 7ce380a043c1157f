//! The figures of this moment.

use std::fmt;

use super::calls;
use super::machine::{self, Capacity};
use crate::{Result, Size};

/// What [`stats`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Whether [`install`](super::install) is in force.
    pub installed: bool,
    /// What the allocator has handed out and not had back, as it was asked for.
    pub live_bytes: usize,
    /// The number of those allocations.
    pub live_count: usize,
    /// The most that has been live, since the start or [`reset_peak`].
    pub peak_bytes: usize,
    /// Freed memory that is kept for reuse.
    pub cached_bytes: usize,
    /// Memory of other owners that has been wrapped and not yet released.
    pub foreign_bytes: usize,
    /// The number of those owners.
    pub foreign_count: usize,
    /// Deferred releases that have not finished yet.
    pub pending_releases: usize,
    /// Read-only memory that has been copied on write, since the process started.
    pub copied_bytes: usize,
    /// All that this process has in physical memory.
    pub resident_bytes: usize,
    /// The memory of the machine, or the limit of our cgroup if that is less.
    pub total_bytes: usize,
    /// What is left of that.
    pub available_bytes: usize,
    /// The smallest limit on live bytes.
    pub limit_bytes: Option<usize>,
    /// The smallest limit on resident bytes.
    pub resident_limit_bytes: Option<usize>,
}

/// The figures of this moment, over every extension that links this crate.
///
/// # Errors
/// If `/proc` cannot be read.
#[doc(alias = "totalBytes", alias = "totalCount", alias = "physicalBytes")]
pub fn stats() -> Result<Stats> {
    let (usage, counters, machine) = ((calls::get().usage)(), crate::counters(), Capacity::read()?);
    let if_set = |limit| Some(limit).filter(|&limit| limit != usize::MAX);
    Ok(Stats {
        installed: usage.installed,
        live_bytes: usage.live_bytes,
        live_count: usage.live_count,
        peak_bytes: usage.peak_bytes,
        cached_bytes: usage.cached_bytes,
        foreign_bytes: counters.bytes_shared.saturating_sub(counters.bytes_released) as usize,
        foreign_count: counters.owners_made.saturating_sub(counters.owners_released) as usize,
        pending_releases: counters.pending_releases as usize,
        copied_bytes: counters.bytes_copied as usize,
        resident_bytes: machine::resident_bytes()?,
        total_bytes: machine.total,
        available_bytes: machine.available,
        limit_bytes: if_set(usage.limits.live),
        resident_limit_bytes: if_set(usage.limits.resident),
    })
}

/// Makes [`Stats::peak_bytes`] start again from what is live.
pub fn reset_peak() {
    (calls::get().reset_peak)();
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = |limit: Option<usize>| {
            limit.map_or_else(String::new, |limit| format!(", limit {}", Size(limit)))
        };
        let live = format!(", count {}{}", self.live_count, limit(self.limit_bytes));
        let foreign =
            format!(", count {}, releases pending {}", self.foreign_count, self.pending_releases);
        write!(f, "CPU tensor memory{}", if self.installed { "" } else { " (not installed)" })?;
        [
            ("live", self.live_bytes, live),
            ("peak", self.peak_bytes, String::new()),
            ("cached", self.cached_bytes, String::new()),
            ("foreign", self.foreign_bytes, foreign),
            ("copied on write", self.copied_bytes, String::new()),
            ("resident", self.resident_bytes, limit(self.resident_limit_bytes)),
            ("available", self.available_bytes, format!(" of {}", Size(self.total_bytes))),
        ]
        .iter()
        .try_for_each(|(name, nbytes, rest)| write!(f, "\n  {name:<16}{:>10}{rest}", Size(*nbytes)))
    }
}

//! Running totals.

/// What `counters` returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Owners whose memory was handed over.
    pub owners_made: u64,
    /// Those of them that have been dropped.
    pub owners_released: u64,
    /// The size of all that memory.
    pub bytes_shared: u64,
    /// The part of it whose owners have been dropped.
    pub bytes_released: u64,
    /// Read-only memory that was copied because something wrote to it, or asked to.
    pub bytes_copied: u64,
    /// Deferred releases that have not finished yet.
    pub pending_releases: u64,
}

impl Counters {
    /// The fields, in their order. That is how they pass through the C table.
    #[doc(hidden)]
    pub fn fields(&mut self) -> [&mut u64; 6] {
        [
            &mut self.owners_made,
            &mut self.owners_released,
            &mut self.bytes_shared,
            &mut self.bytes_released,
            &mut self.bytes_copied,
            &mut self.pending_releases,
        ]
    }
}

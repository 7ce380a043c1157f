//! The allocator itself: its blocks, its cache, its limits and who is watching.

#![expect(unsafe_code)]

use std::time::Duration;
use std::{fmt, ptr};

use super::bins::{self, Bins};
use super::externals::Externals;
use super::machine;
use super::pages::Pages;
use super::recording::{Live, Recording};
use crate::Size;
use crate::runtime::table::heap::{Alarm, External, Id, Limits, Memory, Origin, Scope};
use rustc_hash::FxHashMap;

/// Reading the resident size takes microseconds, so it is done once for this many new bytes.
const RESIDENT_STEP: usize = 256 << 10;

/// How far live and cached memory may always pass the peak.
const SLACK: usize = 32 << 20;

/// # Invariants
/// Each of `live` came from `bins` if it is small, and otherwise from `pages`.
#[derive(Default)]
pub(super) struct Heap {
    pub(super) is_hooked: bool,
    pub(super) installed: bool,
    pub(super) cache_cap: usize,
    pub(super) cache_idle: Duration,
    pub(super) has_sweeper: bool,
    pub(super) limits: Vec<(Id, Limits)>,
    pub(super) recordings: Vec<(Id, Recording)>,
    pub(super) live: FxHashMap<usize, Live>,
    pub(super) externals: Externals,
    pub(super) live_bytes: usize,
    pub(super) peak_bytes: usize,
    serial: u64,
    /// New bytes since the resident size was last read.
    unmeasured: usize,
    bins: Bins,
    pages: Pages,
}

impl Heap {
    pub(super) fn is_in_use(&self) -> bool {
        self.installed || !self.limits.is_empty() || !self.recordings.is_empty()
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.bins.cached_bytes() + self.pages.cached_bytes()
    }

    pub(super) fn tightest(&self) -> Limits {
        self.limits.iter().fold(Limits::NONE, |so_far, (_, limits)| Limits {
            live: so_far.live.min(limits.live),
            resident: so_far.resident.min(limits.resident),
        })
    }

    pub(super) fn allocate(&mut self, nbytes: usize) -> Result<usize, Refusal> {
        let address = self.find(nbytes).or_else(|_| {
            self.trim();
            self.find(nbytes)
        });
        let (live, count) = (self.live_bytes, self.live.len());
        let address = address.map_err(|cause| Refusal { nbytes, cause, live, count })?;
        self.serial += 1;
        let block = Live { nbytes, serial: self.serial };
        self.live.insert(address, block);
        self.live_bytes += nbytes;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        let memory = Memory::host(Origin::Allocated);
        self.recordings.iter_mut().for_each(|(_, it)| it.add(memory, address, block));
        Ok(address)
    }

    pub(super) fn wants_external(&self) -> bool {
        !self.externals.is_empty() || self.recordings.iter().any(|(_, it)| it.scope != Scope::HEAP)
    }

    pub(super) fn add_external(&mut self, External { key, memory, address, nbytes }: External) {
        let is_wanted = self.recordings.iter().any(|(_, it)| it.scope.has(memory));
        self.serial += 1;
        let block = Live { nbytes, serial: self.serial };
        // A block of ours may have been wrapped, and has been counted already.
        if is_wanted
            && nbytes > 0
            && !self.live.contains_key(&address)
            && self.externals.add(key, address, block)
        {
            self.recordings.iter_mut().for_each(|(_, it)| it.add(memory, address, block));
        }
    }

    /// Another that is due waits for the next allocation.
    #[inline]
    pub(super) fn take_due_alarm(&mut self) -> Option<Alarm> {
        self.recordings.iter_mut().find_map(|(_, recording)| recording.take_due_alarm())
    }

    pub(super) fn remove_external(&mut self, key: usize) {
        if let Some(address) = self.externals.remove(key).filter(|it| !self.live.contains_key(it)) {
            self.recordings.iter_mut().for_each(|(_, recording)| recording.freed(address));
        }
    }

    fn find(&mut self, nbytes: usize) -> Result<usize, Cause> {
        let (limits, small) = (self.tightest(), nbytes <= bins::LARGEST);
        if self.live_bytes.saturating_add(nbytes) > limits.live {
            return Err(Cause::Live { limit: limits.live });
        }
        let reused = if small { self.bins.reuse(nbytes) } else { self.pages.reuse(nbytes) };
        if let Some(address) = reused {
            return Ok(address);
        }
        let watches_resident = limits.resident != Limits::NONE.resident;
        if watches_resident {
            self.check_resident(nbytes, limits.resident)?;
        }
        let address = if small { Bins::grow(nbytes) } else { self.pages.grow(nbytes) };
        let address = address.ok_or(Cause::System)?;
        self.keep_near_peak(nbytes);
        if watches_resident {
            // Or `torch.empty` would pass the limit now, and break it when it is written to.
            let block = address..address + nbytes;
            // It may start in the middle of a page.
            for byte in block.clone().step_by(rustix::param::page_size()).chain(block.last()) {
                // SAFETY: it is within the new block, which nobody else has yet.
                unsafe { ptr::with_exposed_provenance_mut::<u8>(byte).write_volatile(0) };
            }
        }
        Ok(address)
    }

    /// After growing by `nbytes`, drops cached pages that would take us far past the peak. They
    /// were no use to this request, and ever larger ones would leave ever more of them.
    fn keep_near_peak(&mut self, nbytes: usize) {
        let live = self.live_bytes + nbytes;
        let peak = self.peak_bytes.max(live);
        self.pages.shrink_to(peak - live + peak / 4 + SLACK);
    }

    fn check_resident(&mut self, nbytes: usize, limit: usize) -> Result<(), Cause> {
        self.unmeasured = self.unmeasured.saturating_add(nbytes);
        if self.unmeasured >= RESIDENT_STEP {
            // It could be read when the limit was set. If it cannot now, the next call tries again.
            let Ok(resident) = machine::resident_bytes() else { return Ok(()) };
            if resident.saturating_add(nbytes) > limit {
                return Err(Cause::Resident { limit, resident });
            }
            self.unmeasured = 0;
        }
        Ok(())
    }

    pub(super) fn add_limits(&mut self, id: Id, limits: Limits) {
        if limits.resident != Limits::NONE.resident {
            // Reuse is not checked, and a cached block may never have been written to.
            self.trim();
            self.unmeasured = RESIDENT_STEP;
        }
        self.limits.push((id, limits));
    }

    /// Returns whether the block was ours.
    ///
    /// # Safety
    /// If it was, nothing uses it any more.
    pub(super) unsafe fn free(&mut self, address: usize) -> bool {
        let Some(Live { nbytes, .. }) = self.live.remove(&address) else { return false };
        self.live_bytes -= nbytes;
        self.recordings.iter_mut().for_each(|(_, recording)| recording.freed(address));
        // SAFETY: by the invariant the size says where the block came from, and it is now unused.
        unsafe {
            match nbytes <= bins::LARGEST {
                true => self.bins.put(address, nbytes),
                false => self.pages.put(address, nbytes),
            }
        }
        self.apply_cap();
        true
    }

    pub(super) fn apply_cap(&mut self) {
        let cap = if self.is_in_use() { self.cache_cap } else { 0 };
        if self.bins.cached_bytes() > cap.min(bins::CAPACITY) {
            self.bins.empty();
        }
        if self.cached_bytes() > cap {
            self.pages.shrink_to(cap - self.bins.cached_bytes());
        }
    }

    /// Gives back the small blocks, and the pages that have not been used since the last call.
    pub(super) fn sweep(&mut self) {
        self.bins.empty();
        self.pages.sweep();
    }

    /// Empties the cache, and returns how much it held.
    pub(super) fn trim(&mut self) -> usize {
        let cached = self.cached_bytes();
        self.bins.empty();
        self.pages.empty();
        self.live.shrink_to(2 * self.live.len());
        // SAFETY: this has no precondition.
        unsafe { libc::malloc_trim(0) };
        cached
    }

    /// The cached pages are shared with the parent, which would have to copy them to reuse them.
    pub(super) fn after_fork(&mut self) {
        self.has_sweeper = false;
        self.pages.shrink_to(0);
    }
}

enum Cause {
    Live { limit: usize },
    Resident { limit: usize, resident: usize },
    System,
}

/// Why an allocation failed.
pub(super) struct Refusal {
    nbytes: usize,
    cause: Cause,
    live: usize,
    count: usize,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Libraries that retry with a smaller batch look for torch's own opening words.
        write!(f, "DefaultCPUAllocator: can't allocate memory: {} ", Size(self.nbytes))?;
        match self.cause {
            Cause::Live { limit } => write!(f, "would pass the limit of {}", Size(limit)),
            Cause::Resident { limit, resident } => write!(
                f,
                "would pass the limit of {} on resident memory, which is at {}",
                Size(limit),
                Size(resident)
            ),
            Cause::System => write!(f, "is more than the system will give"),
        }?;
        let plural = if self.count == 1 { "" } else { "s" };
        write!(f, ", with {} live in {} allocation{plural}", Size(self.live), self.count)
    }
}

//! Large blocks: runs of pages, cut from a few big mappings.
//!
//! A freed run merges with its neighbours, and a request takes the best fit. So blocks of ever
//! changing sizes reuse the same pages, where size classes would each keep their own.
//!
//! Huge pages are not asked for, since a block that is barely touched would then take 2 MiB. Where
//! pages have 64 KiB it would take 512 MiB, so there they are refused.

#![expect(unsafe_code)]

use std::ops::Range;
use std::{mem, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::extents::Extents;

/// The address space that is mapped at a time: as much again as there is, and four times the
/// request, within these. Under `ulimit -v` it is the least.
const SEGMENT: Range<usize> = 16 << 20..1 << 30;
/// Runs are multiples of this, the smallest page of any system. Larger pages are shared among blocks,
/// or one of 65 KiB could take 128.
const GRAIN: usize = 4 << 10;
/// Where pages have that size. It is a multiple of any other page.
const HUGE_PAGE: usize = 2 << 20;
/// How much may stay idle in parts of huge pages while the rest of the cache is in use.
const IDLE_SCRAPS: usize = 16 << 20;

/// # Invariants
/// `idle` is within `cached`, that within `free`, and that within the segments. No block that is
/// in use has any part in `free`.
pub(super) struct Pages {
    page_size: usize,
    segments: Vec<Segment>,
    free: Extents,
    /// What has been used, and not given back to the system since.
    cached: Extents,
    /// What has stayed cached since the last `sweep`.
    idle: Extents,
}

impl Default for Pages {
    fn default() -> Self {
        let [free, cached, idle] = Default::default();
        Self { page_size: page_size(), segments: Vec::new(), free, cached, idle }
    }
}

impl Pages {
    pub(super) fn cached_bytes(&self) -> usize {
        self.cached.nbytes()
    }

    pub(super) fn reuse(&mut self, nbytes: usize) -> Option<usize> {
        self.cached.best_fit(run_length(nbytes)?).map(|run| self.occupy(run))
    }

    pub(super) fn grow(&mut self, nbytes: usize) -> Option<usize> {
        let nbytes = run_length(nbytes)?;
        if self.free.best_fit(nbytes).is_none() {
            let so_far: usize = self.segments.iter().map(|segment| segment.usable.len()).sum();
            let is_scarce = getrlimit(Resource::As).current.is_some();
            let usual = if is_scarce { 0 } else { so_far + 4 * nbytes.min(SEGMENT.end) };
            self.unmap_unused();
            let roomy = usual.clamp(SEGMENT.start, SEGMENT.end).max(nbytes);
            let segment =
                Segment::map(roomy, roomy > nbytes).or_else(|| Segment::map(nbytes, false))?;
            self.free.insert(segment.usable.clone());
            self.segments.push(segment);
        }
        self.free.best_fit(nbytes).map(|run| self.occupy(run))
    }

    fn occupy(&mut self, run: Range<usize>) -> usize {
        for set in [&mut self.free, &mut self.cached, &mut self.idle] {
            set.remove(&run);
        }
        run.start
    }

    /// # Safety
    /// `reuse` or `grow` gave `address` for `nbytes`, and nothing uses it any more.
    pub(super) unsafe fn put(&mut self, address: usize, nbytes: usize) {
        let run = address..address + nbytes.next_multiple_of(GRAIN);
        self.free.insert(run.clone());
        self.cached.insert(run);
    }

    /// Gives back all that is cached beyond `nbytes`.
    pub(super) fn shrink_to(&mut self, nbytes: usize) {
        while self.cached_bytes() > nbytes
            && let Some(run) = self.cached.longest()
        {
            let keep = run.end.saturating_sub(self.cached_bytes() - nbytes);
            self.discard((keep - keep % HUGE_PAGE).max(run.start)..run.end);
        }
    }

    /// Gives back what has not been used since the last call.
    pub(super) fn sweep(&mut self) {
        if self.idle.nbytes() == self.cached_bytes() {
            return self.empty();
        }
        // Discarding part of a huge page splits it, and slows the blocks that use the rest.
        for run in self.idle.clone().iter() {
            let whole = aligned_part(run, HUGE_PAGE);
            if !whole.is_empty() {
                self.discard(whole);
            }
        }
        if self.idle.nbytes() > IDLE_SCRAPS {
            self.idle.clone().iter().for_each(|run| self.discard(run));
        }
        self.idle = self.cached.clone();
    }

    /// Gives back every free page. Huge pages make more of those resident than were ever used.
    pub(super) fn empty(&mut self) {
        self.unmap_unused();
        self.free.clone().iter().for_each(|run| self.discard(run));
    }

    /// `run` is within `free`.
    fn discard(&mut self, run: Range<usize>) {
        // A page that blocks share goes with the last of them.
        let (free, size) = (self.free.before(run.end).expect("it is within one"), self.page_size);
        let around = run.start - run.start % size..run.end.next_multiple_of(size);
        let whole = aligned_part(around.start.max(free.start)..around.end.min(free.end), size);
        for gone in [&run, &whole].into_iter().filter(|it| !it.is_empty()) {
            self.cached.remove(gone);
            self.idle.remove(gone);
        }
        let start = ptr::with_exposed_provenance_mut(whole.start);
        // SAFETY: by the invariant the pages are ours and unused. If they are locked they just stay.
        unsafe { mm::madvise(start, whole.len(), Advice::LinuxDontNeed) }.ok();
    }

    fn unmap_unused(&mut self) {
        for segment in mem::take(&mut self.segments) {
            if self.free.before(segment.usable.end).as_ref() == Some(&segment.usable) {
                self.occupy(segment.usable.clone());
            } else {
                self.segments.push(segment);
            }
        }
    }
}

fn run_length(nbytes: usize) -> Option<usize> {
    nbytes.checked_next_multiple_of(GRAIN)
}

/// The whole pages of this `size` in `run`, which may be none.
fn aligned_part(run: Range<usize>, size: usize) -> Range<usize> {
    run.start.next_multiple_of(size)..run.end - run.end % size
}

/// A mapping of our own. At least a page is spare at its end, so that the runs of two segments
/// never merge, and a kernel that reads a little past its input does not fault.
struct Segment {
    mapped: Range<usize>,
    usable: Range<usize>,
}

impl Segment {
    fn map(nbytes: usize, is_roomy: bool) -> Option<Self> {
        let length = nbytes.checked_add(HUGE_PAGE)?;
        // The system is left to refuse a request that it could never serve.
        let spare = if is_roomy { MapFlags::NORESERVE } else { MapFlags::empty() };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | spare);
        // SAFETY: this makes a new mapping.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), length, access, flags) }.ok()?;
        if page_size() > GRAIN {
            // SAFETY: it changes no byte. A kernel that refuses it has no huge pages.
            unsafe { mm::madvise(start, length, Advice::LinuxNoHugepage) }.ok();
        }
        let start = start.expose_provenance();
        let aligned = start.next_multiple_of(HUGE_PAGE);
        Some(Self { mapped: start..start + length, usable: aligned..aligned + nbytes })
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.mapped.start);
        // SAFETY: we made the mapping, and `Pages` drops a segment only when all of it is free.
        unsafe { mm::munmap(start, self.mapped.len()) }.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_blocks_share_is_given_back_once_all_are_free() {
        const NBYTES: usize = 68 << 10;
        let mut pages = Pages { page_size: 64 << 10, ..Pages::default() };
        let blocks = [(); 16].map(|()| pages.grow(NBYTES).unwrap());
        let bytes = |address| {
            ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), NBYTES)
        };
        // SAFETY: each block is ours until it is put, and stays mapped. A discarded page reads as zeros.
        unsafe {
            blocks.iter().for_each(|&block| (*bytes(block)).fill(1u8));
            for &block in blocks.iter().step_by(2).chain(blocks[1..].iter().step_by(2)) {
                assert!(!(*bytes(block)).contains(&0));
                pages.put(block, NBYTES);
                pages.shrink_to(0);
            }
            assert!(blocks.iter().all(|&block| !(*bytes(block)).contains(&1)));
        }
    }
}

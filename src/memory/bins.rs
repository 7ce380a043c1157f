//! Small blocks: the C library's, with a stack of freed ones for each size.
//!
//! glibc's aligned allocation goes past its per-thread cache, so these stacks win back the time
//! that the accounting takes.

#![expect(unsafe_code)]

use std::ptr;

/// c10's `gAlignment`.
const ALIGNMENT: usize = 64;
/// The largest small block. Rounding a larger one up to 4 KiB wastes little.
pub(super) const LARGEST: usize = 64 << 10;
/// The most that the stacks are to hold.
pub(super) const CAPACITY: usize = 4 << 20;

/// # Invariants
/// Stack `i` owns unused blocks of `i * ALIGNMENT` bytes.
pub(super) struct Bins {
    stacks: Vec<Vec<usize>>,
    nbytes: usize,
}

impl Default for Bins {
    fn default() -> Self {
        Self { stacks: vec![Vec::new(); LARGEST / ALIGNMENT + 1], nbytes: 0 }
    }
}

impl Bins {
    pub(super) fn cached_bytes(&self) -> usize {
        self.nbytes
    }

    pub(super) fn reuse(&mut self, nbytes: usize) -> Option<usize> {
        let class = nbytes.div_ceil(ALIGNMENT);
        self.stacks[class].pop().inspect(|_| self.nbytes -= class * ALIGNMENT)
    }

    pub(super) fn grow(nbytes: usize) -> Option<usize> {
        // SAFETY: the size is a multiple of the alignment, which is a power of two.
        let block = unsafe { libc::aligned_alloc(ALIGNMENT, nbytes.next_multiple_of(ALIGNMENT)) };
        (!block.is_null()).then(|| block.expose_provenance())
    }

    /// # Safety
    /// `reuse` or `grow` gave `address` for `nbytes`, and nothing uses it any more.
    pub(super) unsafe fn put(&mut self, address: usize, nbytes: usize) {
        let class = nbytes.div_ceil(ALIGNMENT);
        self.stacks[class].push(address);
        self.nbytes += class * ALIGNMENT;
    }

    pub(super) fn empty(&mut self) {
        if std::mem::take(&mut self.nbytes) == 0 {
            return;
        }
        for address in self.stacks.iter_mut().flat_map(std::mem::take) {
            // SAFETY: by the invariant we own it.
            unsafe { libc::free(ptr::with_exposed_provenance_mut(address)) };
        }
    }
}

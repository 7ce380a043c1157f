//! A version, mapped privately. Faulting it in and unmapping it each cost about half a copy, so both
//! are left to its subscriber's thread.

use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::{fmt, ptr};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::block::copy_out;
use crate::error::os;
use crate::fork::{Flag, ForkProof, NoFork, generation};
use crate::{Error, Result, Storage, Transfer};

/// The process's other threads cannot map anything while this much is being faulted in.
const STEP: usize = 2 << 20;

/// # Invariants
/// `len` bytes are mapped at `start` until this is dropped.
#[derive(Debug)]
pub(super) struct Pages {
    start: *mut u8,
    len: usize,
}

// SAFETY: it gives only addresses, and any thread may unmap it.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    /// `advice` changes no byte. If it is not taken, the pages only cost more.
    fn advise(&self, range: Range<usize>, advice: libc::c_int) {
        // SAFETY: the range is kept within the mapping.
        unsafe {
            libc::madvise(
                self.start.add(range.start).cast(),
                range.end.min(self.len) - range.start,
                advice,
            )
        };
    }

    /// A child must have only those that one of its own values will unmap.
    fn set_inherited(&self, is_inherited: bool) {
        self.advise(
            0..self.len,
            if is_inherited { libc::MADV_DOFORK } else { libc::MADV_DONTFORK },
        );
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: by the invariant they are ours.
        unsafe { mm::munmap(self.start.cast(), self.len) }.ok();
    }
}

/// Pages on their way to the thread that is to unmap them.
#[derive(Debug)]
pub(super) struct Bin {
    pages: ForkProof<Vec<Pages>>,
    /// Raised for that thread.
    pub(super) wake: Flag,
    /// In which it runs.
    pub(super) generation: usize,
}

impl Bin {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { pages: ForkProof::new(Vec::new()), wake: Flag::new()?, generation: generation() })
    }

    pub(super) fn empty(&self) {
        drop(self.pages.with(mem::take));
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        // A child has not inherited them, and may have mapped something else there.
        if self.generation != generation() {
            mem::forget(self.pages.with(mem::take));
        }
    }
}

#[derive(Debug)]
pub(super) struct Mapped {
    pages: ManuallyDrop<Pages>,
    bin: Weak<Bin>,
}

impl Mapped {
    /// No child inherits it until it is [shown](Self::show). `file` has `len` bytes, and cannot change.
    pub(super) fn new(file: BorrowedFd<'_>, len: usize, bin: &Arc<Bin>) -> Result<Self> {
        let (_no_fork, anyhow) = (NoFork::new(), ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: it goes wherever there is room.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, anyhow, flags, file, 0) };
        let pages = Pages { start: start.map_err(os("map the weights"))?.cast(), len };
        pages.set_inherited(false);
        Ok(Self { pages: ManuallyDrop::new(pages), bin: Arc::downgrade(bin) })
    }

    /// `MAP_POPULATE` would copy every page, since they may be written to.
    pub(super) fn fault_in(&self) {
        for start in (0..self.pages.len).step_by(STEP) {
            self.pages.advise(start..start + STEP, libc::MADV_POPULATE_READ);
        }
    }

    pub(super) fn show(&self) {
        self.pages.set_inherited(true);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let pages = unsafe { ManuallyDrop::take(&mut self.pages) };
        if let Some(bin) = self.bin.upgrade().filter(|bin| bin.generation == generation()) {
            // A child that is forked before they are unmapped has no use for them.
            pages.set_inherited(false);
            bin.pages.with(|waiting| waiting.push(pages));
            bin.wake.raise();
        }
    }
}

/// One storage of a [`Version`](super::Version). What this process writes to it reaches no other.
#[derive(Clone)]
pub struct VersionBytes {
    mapped: Arc<Mapped>,
    /// It is within `mapped`.
    range: Range<usize>,
}

impl VersionBytes {
    pub(super) fn within(mapped: &Arc<Mapped>, offset: usize, len: usize) -> Option<Self> {
        let end = offset.checked_add(len).filter(|&end| end <= mapped.pages.len)?;
        Some(Self { mapped: mapped.clone(), range: offset..end })
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The first byte. They are valid, for writing too, while this lives.
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapped.pages.start.wrapping_add(self.range.start)
    }

    /// A copy of `range`.
    ///
    /// # Errors
    /// Unless it is within the bytes.
    pub fn read(&self, Range { start, end }: Range<usize>) -> Result<Vec<u8>> {
        if start > end || end > self.len() {
            return Err(Error::Invalid(format!(
                "bytes {start} to {end} are not within {}",
                self.len()
            )));
        }
        // SAFETY: they are ours, as just checked.
        unsafe { copy_out(self.as_ptr().add(start), end - start) }
    }
}

impl Storage for VersionBytes {
    fn identity(&self) -> [usize; 2] {
        [self.as_ptr().addr(), self.len()]
    }

    fn nbytes(&self) -> usize {
        self.len()
    }

    fn copy(&self, transfer: Transfer<'_>) -> Result<()> {
        // SAFETY: they are ours.
        unsafe { transfer.run_raw(self.as_ptr(), self.len()) }
    }
}

impl fmt::Debug for VersionBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VersionBytes")
            .field("at", &self.as_ptr())
            .field("len", &self.len())
            .finish()
    }
}

//! A version, mapped privately. Faulting it in and unmapping it each cost about half a copy, so both
//! are left to its subscriber's thread.

#![expect(unsafe_code)]

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

use crate::error::os;
use crate::fork::{Flag, ForkProof, generation};
use crate::mmap::Mmap;
use crate::process::block::copy_out;
use crate::{Error, Result, Storage, Transfer};

/// Mappings on their way to the thread that is to unmap them.
#[derive(Debug)]
pub(super) struct UnmapQueue {
    pages: ForkProof<Vec<Mmap>>,
    /// Raised for that thread.
    pub(super) wake: Flag,
    /// In which it runs.
    pub(super) generation: usize,
}

impl UnmapQueue {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { pages: ForkProof::new(Vec::new()), wake: Flag::new()?, generation: generation() })
    }

    pub(super) fn empty(&self) {
        drop(self.pages.with(mem::take));
    }
}

impl Drop for UnmapQueue {
    fn drop(&mut self) {
        // A child has not inherited them, and may have mapped something else there.
        if self.generation != generation() {
            mem::forget(self.pages.with(mem::take));
        }
    }
}

#[derive(Debug)]
pub(super) struct Mapped {
    pages: ManuallyDrop<Mmap>,
    unmap_queue: Weak<UnmapQueue>,
}

impl Mapped {
    /// No child inherits it until it is [shown](Self::show). `file` has `len` bytes, and cannot change.
    /// The caller keeps other threads from forking.
    pub(super) fn new(
        file: BorrowedFd<'_>,
        len: usize,
        unmap_queue: &Arc<UnmapQueue>,
    ) -> Result<Self> {
        let pages = Mmap::private(file, len).map_err(os("map the weights"))?;
        pages.set_inherited(false);
        Ok(Self { pages: ManuallyDrop::new(pages), unmap_queue: Arc::downgrade(unmap_queue) })
    }

    pub(super) fn fault_in(&self) {
        self.pages.fault_in();
    }

    pub(super) fn show(&self) {
        self.pages.set_inherited(true);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let pages = unsafe { ManuallyDrop::take(&mut self.pages) };
        if let Some(unmap_queue) =
            self.unmap_queue.upgrade().filter(|unmap_queue| unmap_queue.generation == generation())
        {
            // A child that is forked before they are unmapped has no use for them.
            pages.set_inherited(false);
            unmap_queue.pages.with(|waiting| waiting.push(pages));
            unmap_queue.wake.raise();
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
        let end = offset.checked_add(len).filter(|&end| end <= mapped.pages.len())?;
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
        self.mapped.pages.start().wrapping_add(self.range.start)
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
        // SAFETY: the range is within `self`, as just checked, and `self` keeps the mapping.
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
        // SAFETY: `range` is within the mapping, which `self` keeps.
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

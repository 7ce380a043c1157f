//! Pages that can be pinned without making every fork copy them.
//!
//! A private page is usually copied when parent or child first writes to it. A pinned one must stay
//! the parent's, since a device may write to it, so Linux copies it for the child at once. Shared
//! pages are never copied, and are what `cudaHostAlloc` gives.

#![expect(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::mem::{self, ManuallyDrop};
use std::ptr;

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;

use crate::{Error, Result};

/// A mapping of zeros.
///
/// # Invariants
/// It owns the `len` bytes at `start`, which are never none.
pub(super) struct SharedPages {
    start: *mut u8,
    len: usize,
}

// SAFETY: any thread may unmap it.
unsafe impl Send for SharedPages {}

impl SharedPages {
    pub(super) fn new(nbytes: usize) -> Result<Self> {
        let len = nbytes.max(1);
        let start = map(len, MapFlags::SHARED).ok_or(Error::OutOfMemory { nbytes })?;
        // Pinning takes time for each page. A kernel without huge ones refuses, and that is fine.
        // SAFETY: this is only advice, about our own mapping.
        unsafe { mm::madvise(start.cast(), len, Advice::LinuxHugepage) }.ok();
        Ok(Self { start, len })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for SharedPages {
    fn drop(&mut self) {
        // SAFETY: we own this mapping, and it is not used again.
        unsafe { mm::munmap(self.start.cast(), self.len) }.ok();
    }
}

/// An owner of heap memory, whose whole pages have been swapped for shared ones. They become private
/// again before the heap has them back, or parent and child would come to share their heaps.
///
/// # Invariants
/// `pages` are whole ones, or none, that `owner` keeps and nothing else uses.
pub(super) struct Overlaid<O> {
    owner: ManuallyDrop<O>,
    pages: *mut [u8],
}

// SAFETY: the pages go with their owner.
unsafe impl<O: Send> Send for Overlaid<O> {}

impl<O> Overlaid<O> {
    /// If the swap fails, the pages stay as they are. That costs only time and memory at a fork.
    ///
    /// # Safety
    /// `bytes` are initialised and belong to `owner` alone. They are not in use during this call, nor
    /// while the result is dropped or taken apart.
    pub(super) unsafe fn new(owner: O, bytes: *mut [u8]) -> Self {
        let start = bytes.cast::<u8>();
        let skipped = start.align_offset(page_size());
        let len = bytes.len().saturating_sub(skipped) / page_size() * page_size();
        let pages = |len| ptr::slice_from_raw_parts_mut(start.wrapping_add(skipped), len);
        // SAFETY: these are whole pages within `bytes`, which the caller owns and is not using.
        let is_swapped = len > 0 && unsafe { swap(pages(len), MapFlags::SHARED, len) };
        Self { owner: ManuallyDrop::new(owner), pages: pages(if is_swapped { len } else { 0 }) }
    }

    /// The owner, with its bytes unchanged.
    pub(super) fn into_inner(mut self) -> O {
        self.make_private(self.pages.len());
        // SAFETY: `self` is not used again.
        let owner = unsafe { ManuallyDrop::take(&mut self.owner) };
        mem::forget(self);
        owner
    }

    fn make_private(&mut self, kept: usize) {
        // SAFETY: `owner` still keeps these whole pages, and nothing else is using them.
        if !self.pages.is_empty() && !unsafe { swap(self.pages, MapFlags::PRIVATE, kept) } {
            handle_alloc_error(Layout::array::<u8>(self.pages.len()).expect("they exist"));
        }
    }
}

impl<O> Drop for Overlaid<O> {
    fn drop(&mut self) {
        self.make_private(0);
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.owner) };
    }
}

fn map(len: usize, sharing: MapFlags) -> Option<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: it names no address, so it replaces nothing.
    unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, sharing) }.ok().map(<*mut _>::cast)
}

/// Puts new pages in the place of `pages`, with a copy of their first `kept` bytes and then zeros.
/// Returns false if it could not.
///
/// # Safety
/// They are whole pages, at least `kept` bytes long, that the caller owns and nothing is using.
unsafe fn swap(pages: *mut [u8], sharing: MapFlags, kept: usize) -> bool {
    let (old, len) = (pages.cast::<u8>(), pages.len());
    let Some(new) = map(len, sharing) else { return false };
    // SAFETY: the caller's promise, and `new` is as long.
    unsafe {
        ptr::copy_nonoverlapping(old, new, kept);
        let moved = mm::mremap_fixed(new.cast(), len, len, MremapFlags::MAYMOVE, old.cast());
        moved.inspect_err(|_| _ = mm::munmap(new.cast(), len)).is_ok()
    }
}

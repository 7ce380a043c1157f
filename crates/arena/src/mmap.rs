//! A part of a file, mapped.

#![expect(unsafe_code)]

use std::arch::asm;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::shared::layout::CHUNK;

/// From `<linux/mman.h>`. Linux 6.1 added it, and it works where huge pages are otherwise off.
const MADV_COLLAPSE: libc::c_int = 25;

/// # Invariants
/// `len` bytes are mapped at `start` until this is dropped.
#[derive(Debug)]
pub(crate) struct Mmap {
    start: *mut u8,
    len: usize,
}

// SAFETY: it gives only addresses, and any thread may unmap it.
unsafe impl Send for Mmap {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mmap {}

impl Mmap {
    /// The first `len` bytes of `file`. A write copies its page, and reaches no other process.
    pub(crate) fn private(file: BorrowedFd<'_>, len: usize) -> rustix::io::Result<Self> {
        let (read_write, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: it names no address, so it replaces nothing.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, read_write, flags, file, 0) }?;
        Ok(Self { start: start.cast(), len })
    }

    /// Starts at a multiple of [`CHUNK`], so that huge pages can back it. Both ends of `range` are
    /// such multiples too.
    pub(crate) fn shared(file: BorrowedFd<'_>, range: Range<usize>) -> rustix::io::Result<Self> {
        let (len, offset) = (range.len(), range.start as u64);
        let (read_write, reserved) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: each call after the first stays within what that reserved.
        unsafe {
            let first =
                mm::mmap_anonymous(ptr::null_mut(), len + CHUNK, ProtFlags::empty(), reserved)?;
            let skipped = first.addr().next_multiple_of(CHUNK) - first.addr();
            let new = Self { start: first.byte_add(skipped).cast(), len };
            // An empty range is refused, which is as good.
            mm::munmap(first, skipped).ok();
            mm::munmap(new.start.add(len).cast(), CHUNK - skipped).ok();
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            mm::mmap(new.start.cast(), len, read_write, flags, file, offset)?;
            // A core dump would otherwise fill every hole.
            mm::madvise(new.start.cast(), len, Advice::LinuxDontDump)?;
            Ok(new)
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// `MAP_POPULATE` would copy every private page, since they may be written to.
    pub(crate) fn fault_in(&self) {
        // In steps, since the other threads cannot map anything during one.
        for start in (0..self.len).step_by(CHUNK) {
            let len = CHUNK.min(self.len - start);
            // SAFETY: the range is within the mapping, and no byte changes.
            unsafe { libc::madvise(self.start.add(start).cast(), len, libc::MADV_POPULATE_READ) };
        }
    }

    /// Sets whether a forked child has it. A child must have only what one of its values will unmap.
    pub(crate) fn set_inherited(&self, is_inherited: bool) {
        let advice = if is_inherited { Advice::LinuxDoFork } else { Advice::LinuxDontFork };
        // SAFETY: the range is the mapping, and no byte changes.
        unsafe { mm::madvise(self.start.cast(), self.len, advice) }.ok();
    }

    /// How far into it `address` is.
    pub(crate) fn offset_of(&self, address: usize) -> Option<usize> {
        Some(address.wrapping_sub(self.start.addr())).filter(|&offset| offset < self.len)
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: by the invariant it is ours.
        unsafe { mm::munmap(self.start.cast(), self.len) }.ok();
    }
}

/// Asks for one huge page behind the [`CHUNK`] at `start`, which spares each process 512 faults.
/// If there is none to be had, small pages come as they are touched. Where pages are larger than
/// 4 KiB a huge one does not fit, so it takes the chunk's small ones in one call.
///
/// # Safety
/// The chunk is in a [`Mmap`].
pub(crate) unsafe fn populate(start: *mut u8) {
    // SAFETY: the chunk is mapped, and neither call changes a byte.
    unsafe {
        if rustix::param::page_size() > 4 << 10 {
            libc::madvise(start.cast(), CHUNK, libc::MADV_POPULATE_WRITE);
            return;
        }
        // A range with no page at all is not collapsed.
        libc::madvise(start.cast(), 1, libc::MADV_POPULATE_WRITE);
        libc::madvise(start.cast(), CHUNK, MADV_COLLAPSE);
    }
}

/// Asks for the cache line at `address`, to write to.
#[inline]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: these are hints, which any address will do for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

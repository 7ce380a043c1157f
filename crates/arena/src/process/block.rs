//! Some bytes of an arena, which stay ours until this is dropped.

#![expect(unsafe_code)]

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Arena;
use super::raw_block::{RawBlock, RawBlocks};
use crate::shared::layout::CHUNK;
use crate::{Result, mmap};

impl Arena {
    /// Gets the pages ready for some bytes of a block of ours, which are all about to be written.
    pub(crate) fn populate(&self, raw: &RawBlock, offset: usize, nbytes: usize) {
        let (start, end) = (raw.span.start + offset, raw.span.start + offset + nbytes);
        assert!(offset + nbytes <= raw.span.nbytes);
        for chunk in start.div_ceil(CHUNK)..end / CHUNK {
            if self.mapping.chunks()[chunk].is_populated.swap(1, Relaxed) == 0 {
                // SAFETY: the chunk is within the block.
                unsafe { mmap::populate(raw.data.add(chunk * CHUNK - raw.span.start)) };
            }
        }
    }
}

/// # Invariants
/// `raw` is of `arena`, and this value is one of the users that it counts for it.
pub(crate) struct Block {
    pub(crate) arena: Arc<Arena>,
    pub(crate) raw: RawBlock,
}

impl Block {
    /// Takes over a user that has just been counted.
    pub(crate) fn new(arena: Arc<Arena>, raw: RawBlock) -> Self {
        Self { arena, raw }
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        self.arena.local().borrow(self.raw.span.start, 0);
        Self::new(self.arena.clone(), self.raw)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.remove_user(self.raw.span.start);
    }
}

/// Blocks that a call is sending or receiving. They have no users, and no child inherits them.
pub(crate) struct InFlight<'a> {
    arena: &'a Arena,
    /// The member that holds them.
    member: u32,
    pub(crate) raw_blocks: RawBlocks,
}

impl<'a> InFlight<'a> {
    /// Takes over holds that have just been made for this call. It is not dropped under the lock.
    pub(crate) fn new(arena: &'a Arena, raw_blocks: RawBlocks) -> Self {
        Self { arena, member: arena.id.load(Relaxed), raw_blocks }
    }

    /// False in a child that a signal handler forked in the middle of the call.
    pub(crate) fn is_ours(&self) -> bool {
        self.member == self.arena.id.load(Relaxed)
    }
}

impl Drop for InFlight<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.raw_blocks.is_empty() && self.is_ours() {
            let mut local = self.arena.local();
            let (is_behind, nothing) =
                (!local.dropped.is_empty(), local.remaining_lifetime(local.forks));
            local.dropped.extend(self.raw_blocks.iter().map(|raw| (raw.hold, nothing)));
            drop(local);
            self.arena.try_release_dropped(is_behind);
        }
    }
}

/// `memmove`, out of the compiler's sight, because another process may be writing to either side.
///
/// # Safety
/// Both are valid for `nbytes` bytes.
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, nbytes: usize) {
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    if nbytes > 0 {
        // SAFETY: the caller says that both are valid, and `memmove` allows them to overlap.
        unsafe { memmove(to.cast(), from.cast(), nbytes) };
    }
}

/// # Safety
/// `from` is valid for `nbytes` bytes.
pub(crate) unsafe fn copy_out(from: *const u8, nbytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(nbytes).map_err(|_| rtorchptr_types::Error::OutOfMemory { nbytes })?;
    // SAFETY: both have that many bytes, and the copy writes them all.
    unsafe {
        copy(bytes.as_mut_ptr(), from, nbytes);
        bytes.set_len(nbytes);
    }
    Ok(bytes)
}

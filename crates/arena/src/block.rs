//! Some bytes of an arena, which stay ours until this is dropped.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Arena;
use crate::grip::{Grip, Grips};
use crate::layout::CHUNK;
use crate::{Result, window};

impl Arena {
    /// Gets the pages ready for some bytes of a block of ours, which are all about to be written.
    pub(crate) fn populate(&self, grip: &Grip, offset: usize, nbytes: usize) {
        let (start, end) = (grip.span.start + offset, grip.span.start + offset + nbytes);
        assert!(offset + nbytes <= grip.span.nbytes);
        for chunk in start.div_ceil(CHUNK)..end / CHUNK {
            if self.mapping.chunks()[chunk].is_populated.swap(1, Relaxed) == 0 {
                // SAFETY: the chunk is within the block.
                unsafe { window::populate(grip.data.add(chunk * CHUNK - grip.span.start)) };
            }
        }
    }
}

/// # Invariants
/// `grip` is of `arena`, and this value is one of the users that it counts for it.
pub(crate) struct Block {
    pub(crate) arena: Arc<Arena>,
    pub(crate) grip: Grip,
}

impl Block {
    /// Takes over a user that has just been counted.
    pub(crate) fn new(arena: Arc<Arena>, grip: Grip) -> Self {
        Self { arena, grip }
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        self.arena.local().borrow(self.grip.span.start, 0);
        Self::new(self.arena.clone(), self.grip)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.let_go(self.grip.span.start);
    }
}

/// Blocks that a call is sending or receiving. They have no users, and no child inherits them.
pub(crate) struct Cargo<'a> {
    arena: &'a Arena,
    /// The member that holds them.
    carrier: u32,
    pub(crate) grips: Grips,
}

impl<'a> Cargo<'a> {
    /// Takes over holds that have just been made for a carrier. It is not dropped under the lock.
    pub(crate) fn new(arena: &'a Arena, grips: Grips) -> Self {
        Self { arena, carrier: arena.id.load(Relaxed), grips }
    }

    /// False in a child that a signal handler forked in the middle of the call.
    pub(crate) fn is_ours(&self) -> bool {
        self.carrier == self.arena.id.load(Relaxed)
    }
}

impl Drop for Cargo<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.grips.is_empty() && self.is_ours() {
            let mut local = self.arena.local();
            let (is_behind, nothing) = (!local.overdue.is_empty(), local.remainder(local.forks));
            local.overdue.extend(self.grips.iter().map(|grip| (grip.hold, nothing)));
            drop(local);
            self.arena.catch_up(is_behind);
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
        // SAFETY: the caller's promise.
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

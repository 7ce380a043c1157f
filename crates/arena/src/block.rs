//! Some bytes of an arena, which stay ours until this is dropped.

use std::hint::black_box;
use std::sync::Arc;

use crate::Result;
use crate::arena::Arena;
use crate::error::damaged;
use crate::ledger::Span;

/// # Invariants
/// `span` is in the heap of `arena`, and this value is one of the users that it counts for it.
pub(crate) struct Block {
    pub(crate) arena: Arc<Arena>,
    pub(crate) span: Span,
}

impl Block {
    /// Takes over a user that has just been counted.
    pub(crate) fn new(arena: &Arc<Arena>, span: Span) -> Self {
        Self { arena: arena.clone(), span }
    }

    pub(crate) fn all(arena: &Arc<Arena>, spans: Vec<Span>) -> Vec<Self> {
        spans.into_iter().map(|span| Self::new(arena, span)).collect()
    }

    /// Valid for `nbytes` bytes while this lives. Other processes may write to them at any time.
    pub(crate) fn part(&self, offset: usize, nbytes: usize) -> Result<*mut u8> {
        match offset.checked_add(nbytes).is_some_and(|end| end <= self.span.nbytes) {
            true => Ok(self.arena.mapping.heap().wrapping_add(self.span.start + offset)),
            false => Err(damaged("an item refers to bytes outside its blocks")),
        }
    }

    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `part` checks the range.
        unsafe { copy(self.part(offset, bytes.len())?, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub(crate) fn read(&self, offset: usize, nbytes: usize) -> Result<Vec<u8>> {
        // SAFETY: `part` checks the range.
        unsafe { copy_out(self.part(offset, nbytes)?, nbytes) }
    }

    pub(crate) fn mark_lent(&self) {
        self.arena.local().held.entry(self.span.start).and_modify(|held| held.is_lent = true);
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        self.arena.local().borrow(self.span.start, 0);
        Self::new(&self.arena, self.span)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.let_go(self.span.start);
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

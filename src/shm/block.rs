//! Some bytes of an arena, which stay ours until this is dropped.

use std::ffi::c_void;
use std::sync::Arc;

use super::arena::Arena;
use super::damaged;
use super::ledger::Span;
use crate::ffi::data_ptr::copy_items;
use crate::{DataPtr, Device, Error, Result};

/// # Invariants
/// `span` is in the heap of `arena`, and this value is one of the users that it counts for it.
pub(super) struct Block {
    pub(super) arena: Arc<Arena>,
    pub(super) span: Span,
}

impl Block {
    /// Takes over a user that has just been counted.
    pub(super) fn new(arena: &Arc<Arena>, span: Span) -> Self {
        Self { arena: arena.clone(), span }
    }

    pub(super) fn all(arena: &Arc<Arena>, spans: Vec<Span>) -> Vec<Self> {
        spans.into_iter().map(|span| Self::new(arena, span)).collect()
    }

    /// Valid for `nbytes` bytes while this lives. Other processes may write to them at any time.
    pub(super) fn part(&self, offset: usize, nbytes: usize) -> Result<*mut u8> {
        match offset.checked_add(nbytes).is_some_and(|end| end <= self.span.nbytes) {
            true => Ok(self.arena.mapping.heap().wrapping_add(self.span.start + offset)),
            false => Err(damaged("an item refers to bytes outside its blocks")),
        }
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `part` checks the range.
        unsafe {
            copy_items(self.part(offset, bytes.len())?, 1, bytes.as_ptr(), 1, bytes.len(), 1)
        };
        Ok(())
    }

    pub(super) fn read(&self, offset: usize, nbytes: usize) -> Result<Vec<u8>> {
        let (from, mut bytes) = (self.part(offset, nbytes)?, Vec::new());
        bytes.try_reserve_exact(nbytes).map_err(|_| Error::OutOfMemory { nbytes })?;
        // SAFETY: both have that many bytes, and the copy writes them all.
        unsafe {
            copy_items(bytes.as_mut_ptr(), 1, from, 1, nbytes, 1);
            bytes.set_len(nbytes);
        }
        Ok(bytes)
    }

    /// A part of it, for a storage. The deleter needs no GIL, so a block is never left waiting for
    /// the release thread.
    pub(super) fn lend(&self, offset: usize, nbytes: usize) -> Result<DataPtr> {
        unsafe extern "C" fn release(context: *mut c_void) {
            // SAFETY: it is the box made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(context.cast::<Block>()) });
        }
        let data = self.part(offset, nbytes)?;
        self.arena.local().held.entry(self.span.start).and_modify(|held| held.is_lent = true);
        let context = Box::into_raw(Box::new(self.clone())).cast();
        // SAFETY: the clone keeps the bytes mapped, and may be dropped on any thread.
        Ok(unsafe { DataPtr::from_raw_parts(data, nbytes, Device::CPU, context, Some(release)) })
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

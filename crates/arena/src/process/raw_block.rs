//! A block without its `Drop`. Dropping a real one takes the arena's lock, so code that has the
//! lock deals in these.

#![expect(unsafe_code)]

use smallvec::SmallVec;

use crate::Result;
use crate::error::damaged;
use crate::shared::ledger::Span;

/// A hold of ours, its block, and where that is mapped. It keeps nothing alive.
///
/// # Invariants
/// `data` is valid for `span.nbytes` bytes while their arena lives. Other processes may write to
/// them at any time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawBlock {
    pub(crate) hold: usize,
    pub(crate) span: Span,
    pub(crate) data: *mut u8,
}

// SAFETY: the bytes are shared with any thread of any process.
unsafe impl Send for RawBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawBlock {}

pub(crate) type RawBlocks = SmallVec<[RawBlock; 3]>;

impl RawBlock {
    pub(crate) fn part(&self, offset: usize, nbytes: usize) -> Result<*mut u8> {
        match offset.checked_add(nbytes).is_some_and(|end| end <= self.span.nbytes) {
            true => Ok(self.data.wrapping_add(offset)),
            false => Err(damaged("an item refers to bytes outside its blocks")),
        }
    }
}

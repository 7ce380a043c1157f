//! What is handed out under an arena's lock, where no block may be dropped.

use smallvec::SmallVec;

use crate::Result;
use crate::error::damaged;
use crate::ledger::Span;

/// A hold of ours, its block, and where that is mapped. It keeps nothing alive.
///
/// # Invariants
/// `data` is valid for `span.nbytes` bytes while their arena lives. Other processes may write to
/// them at any time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grip {
    pub(crate) hold: usize,
    pub(crate) span: Span,
    pub(crate) data: *mut u8,
}

// SAFETY: the bytes are shared with any thread of any process.
unsafe impl Send for Grip {}
// SAFETY: as for `Send`.
unsafe impl Sync for Grip {}

pub(crate) type Grips = SmallVec<[Grip; 3]>;

impl Grip {
    pub(crate) fn part(&self, offset: usize, nbytes: usize) -> Result<*mut u8> {
        match offset.checked_add(nbytes).is_some_and(|end| end <= self.span.nbytes) {
            true => Ok(self.data.wrapping_add(offset)),
            false => Err(damaged("an item refers to bytes outside its blocks")),
        }
    }
}

//! Bytes in an arena, as users have them.

use std::fmt;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rtorchptr_types as types;

use crate::arena::Arena;
use crate::block::{Block, copy, copy_out};
use crate::ticket::{self, Ticket};
use crate::{Error, Result, Wait, registry};

/// Bytes in an arena. They stay for as long as any process has a clone, or a queued item has them.
///
/// Another process may write to them at any time, so they are copied in and out and never borrowed.
/// The default has none.
#[derive(Clone, Default)]
pub struct SharedBytes(Arc<Part>);

/// # Invariants
/// `range` is within `block`, and is empty if there is none.
#[derive(Default)]
struct Part {
    block: Option<Block>,
    range: Range<usize>,
}

impl SharedBytes {
    /// Bytes outside any queue, which hold whatever was there before. A forked child shares them,
    /// and so does whoever receives them from any queue or connection.
    ///
    /// # Errors
    /// If such bytes would come to twice the machine's memory, or the system refuses.
    pub fn new(nbytes: usize, wait: impl Into<Wait>) -> Result<Self> {
        let wait = wait.into().restarted(Some(Duration::ZERO));
        Self::allocate(&registry::own()?, nbytes, wait, || Ok(())).map_err(|error| match error {
            Error::TooLarge { .. } => types::Error::OutOfMemory { nbytes }.into(),
            other => other,
        })
    }

    /// `check` can end the wait for room, by failing.
    pub(crate) fn allocate(
        arena: &Arc<Arena>,
        nbytes: usize,
        wait: Wait,
        check: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        if nbytes == 0 {
            return Ok(Self::default());
        }
        arena.check_size([nbytes].into_iter())?;
        let spans = arena.with_room(wait, |locked| match locked.allocate(&[nbytes])? {
            Err(lack) => check().map(|()| Err(lack)),
            done => Ok(done),
        })?;
        Self::lend(Block::new(arena, spans[0]), 0, nbytes)
    }

    /// A part of `block`, for a user to keep. A forked child inherits it.
    pub(crate) fn lend(block: Block, offset: usize, nbytes: usize) -> Result<Self> {
        block.mark_lent();
        Self::within(block, offset, nbytes)
    }

    /// A part of `block`, for the length of a call.
    pub(crate) fn within(block: Block, offset: usize, nbytes: usize) -> Result<Self> {
        block.part(offset, nbytes)?;
        Ok(Self(Arc::new(Part { block: Some(block), range: offset..offset + nbytes })))
    }

    /// The `nbytes` bytes at `address`, if this process has them in one block of an arena.
    ///
    /// # Safety
    /// The caller may write to those bytes, and lets any process that gets the result do so.
    pub unsafe fn find(address: usize, nbytes: usize) -> Option<Self> {
        let (block, offset) = registry::find(address, nbytes)?;
        Self::within(block, offset, nbytes).ok()
    }

    /// The block, and how far into it the bytes start.
    pub(crate) fn place(&self) -> Option<(&Block, usize)> {
        Some((self.0.block.as_ref()?, self.0.range.start))
    }

    pub(crate) fn address_of_handle(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.0.range.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.range.is_empty()
    }

    /// The first byte, or null if they are in no arena. It is valid while this lives.
    pub fn as_ptr(&self) -> *mut u8 {
        let first = |(block, offset): (&Block, _)| block.part(offset, 0).ok();
        self.place().and_then(first).unwrap_or_default()
    }

    /// The first byte of `range`, if all of that is here.
    pub(crate) fn at(&self, Range { start, end }: Range<usize>) -> Result<*mut u8> {
        match start <= end && end <= self.len() {
            true => Ok(self.as_ptr().wrapping_add(start)),
            false => Err(Error::Invalid(format!(
                "bytes {start} to {end} are not within the {} that are shared",
                self.len()
            ))),
        }
    }

    /// A copy of `range`.
    ///
    /// # Errors
    /// Unless it is within the bytes.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        // SAFETY: `at` checks the range.
        unsafe { copy_out(self.at(range.clone())?, range.len()) }
    }

    /// Overwrites the bytes from `offset` on.
    ///
    /// # Errors
    /// Unless there are that many.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.at(offset..offset.saturating_add(bytes.len()))?;
        // SAFETY: `at` has checked the range.
        unsafe { copy(to, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Overwrites all the bytes with those at `from`.
    ///
    /// # Safety
    /// `from` is valid for reading that many.
    pub unsafe fn copy_from_raw(&self, from: *const u8) {
        // SAFETY: the caller's promise, and the invariant.
        unsafe { copy(self.as_ptr(), from, self.len()) }
    }

    /// A descriptor that holds the bytes, and what [`import`](Self::import) needs with it. This is
    /// how they reach another process by some other way than a queue or a connection.
    ///
    /// # Errors
    /// If there are no bytes, or the process has no descriptors left.
    pub fn export(&self, wait: impl Into<Wait>) -> Result<(OwnedFd, [usize; 4])> {
        let none = || Error::Invalid("there are no shared bytes to export".into());
        let (block, offset) = self.place().ok_or_else(none)?;
        let ticket = Ticket::new(&block.arena)?;
        let [member, hold] = ticket.add(block, wait.into())?;
        Ok((ticket.into(), [member, hold, offset, self.len()]))
    }

    /// The bytes that were exported. This works once for each export.
    ///
    /// # Errors
    /// [`BadPeer`](Error::BadPeer) if the two do not belong together, or have been used already.
    pub fn import(file: BorrowedFd<'_>, place: [usize; 4], wait: impl Into<Wait>) -> Result<Self> {
        let [member, hold, offset, nbytes] = place;
        Self::lend(ticket::redeem(file, [member, hold], wait.into())?, offset, nbytes)
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBytes").field("at", &self.as_ptr()).field("len", &self.len()).finish()
    }
}

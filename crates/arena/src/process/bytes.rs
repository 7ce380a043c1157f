//! Bytes in an arena, as users have them.

#![expect(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::block::{Block, copy, copy_out};
use super::registry;
use super::standalone;
use crate::{Error, Result, Wait};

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
    /// If they are more than twice the machine's memory, or the system refuses.
    pub fn new(nbytes: usize, wait: impl Into<Wait>) -> Result<Self> {
        Self::allocated(nbytes, || standalone::allocate(nbytes, wait.into()))
    }

    pub(crate) fn allocated(
        nbytes: usize,
        allocate: impl FnOnce() -> Result<Block>,
    ) -> Result<Self> {
        if nbytes == 0 { Ok(Self::default()) } else { Self::within(allocate()?, 0, nbytes) }
    }

    pub(crate) fn within(block: Block, offset: usize, nbytes: usize) -> Result<Self> {
        block.raw.part(offset, nbytes)?;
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
        self.place().map(|(block, offset)| block.raw.data.wrapping_add(offset)).unwrap_or_default()
    }

    /// The first byte of `range`, if all of that is here.
    fn at(&self, Range { start, end }: Range<usize>) -> Result<*mut u8> {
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

    /// Takes the memory for all the bytes now. For megabytes that are about to be written, that is
    /// several times faster than a page at a time.
    pub fn populate(&self) {
        if let Some((block, offset)) = self.place() {
            block.arena.populate(&block.raw, offset, self.len());
        }
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBytes").field("at", &self.as_ptr()).field("len", &self.len()).finish()
    }
}

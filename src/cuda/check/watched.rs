//! A copy that the host has not waited for, and what can go wrong with one.

use std::ops::Range;
use std::sync::Arc;

use rtorchptr_runtime::borrows::overlap;

use super::order::Stamp;
use crate::access::region::Dense;
use crate::ffi::copy_observer::storage_digest;
use crate::{DType, Geometry, StoragePtr, TensorImpl, WeakStoragePtr};

/// A line of the user's program, as it is to be shown.
pub type Line = Arc<str>;

/// An operator, and the line that called it.
pub type Use = (String, Line);

/// What the program did too early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// It changed the source of a copy to the device.
    Changed,
    /// It read the result of a copy from the device.
    Read,
    /// It wrote to that.
    Wrote,
    /// It queued another copy of those bytes, on a stream that does not wait for the first.
    Copied,
}

/// One mistake.
#[derive(Debug)]
#[expect(missing_docs, reason = "their names say it")]
pub struct Race {
    pub mistake: Mistake,
    pub copied_at: Line,
    /// Unless that was before the check.
    pub made_at: Option<Line>,
    /// Unless it was no operator.
    pub culprit: Option<Use>,
    pub nbytes: usize,
    pub storage: WeakStoragePtr,
}

/// A tensor's elements on the host.
pub(super) struct Elements {
    pub(super) storage: StoragePtr,
    geometry: Geometry,
    /// That of the storage's bytes.
    address: usize,
}

impl Elements {
    pub(super) fn of(tensor: &TensorImpl) -> Option<Self> {
        let Dense { geometry, storage } = Dense::stored(tensor).ok()?;
        Some(Self { address: storage.data_ptr().ok()?.address, storage, geometry })
    }

    pub(super) fn span(&self) -> Range<usize> {
        let Range { start, end } = self.geometry.byte_range();
        self.address + start..self.address + end
    }

    /// Whether any of them has one of `bytes`.
    pub(super) fn meet(&self, bytes: &Range<usize>) -> bool {
        let span = self.span();
        let (start, end) = (bytes.start.max(span.start), bytes.end.min(span.end));
        let run =
            || Geometry::contiguous(DType::U8, &[end - start])?.with_offset(start - self.address);
        start < end && run().is_ok_and(|run| overlap(&self.geometry, &run))
    }
}

#[derive(Clone)]
pub(super) struct Watched {
    pub(super) stamp: Stamp,
    pub(super) storage: WeakStoragePtr,
    /// So that a change still shows once the program has dropped the buffer. Wrapped memory is not
    /// kept, since its owner's release is part of the program.
    pub(super) kept: Option<StoragePtr>,
    pub(super) bytes: Range<usize>,
    pub(super) writes: bool,
    /// Of the bytes that it reads, for as long as no copy may rightly change them.
    pub(super) digest: Option<u64>,
    pub(super) copied_at: Line,
    pub(super) made_at: Option<Line>,
    /// The latest operator that may have written to what it reads.
    pub(super) writer: Option<Use>,
}

impl Watched {
    pub(super) fn race(&self, mistake: Mistake, culprit: Option<Use>) -> Race {
        let (copied_at, made_at) = (self.copied_at.clone(), self.made_at.clone());
        let (nbytes, storage) = (self.bytes.len(), self.storage.clone());
        Race { mistake, copied_at, made_at, culprit, nbytes, storage }
    }

    /// Compares its bytes with what they were. That may take long, so hold no lock.
    pub(super) fn change(&self) -> Option<Race> {
        let before = self.digest?;
        let now = digest(&self.storage.upgrade()?, &self.bytes)?;
        (now != before).then(|| self.race(Mistake::Changed, self.writer.clone()))
    }

    /// Whether it is of any of `bytes`, which another buffer may have by now.
    pub(super) fn overlaps(&self, bytes: &Range<usize>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end && !self.storage.is_expired()
    }

    /// Whether the program has dropped the buffer.
    pub(super) fn is_abandoned(&self) -> bool {
        let is_only_ours = |kept: &StoragePtr| {
            let counts = kept.target().counts();
            counts.strong() == 1 + u32::from(counts.has_pyobject())
        };
        self.kept.as_ref().map_or_else(|| self.storage.is_expired(), is_only_ours)
    }
}

pub(super) fn digest(storage: &StoragePtr, bytes: &Range<usize>) -> Option<u64> {
    Some(storage_digest(storage, bytes.start, bytes.end)).filter(|&digest| digest != 0)
}

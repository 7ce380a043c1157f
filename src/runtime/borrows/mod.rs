//! The borrow table of the process, and the changes that torch is making to tensors.
//!
//! Only the first copy of the crate has these. Every copy reaches them through the methods of
//! [`Locked`], which call that copy's functions in [`own`].

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rtorchptr_runtime::borrows::{BorrowId, Kind};
use rtorchptr_types::{Access, DType, GeometryRef};

use super::lock::Locked;
use super::table::{self, Borrows};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{StorageImpl, storage_peek, storage_peek_unchecked};
use crate::{Error, Result};

pub(crate) mod own;

#[inline]
fn calls() -> &'static Borrows {
    &table::get().borrows
}

/// Sets whether torch refuses all access that a guard rules out, and returns whether it did. It holds
/// for the whole process, and for guards taken from then on.
///
/// torch's operators never write under a guard. This adds reads under a `WriteGuard`, numpy views and
/// compiled code. It is a check for tests: it covers a guard's whole storage, and some of torch's readers, such as
/// `numpy()`, count as writers.
pub fn strict_borrows(on: bool) -> bool {
    calls().is_strict.swap(on, Relaxed)
}

#[inline]
pub(crate) fn is_strict() -> bool {
    calls().is_strict.load(Relaxed)
}

impl Locked {
    /// Borrows the elements that start at the address `first`, unless that conflicts with another.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        first: usize,
        geometry: &GeometryRef<'_>,
        kind: Kind,
    ) -> Option<BorrowId> {
        Some((calls().insert)(self, first, geometry, kind)).filter(|&id| id != BorrowId::NONE)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: BorrowId) {
        (calls().remove)(self, id);
    }

    /// The access of a guard that has some of these elements, if one does.
    #[inline]
    pub(crate) fn guard_on(&mut self, first: usize, geometry: &GeometryRef<'_>) -> Option<Access> {
        let mut access = Access::Read;
        (calls().guard_on)(self, first, geometry, &mut access).then_some(access)
    }

    /// The same for a range of addresses.
    #[inline]
    pub(crate) fn guard_within(&mut self, bytes: Range<usize>) -> Option<Access> {
        self.guard_on(bytes.start, &GeometryRef::new(DType::U8, &[bytes.len()], &[1])?)
    }

    /// Whether a copy of these elements must wait for another, which was inserted before `own`.
    pub(crate) fn has_earlier_copy(
        &mut self,
        first: usize,
        geometry: &GeometryRef<'_>,
        access: Access,
        own: BorrowId,
    ) -> bool {
        (calls().has_earlier_copy)(self, first, geometry, access, own)
    }

    /// Whether no thread is changing any tensor.
    #[inline]
    pub(crate) fn has_no_changes(&self) -> bool {
        calls().changes.load(Relaxed) == 0
    }

    /// Whether another thread is changing the tensor or the storage at this address.
    #[inline]
    pub(crate) fn is_changing_elsewhere(&mut self, object: usize) -> bool {
        !self.has_no_changes() && (calls().is_changing_elsewhere)(self, object)
    }

    pub(super) fn is_changing_here(&mut self) -> bool {
        !self.has_no_changes() && (calls().is_changing_here)(self)
    }

    /// `objects` are the addresses of tensors and storages, or 0.
    pub(super) fn begin_change(&mut self, objects: [usize; 3]) {
        (calls().begin_change)(self, &objects);
    }

    /// Ends this thread's innermost change.
    pub(super) fn end_change(&mut self) {
        (calls().end_change)(self);
    }

    /// Keeps `raw` until this thread asks for it with [`take_postponed`](Self::take_postponed).
    ///
    /// # Safety
    /// The caller gives up what `raw` owns, which may be released on any thread.
    #[expect(unsafe_code)]
    pub(super) unsafe fn postpone(&mut self, raw: RawDataPtr) {
        // SAFETY: that function takes over `raw`, which our caller has given up.
        unsafe { (calls().postpone)(self, raw) }
    }

    /// The first release that this thread has postponed. The caller owns it.
    pub(super) fn take_postponed(&mut self) -> Option<RawDataPtr> {
        Some((calls().take_postponed)(self)).filter(RawDataPtr::owns)
    }

    /// Under strict borrows, counts a guard on `storage` in, with 1, or out, with -1. torch then
    /// refuses whatever the guards on it rule out.
    pub(crate) fn restrict(&mut self, storage: &StorageImpl, access: Access, change: isize) {
        (calls().restrict)(self, storage, access, change);
    }

    /// The `DataPtr` of `storage`, borrowed from it.
    ///
    /// # Errors
    /// If torch has withdrawn access to it. Convert the exception only once the lock is free.
    pub(crate) fn bytes_of(&mut self, storage: &StorageImpl) -> Result<RawDataPtr, cxx::Exception> {
        match (calls().is_restricted)(self, storage) {
            true => Ok(storage_peek_unchecked(storage)),
            false => storage_peek(storage),
        }
    }
}

/// An entry in the table, until this is dropped.
pub(crate) struct Borrow(BorrowId);

impl Borrow {
    pub(crate) fn new(first: usize, geometry: &GeometryRef<'_>, kind: Kind) -> Result<Self> {
        table::lock().insert(first, geometry, kind).map(Self).ok_or(Error::Borrowed)
    }
}

impl Drop for Borrow {
    fn drop(&mut self) {
        table::lock().remove(self.0);
    }
}

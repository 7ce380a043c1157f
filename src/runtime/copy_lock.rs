//! How our copies take turns. They wait for one another, and fail on a guard.

use std::ptr;

use rtorchptr_runtime::back_off;
use rtorchptr_runtime::borrows::{BorrowId, Borrower, Kind};
use rtorchptr_types::{Access, Geometry, GeometryRef};
use smallvec::SmallVec;

use super::streams::await_copies;
use super::table;
use crate::{Error, Result, StorageImpl};

/// The borrows of one copy, which no earlier copy conflicts with any more.
///
/// Whoever has one only copies bytes. It takes no second one, runs no deleter and does not need the
/// GIL, so it is safe to wait for with the GIL held.
#[must_use]
pub(crate) struct CopyLock(SmallVec<[BorrowId; 2]>);

impl CopyLock {
    /// Each part is a geometry, in a storage that has its bytes at an address.
    pub(crate) fn new<const N: usize>(parts: [(&Geometry, usize, Access); N]) -> Result<Self> {
        let parts = parts.map(|(geometry, address, access)| {
            (address + geometry.byte_range().start, geometry.by_ref(), access)
        });
        parts.iter().for_each(|(first, geometry, access)| await_copies(*first, geometry, *access));
        Self::wait_for(&parts)
    }

    /// For giving `storage` a copy of its read-only bytes. It excludes only others of its kind.
    pub(crate) fn for_replacing(storage: &StorageImpl) -> Result<Self> {
        // An `Op::call` borrows the object by its first byte, so this takes the second.
        Self::wait_for(&[(ptr::from_ref(storage).addr() + 1, GeometryRef::SCALAR, Access::Write)])
    }

    fn wait_for(parts: &[(usize, GeometryRef<'_>, Access)]) -> Result<Self> {
        // Declared first, so that on an error it is dropped after the lock.
        let mut new = Self(SmallVec::new());
        let mut locked = table::lock();
        for &(first, ref geometry, access) in parts {
            let kind = Kind { access, borrower: Borrower::COPY };
            new.0.push(locked.insert(first, geometry, kind).ok_or(Error::Borrowed)?);
        }
        let mut tries = 0;
        while parts.iter().any(|(first, geometry, access)| {
            locked.has_earlier_copy(*first, geometry, *access, new.0[0])
        }) {
            drop(locked);
            back_off(tries);
            tries += 1;
            locked = table::lock();
        }
        Ok(new)
    }
}

impl Drop for CopyLock {
    fn drop(&mut self) {
        let mut locked = table::lock();
        self.0.iter().rev().for_each(|&id| locked.remove(id));
    }
}

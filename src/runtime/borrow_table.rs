//! The one table of borrows in a process, and its lock.
//!
//! Every copy of this crate takes up the first copy's table as it is loaded, so before it can have
//! lent anything. Copies may come from different compilers, so the table is plain C.
//!
//! The lock comes after any range lock. Its holder runs no deleter and does not need the GIL.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use rtorchptr_types::borrows::{BorrowId, Kind};
use rtorchptr_types::{Access, GeometryRef, SpinGuard, SpinLock};

use super::borrow_state as own;
pub(crate) use super::borrow_state::Protected;
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::StorageImpl;
use crate::{Error, Result};

/// Copies that disagree on this would not see one another's guards, so it may only grow at its end.
#[repr(C)]
pub(super) struct Table {
    size: usize,
    lock: &'static SpinLock,
    changes: &'static AtomicUsize,
    is_strict: AtomicBool,
    releasing: extern "C" fn() -> *const Cell<*mut c_void>,
    // These need the lock.
    insert: unsafe extern "C" fn(usize, &GeometryRef<'_>, Kind) -> BorrowId,
    remove: unsafe extern "C" fn(BorrowId),
    begin_change: unsafe extern "C" fn(&[usize; 3]),
    end_change: unsafe extern "C" fn(),
    is_changing_elsewhere: unsafe extern "C" fn(usize) -> bool,
    is_changing_here: unsafe extern "C" fn() -> bool,
    postpone: unsafe extern "C" fn(RawDataPtr),
    take_postponed: unsafe extern "C" fn() -> RawDataPtr,
    restrict: unsafe extern "C" fn(&StorageImpl, Access, isize),
}

pub(super) static OWN: Table = Table {
    size: size_of::<Table>(),
    lock: &own::LOCK,
    changes: &own::CHANGES,
    is_strict: AtomicBool::new(false),
    releasing: own::releasing,
    insert: own::insert,
    remove: own::remove,
    begin_change: own::begin_change,
    end_change: own::end_change,
    is_changing_elsewhere: own::is_changing_elsewhere,
    is_changing_here: own::is_changing_here,
    postpone: own::postpone,
    take_postponed: own::take_postponed,
    restrict: own::restrict,
};

static FIRST: AtomicPtr<Table> = AtomicPtr::new((&raw const OWN).cast_mut());

/// # Safety
/// This copy has not used a table yet.
pub(super) unsafe fn take_up(first: &'static Table) {
    FIRST.store(ptr::from_ref(first).cast_mut(), Relaxed);
}

#[inline]
fn table() -> &'static Table {
    // SAFETY: only `&'static Table`s are stored there.
    unsafe { &*FIRST.load(Relaxed) }
}

/// Lends the context that this thread is releasing of its own accord.
#[inline]
pub(super) fn with_releasing<R>(f: impl FnOnce(&Cell<*mut c_void>) -> R) -> R {
    // SAFETY: a thread-local with no destructor lives as long as its thread.
    f(unsafe { &*(table().releasing)() })
}

/// Sets whether torch's operators raise an error on memory that a guard has borrowed, and returns
/// whether they did. It holds for the whole process, and for guards taken from then on.
///
/// It is a check for tests. It covers a guard's whole storage, and some of torch's readers, such as
/// `numpy()`, count as writers.
pub fn strict_borrows(on: bool) -> bool {
    table().is_strict.swap(on, Relaxed)
}

#[inline]
pub(crate) fn is_strict() -> bool {
    table().is_strict.load(Relaxed)
}

/// The table, locked.
///
/// # Invariants
/// `_guard` is that of `table`, which is the one that this copy uses.
pub(crate) struct Locked {
    table: &'static Table,
    _guard: SpinGuard<'static>,
}

#[inline]
pub(crate) fn lock() -> Locked {
    let table = table();
    Locked { table, _guard: table.lock.lock() }
}

impl Locked {
    #[inline]
    pub(crate) fn get<'a, T>(&'a mut self, protected: &'a Protected<T>) -> &'a mut T {
        // SAFETY: by the invariant there is one of us at a time, and we stay borrowed.
        unsafe { &mut *protected.0.get() }
    }

    /// Borrows the elements that start at the address `first`, unless that conflicts with another.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        first: usize,
        geometry: &GeometryRef<'_>,
        kind: Kind,
    ) -> Option<BorrowId> {
        // SAFETY: the invariant.
        Some(unsafe { (self.table.insert)(first, geometry, kind) })
            .filter(|&id| id != BorrowId::NONE)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: BorrowId) {
        // SAFETY: the invariant.
        unsafe { (self.table.remove)(id) }
    }

    /// Whether no thread is changing any tensor.
    #[inline]
    pub(crate) fn is_calm(&self) -> bool {
        self.table.changes.load(Relaxed) == 0
    }

    #[inline]
    pub(super) fn is_changing_elsewhere(&self, object: usize) -> bool {
        // SAFETY: the invariant.
        !self.is_calm() && unsafe { (self.table.is_changing_elsewhere)(object) }
    }

    pub(super) fn is_changing_here(&self) -> bool {
        // SAFETY: the invariant.
        !self.is_calm() && unsafe { (self.table.is_changing_here)() }
    }

    pub(super) fn begin_change(&mut self, objects: [usize; 3]) {
        // SAFETY: the invariant.
        unsafe { (self.table.begin_change)(&objects) }
    }

    pub(super) fn end_change(&mut self) {
        // SAFETY: the invariant.
        unsafe { (self.table.end_change)() }
    }

    /// # Safety
    /// The caller gives up what `raw` owns.
    pub(super) unsafe fn postpone(&mut self, raw: RawDataPtr) {
        // SAFETY: the invariant.
        unsafe { (self.table.postpone)(raw) }
    }

    /// The caller owns the result.
    pub(super) fn take_postponed(&mut self) -> Option<RawDataPtr> {
        // SAFETY: the invariant.
        Some(unsafe { (self.table.take_postponed)() }).filter(RawDataPtr::owns)
    }

    /// Counts a guard on `storage` in, with 1, or out, with -1.
    pub(crate) fn restrict(&mut self, storage: &StorageImpl, access: Access, change: isize) {
        // SAFETY: the invariant.
        unsafe { (self.table.restrict)(storage, access, change) }
    }
}

/// An entry in the table, until this is dropped.
pub(crate) struct Borrow(BorrowId);

impl Borrow {
    pub(crate) fn new(first: usize, geometry: &GeometryRef<'_>, kind: Kind) -> Result<Self> {
        lock().insert(first, geometry, kind).map(Self).ok_or(Error::Borrowed)
    }
}

impl Drop for Borrow {
    fn drop(&mut self) {
        lock().remove(self.0);
    }
}

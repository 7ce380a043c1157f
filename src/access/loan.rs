//! What a guard holds: a borrow of some elements, and a share of their allocation.
//!
//! A guard is moved several times on its way into a function, so it is one pointer. The record behind
//! that is filled where it lies, and used again.

#![expect(unsafe_code)]

use std::mem::ManuallyDrop;
use std::{fmt, ptr, slice};

use rtorchptr_runtime::borrows::{BorrowId, Borrower, Kind};
use rtorchptr_types::guard::{self, Elements};
use rtorchptr_types::{Access, DType, GeometryRef};

use super::device_share::DeviceShare;
use super::keep_alive::KeepAlive;
use super::shares::Share;
use super::tracking::Version;
use crate::ptr::pyobject::PyReference;
use crate::runtime::lock::{Locked, Protected};
use crate::runtime::streams::await_copies;
use crate::runtime::table;
use crate::{Error, MAX_DIMS, StoragePtr};

const MAX_SPARE: usize = 64;

#[expect(clippy::vec_box, reason = "a record points into itself, and is lent by address")]
static SPARE: Protected<Vec<Box<Record>>> = Protected::new(Vec::new());

/// `elements` comes first, so that a pointer to this is one to that.
#[repr(C)]
pub(super) struct Record {
    elements: Elements,
    /// The shape and then the strides, which `elements` borrows.
    dims: Vec<usize>,
    borrow: BorrowId,
    pub(super) version: Option<Version>,
    pub(super) share: Option<Share>,
    /// That of the share, of which the loan counts as a user, as a [`KeepAlive`] does.
    pub(super) storage: Option<StoragePtr>,
    /// In place of those two, an array that owns the bytes.
    pub(super) object: Option<PyReference>,
    pub(super) extras: Option<Box<Extras>>,
}

/// What only some loans have.
#[expect(dead_code, reason = "these are only ever dropped")]
pub(super) enum Extras {
    Host(Option<Restriction>, KeepAlive),
    Device(DeviceShare),
}

// SAFETY: its pointers lead to its own `dims`, to bytes that it has a share of (fact 4), and to a version
// counter whose counts are atomic. None of those belongs to a thread, and each other field is `Send`.
unsafe impl Send for Record {}

impl Record {
    /// One that holds nothing.
    #[inline]
    pub(super) fn vacant(locked: &mut Locked) -> Box<Self> {
        #[cold]
        fn new() -> Box<Record> {
            Box::new(Record {
                elements: Elements { first: ptr::null_mut(), geometry: GeometryRef::SCALAR },
                dims: Vec::new(),
                borrow: BorrowId::NONE,
                version: None,
                share: None,
                storage: None,
                object: None,
                extras: None,
            })
        }
        locked.get(&SPARE).pop().unwrap_or_else(new)
    }

    /// Takes a copy of a geometry, and checks the copy, which no unannounced change can then alter.
    /// A record is mostly used again for the geometry that it had.
    #[inline(always)]
    pub(super) fn describe(
        &mut self,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
    ) -> Option<&GeometryRef<'_>> {
        let known = &self.elements.geometry;
        // A loop beats a call to `memcmp`, for a handful of values.
        let are_same = |ours: &[usize], theirs: &[usize]| ours.iter().eq(theirs);
        if !(known.is_of(dtype)
            && are_same(known.shape(), shape)
            && are_same(known.strides(), strides))
        {
            self.describe_anew(dtype, shape, strides)?;
        }
        Some(&self.elements.geometry)
    }

    #[inline(never)]
    fn describe_anew(&mut self, dtype: DType, shape: &[usize], strides: &[usize]) -> Option<()> {
        if shape.len() > MAX_DIMS {
            return None;
        }
        self.elements.geometry = GeometryRef::SCALAR;
        self.dims.clear();
        self.dims.extend(shape.iter().chain(strides));
        // SAFETY: `dims` is not touched again until the next call, which replaces `elements`.
        let dims = unsafe { slice::from_raw_parts(self.dims.as_ptr(), self.dims.len()) };
        let (shape, strides) = dims.split_at(shape.len());
        self.elements.geometry = GeometryRef::new(dtype, shape, strides)?;
        Some(())
    }

    /// Borrows the described elements from `first`, which the table knows as `address`. Returns
    /// whether it could.
    #[inline(always)]
    pub(super) fn borrow(
        &mut self,
        locked: &mut Locked,
        first: *mut u8,
        address: usize,
        access: Access,
    ) -> bool {
        let (kind, geometry) =
            (Kind { access, borrower: Borrower::GUARD }, &self.elements.geometry);
        self.elements.first =
            if geometry.numel() == 0 { ptr::dangling_mut::<u128>().cast() } else { first };
        locked.insert(address, geometry, kind).map(|id| self.borrow = id).is_some()
    }
}

/// What a guard holds.
///
/// # Invariants
/// The record's elements are aligned, are what its borrow covers, and are kept in place by its share,
/// its object or its extras.
pub struct Loan(ManuallyDrop<Box<Record>>);

// SAFETY: `&Loan` gives only the address and the geometry, which never change (fact 5).
unsafe impl Sync for Loan {}

// SAFETY: the record keeps the elements in place (fact 4), has checked them (5) and has borrowed them
// (6). A loan for writing has passed `Wanted::check` (7). That they are initialised is trusted (9).
unsafe impl guard::Loan for Loan {
    type Error = Error;

    #[inline]
    fn first(&self) -> *mut u8 {
        self.0.elements.first
    }

    #[inline]
    fn geometry(&self) -> &GeometryRef<'_> {
        &self.0.elements.geometry
    }
}

impl Loan {
    /// # Safety
    /// The record's elements are aligned, are borrowed, and are kept in place by what it holds.
    #[inline]
    pub(super) unsafe fn new(record: Box<Record>) -> Self {
        Self(ManuallyDrop::new(record))
    }

    /// Of elements that the host will use, so it waits for any `non_blocking` copy that conflicts. The
    /// borrow keeps torch from queueing another that writes.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub(super) unsafe fn on_host(record: Box<Record>, access: Access) -> Self {
        // SAFETY: the caller promises what `new` asks.
        let loan = unsafe { Self::new(record) };
        await_copies(loan.0.elements.first.addr(), &loan.0.elements.geometry, access);
        loan
    }

    /// Hands it out, until [`from_raw`](Self::from_raw) takes it back.
    #[doc(hidden)]
    #[inline]
    pub fn into_raw(self) -> *mut Elements {
        // SAFETY: `self` is not used again, nor dropped.
        Box::into_raw(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }).cast()
    }

    /// # Safety
    /// `raw` came from [`into_raw`](Self::into_raw), and is not used again.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn from_raw(raw: *mut Elements) -> Self {
        // SAFETY: `into_raw` leaked this box from a loan that kept the invariant, and the caller hands
        // it back once (fact 8).
        unsafe { Self::new(Box::from_raw(raw.cast())) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let mut record = unsafe { ManuallyDrop::take(&mut self.0) };
        record.version = None;
        // The borrow ends before its addresses can be used again, and no deleter runs under the lock.
        let share = record.share.take();
        let (storage, object, extras) =
            (record.storage.take(), record.object.take(), record.extras.take());
        let mut locked = table::lock();
        locked.remove(record.borrow);
        let last = share.and_then(|share| share.release(&mut locked));
        let spare = locked.get(&SPARE);
        if spare.len() < MAX_SPARE {
            spare.push(record);
        }
        drop(locked);
        drop(last);
        drop(storage);
        drop(object);
        drop(extras);
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.elements.fmt(f)
    }
}

/// What a guard adds under strict borrows. While this lives, torch refuses what a guard on the storage rules out.
pub(super) struct Restriction(StoragePtr, Access);

impl Restriction {
    pub(super) fn new(storage: StoragePtr, access: Access) -> Self {
        let new = Self(storage, access);
        new.count(1);
        new
    }

    fn count(&self, change: isize) {
        table::lock().restrict(&self.0, self.1, change);
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        self.count(-1);
    }
}

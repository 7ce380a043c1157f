//! What a guard holds: a borrow of some elements, and a share of their allocation.
//!
//! A guard is moved several times on its way into a function, so it is one pointer. The record behind
//! that is filled where it lies, and used again.

use std::mem::ManuallyDrop;
use std::{fmt, ptr, slice};

use rtorchptr_types::borrows::{BorrowId, Kind};
use rtorchptr_types::guard::{self, Elements};
use rtorchptr_types::{Access, DType, GeometryRef};

use super::keep_alive::Backing;
use super::restriction::Restriction;
use super::shares::Share;
use super::tracking::Version;
use crate::Error;
use crate::runtime::borrow_table::{self, Locked, Protected};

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
    pub(super) extras: Option<Box<Extras>>,
}

/// What only some loans have.
#[expect(dead_code, reason = "these are only ever dropped")]
pub(super) struct Extras(pub(super) Option<Restriction>, pub(super) Backing);

// SAFETY: each part may be dropped on any thread.
unsafe impl Send for Record {}

impl Record {
    /// One that holds nothing.
    #[inline]
    pub(super) fn vacant(table: &mut Locked) -> Box<Self> {
        #[cold]
        fn new() -> Box<Record> {
            let geometry =
                GeometryRef::new(DType::U8, &[], &[]).expect("a scalar does not overflow");
            Box::new(Record {
                elements: Elements { first: ptr::null_mut(), geometry },
                dims: Vec::new(),
                borrow: BorrowId::NONE,
                version: None,
                share: None,
                extras: None,
            })
        }
        table.get(&SPARE).pop().unwrap_or_else(new)
    }

    /// Takes a copy of a geometry, and then checks that: another thread could be changing its source.
    #[inline(always)]
    pub(super) fn describe(
        &mut self,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
    ) -> Option<&GeometryRef<'_>> {
        self.dims.resize(2 * shape.len(), 0);
        let (own_shape, own_strides) = self.dims.split_at_mut(shape.len());
        // For a handful of values, a loop beats calls to `memcpy`.
        for (own, source) in own_shape.iter_mut().zip(own_strides).zip(shape.iter().zip(strides)) {
            // SAFETY: they are references.
            (*own.0, *own.1) =
                unsafe { (ptr::read_volatile(source.0), ptr::read_volatile(source.1)) };
        }
        // SAFETY: `dims` is not touched again until the next call, which replaces `elements`.
        let dims = unsafe { slice::from_raw_parts(self.dims.as_ptr(), self.dims.len()) };
        let (shape, strides) = dims.split_at(shape.len());
        self.elements.geometry = GeometryRef::new(dtype, shape, strides)?;
        Some(&self.elements.geometry)
    }

    /// Borrows the described elements from `first`, which the table knows as `address`. Returns
    /// whether it could.
    #[inline]
    pub(super) fn borrow(
        &mut self,
        table: &mut Locked,
        first: *mut u8,
        address: usize,
        access: Access,
    ) -> bool {
        let (kind, geometry) = (Kind { access, is_copy: false }, &self.elements.geometry);
        self.elements.first =
            if geometry.numel() == 0 { ptr::dangling_mut::<u128>().cast() } else { first };
        table.insert(address, geometry, kind).map(|id| self.borrow = id).is_some()
    }
}

/// What a guard holds.
///
/// # Invariants
/// The record's elements are aligned, are what its borrow covers, and lie within its share or its
/// extras.
pub struct Loan(ManuallyDrop<Box<Record>>);

// SAFETY: `&Loan` gives only the address and the geometry.
unsafe impl Sync for Loan {}

// SAFETY: the invariant, and whoever makes one checks what is wanted. That other code leaves the
// elements alone and has initialised them is taken on trust, as `docs/safety.md` says.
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
    /// `record` upholds the invariant.
    #[inline]
    pub(super) unsafe fn new(record: Box<Record>) -> Self {
        Self(ManuallyDrop::new(record))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let mut record = unsafe { ManuallyDrop::take(&mut self.0) };
        record.version = None;
        // The borrow ends before its addresses can be used again, and nothing is freed under the lock.
        let (share, extras) = (record.share.take(), record.extras.take());
        let mut table = borrow_table::lock();
        table.remove(record.borrow);
        let last = share.and_then(|share| share.release(&mut table));
        let spare = table.get(&SPARE);
        if spare.len() < MAX_SPARE {
            spare.push(record);
        }
        drop(table);
        drop((last, extras));
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.elements.fmt(f)
    }
}

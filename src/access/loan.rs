//! Borrowing a tensor's elements for a guard.

use std::mem::MaybeUninit;
use std::{fmt, slice};

use rtorchptr_types::borrows::{Footprint, Kind};
use rtorchptr_types::guard::{self, Wanted};
use rtorchptr_types::{Access, Geometry};

use super::keep_alive::{Backing, KeepAlive};
use super::region::{Dense, first};
use super::shares;
use super::tracking::{Tracking, Version};
use crate::ffi::access::tensor_snapshot;
use crate::runtime::borrow_table::{self, Borrow};
use crate::runtime::range_lock::RangeLock;
use crate::{DType, Error, Result, StoragePtr, TensorImpl};

/// What a guard holds: a borrow of some elements, and a share of their allocation.
///
/// # Invariants
/// `geometry`, from `first`, is aligned, lies within `_backing` and is what `_borrow` covers.
pub struct Loan {
    first: *mut u8,
    geometry: Geometry,
    // In the order of dropping. The borrow must end before its addresses can be used again.
    _version: Option<Version>,
    _restriction: Option<Box<Restriction>>,
    _borrow: Borrow,
    _backing: Backing,
}

// SAFETY: each part may be dropped on any thread.
unsafe impl Send for Loan {}
// SAFETY: `&Loan` gives only the address and the geometry.
unsafe impl Sync for Loan {}

// SAFETY: the invariant, and every constructor checks what is wanted. That other code leaves the
// elements alone and has initialised them is taken on trust, as `docs/safety.md` says.
unsafe impl guard::Loan for Loan {
    type Error = Error;

    #[inline]
    fn first(&self) -> *mut u8 {
        self.first
    }

    #[inline]
    fn geometry(&self) -> &Geometry {
        &self.geometry
    }
}

impl Loan {
    /// The elements that `tensor` has now.
    #[inline]
    pub(crate) fn of(tensor: &TensorImpl, wanted: Wanted, tracking: Tracking) -> Result<Self> {
        match Self::quickly(tensor, wanted, tracking) {
            Some(loan) => Ok(loan),
            None => Self::thoroughly(tensor, wanted, tracking),
        }
    }

    /// The usual case, in one call to libtorch and under one lock. It never waits, calls Python or
    /// counts a reference to the tensor. Anything else, and any error, is left to `thoroughly`.
    #[inline]
    pub(crate) fn quickly(tensor: &TensorImpl, wanted: Wanted, tracking: Tracking) -> Option<Self> {
        let is_write = wanted.access == Access::Write;
        let (mut table, mut snapshot) = (borrow_table::lock(), MaybeUninit::uninit());
        // SAFETY: nothing is changing the tensor, and the snapshot is read only if it was filled.
        let (seen, shape, strides) = unsafe {
            let is_tracked = is_write && tracking == Tracking::Checked;
            let is_usual = table.is_calm() && !borrow_table::is_strict();
            if !is_usual || !tensor_snapshot(tensor, is_tracked, snapshot.as_mut_ptr()) {
                return None;
            }
            let seen = snapshot.assume_init_ref();
            let dims = |values| slice::from_raw_parts(values, seen.dim);
            (seen, dims(seen.sizes), dims(seen.strides))
        };
        let dtype = DType::from_code(seen.dtype).filter(|dtype| !dtype.is_quantized())?;
        let geometry =
            Geometry::strided(dtype, shape, strides).ok()?.with_offset(seen.offset).ok()?;
        wanted.check(&geometry).ok()?;
        let share = shares::find(&mut table, seen.context, seen.data)?;
        geometry.check_fits(seen.data.addr(), seen.nbytes.min(share.nbytes())).ok()?;
        // The table has a share too, so this one is not the last while we hold its lock.
        let backing = Backing::Allocation(share.clone());
        let kind = Kind { access: wanted.access, is_copy: false };
        let borrow = table.borrow(&Footprint::new(seen.data.addr(), &geometry), kind)?;
        drop(table);
        Some(Self {
            first: first(&geometry, seen.data),
            geometry,
            _version: is_write.then(|| Version::begin(tensor)).flatten(),
            _restriction: None,
            _borrow: borrow,
            _backing: backing,
        })
    }

    #[inline(never)]
    pub(crate) fn thoroughly(
        tensor: &TensorImpl,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Result<Self> {
        let Dense { geometry, storage } = Dense::of(tensor)?;
        let is_write = wanted.access == Access::Write;
        wanted.check(&geometry.0)?;
        if is_write {
            tracking.check(tensor)?;
        }
        let mut loan = Self::over(KeepAlive::new(&storage, wanted.access)?, geometry.0, wanted)?;
        if borrow_table::is_strict() {
            loan._restriction = Some(Restriction::new(storage, wanted.access));
        }
        loan._version = is_write.then(|| Version::begin(tensor)).flatten();
        Ok(loan)
    }

    /// `geometry` has passed `wanted`'s check, and `bytes` were kept alive for its access.
    pub(crate) fn over(bytes: KeepAlive, geometry: Geometry, wanted: Wanted) -> Result<Self> {
        geometry.check_fits(bytes.address, bytes.nbytes)?;
        let kind = Kind { access: wanted.access, is_copy: false };
        let borrow = Borrow::new(&Footprint::new(bytes.address, &geometry), kind)?;
        Ok(Self {
            first: first(&geometry, bytes.data),
            geometry,
            _version: None,
            _restriction: None,
            _borrow: borrow,
            _backing: bytes.backing,
        })
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("first", &self.first).finish_non_exhaustive()
    }
}

/// While this lives, torch refuses what a guard on the storage rules out.
struct Restriction(StoragePtr, Access);

impl Restriction {
    fn new(storage: StoragePtr, access: Access) -> Box<Self> {
        let new = Box::new(Self(storage, access));
        new.count(1);
        new
    }

    fn count(&self, change: isize) {
        let _lock = RangeLock::object(&*self.0, Access::Write);
        borrow_table::lock().restrict(&self.0, self.1, change);
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        self.count(-1);
    }
}

//! Making a loan of a tensor's elements.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

use rtorchptr_types::guard::Wanted;
use rtorchptr_types::{Access, Geometry};

use super::keep_alive::KeepAlive;
use super::loan::{Extras, Loan, Record, Restriction};
use super::region::Dense;
use super::shares::{self, Share};
use super::tracking::{Tracking, Version};
use crate::ffi::access::{Snapshot, tensor_snapshot};
use crate::runtime::lock::Locked;
use crate::runtime::{borrows, changes, table};
use crate::{DType, Error, Result, TensorImpl};

impl Loan {
    /// The elements that `tensor` has now.
    #[inline]
    pub(crate) fn of(tensor: &TensorImpl, wanted: Wanted, tracking: Tracking) -> Result<Self> {
        match Self::fast_path(tensor, wanted, tracking) {
            Some(loan) => Ok(loan),
            None => Self::slow_path(tensor, wanted, tracking),
        }
    }

    /// The usual case, in one call to libtorch and under one lock. It keeps the GIL, calls no Python
    /// and counts no reference to the tensor. Anything else, and any error, is left to `slow_path`.
    #[inline(always)]
    pub(crate) fn fast_path(
        tensor: &TensorImpl,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Option<Self> {
        let is_write = wanted.access == Access::Write;
        let is_tracked = is_write && tracking == Tracking::Checked;
        let (mut locked, mut snapshot) = (table::lock(), MaybeUninit::uninit());
        let seen = look(&locked, tensor, is_tracked, &mut snapshot)?;
        let share = match shares::find(&mut locked, seen.context, seen.data) {
            Some(share) => share,
            None => first_share(&mut locked, seen)?,
        };
        let mut record = Record::vacant(&mut locked);
        let is_lent = lend(&mut record, &mut locked, seen, share.bytes().nbytes(), wanted);
        drop(locked);
        is_lent?;
        record.share = Some(share);
        if is_write {
            record.version = Version::begin(tensor);
        }
        // SAFETY: `lend` has checked the geometry against the share (fact 5) and borrowed it (6), and the
        // record now has that share (4).
        Some(unsafe { Self::new(record) })
    }

    #[inline(never)]
    pub(crate) fn slow_path(
        tensor: &TensorImpl,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Result<Self> {
        let Dense { geometry, storage } = Dense::of(tensor)?;
        let access = wanted.access;
        wanted.check(geometry.dtype(), &geometry.by_ref())?;
        if access == Access::Write {
            tracking.check(tensor)?;
        }
        let bytes = KeepAlive::new(&storage, access)?;
        let mut record = borrowed(&bytes, &geometry, access)?;
        let restriction = borrows::is_strict().then(|| Restriction::new(storage, access));
        record.extras = Some(Box::new(Extras(restriction, bytes.backing)));
        if access == Access::Write {
            record.version = Version::begin(tensor);
        }
        // SAFETY: `borrowed` has checked the geometry against the bytes (fact 5) and borrowed it (6), and
        // the record now has their backing (4).
        Ok(unsafe { Self::new(record) })
    }

    /// Of elements that are in no tensor. `bytes` were kept alive for `access`.
    #[cfg(feature = "python")]
    pub(crate) fn over(bytes: KeepAlive, geometry: &Geometry, access: Access) -> Result<Self> {
        let mut record = borrowed(&bytes, geometry, access)?;
        record.extras = Some(Box::new(Extras(None, bytes.backing)));
        // SAFETY: `borrowed` has checked the geometry against the bytes (fact 5) and borrowed it (6), and
        // the record now has their backing (4).
        Ok(unsafe { Self::new(record) })
    }
}

/// The fields of `tensor` if it is a usual one, which are good for as long as `locked` is held.
#[inline]
fn look<'a>(
    locked: &Locked,
    tensor: &TensorImpl,
    is_tracked: bool,
    snapshot: &'a mut MaybeUninit<Snapshot>,
) -> Option<&'a Snapshot> {
    // SAFETY: we hold the lock with no change under way, so the fields stay still (fact 3). The
    // snapshot is read only if it was filled.
    unsafe {
        let is_usual = changes::are_seen()
            && locked.has_no_changes()
            && !borrows::is_strict()
            && tensor_snapshot(tensor, is_tracked, snapshot.as_mut_ptr());
        is_usual.then(|| snapshot.assume_init_ref())
    }
}

/// Intercepts the bytes of a storage that has no share yet. `seen` was taken under `locked`.
#[inline(never)]
fn first_share(locked: &mut Locked, seen: &Snapshot) -> Option<Share> {
    // SAFETY: the tensor holds its storage for as long as we hold the lock (fact 3).
    let storage = unsafe { &*seen.storage };
    let bytes =
        locked.bytes_of(storage).ok().filter(|it| it.device.is_cpu() && !it.data.is_null())?;
    // SAFETY: nothing is changing the storage (fact 3), and these are its bytes and their number.
    shares::can_intercept(storage, bytes)
        .then(|| unsafe { shares::intercept(locked, storage, bytes, seen.nbytes) })
}

/// Fills `record` and borrows its elements, if they are as wanted and within `nbytes`.
#[inline(always)]
fn lend(
    record: &mut Record,
    locked: &mut Locked,
    seen: &Snapshot,
    nbytes: usize,
    wanted: Wanted,
) -> Option<()> {
    let dtype = match wanted.dtype {
        // These hold other dtypes too.
        None | Some(DType::U8 | DType::U16) => {
            DType::from_code(seen.dtype as i8).filter(|it| !it.is_quantized())
        }
        only => only.filter(|&dtype| dtype as i64 == seen.dtype),
    }?;
    // SAFETY: these are the tensor's own arrays of `dim` values, which stay while `locked` is held (fact 3).
    let [shape, strides] =
        [seen.sizes, seen.strides].map(|it| unsafe { slice::from_raw_parts(it, seen.dim) });
    let geometry = record.describe(dtype, shape, strides)?;
    let start = seen.offset.checked_mul(dtype.size())?;
    let fits = start.checked_add(geometry.extent())? <= nbytes.min(seen.nbytes)
        && seen.data.addr() & (dtype.size() - 1) == 0;
    let first = seen.data.wrapping_add(start);
    (fits
        && wanted.accepts(dtype, geometry)
        && record.borrow(locked, first, first.addr(), wanted.access))
    .then_some(())
}

/// A record that has borrowed `geometry` in `bytes`.
fn borrowed(bytes: &KeepAlive, geometry: &Geometry, access: Access) -> Result<Box<Record>> {
    geometry.check_fits(bytes.address, bytes.nbytes)?;
    let (start, mut locked) = (geometry.byte_range().start, table::lock());
    let mut record = Record::vacant(&mut locked);
    record.describe(geometry.dtype(), geometry.shape(), geometry.strides()).expect("it is checked");
    match record.borrow(&mut locked, bytes.data.wrapping_add(start), bytes.address + start, access)
    {
        true => Ok(record),
        false => Err(Error::Borrowed),
    }
}

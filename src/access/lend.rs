//! Making a loan of a tensor's elements, or an array's.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use rtorchptr_types::guard::Wanted;
use rtorchptr_types::{Access, Geometry};

use super::keep_alive::KeepAlive;
use super::loan::{Extras, Loan, Record, Restriction};
use super::region::Dense;
use super::shares::{self, Share};
use super::tracking::{Tracking, Version};
use crate::ffi::access::{Snapshot, tensor_snapshot};
use crate::ffi::stream::{Stream, stream_current};
use crate::ptr::cow;
#[cfg(feature = "python")]
use crate::ptr::pyobject::PyReference;
use crate::runtime::lock::Locked;
use crate::runtime::{borrows, table, writes};
use crate::{DType, Error, Result, StoragePtr, TensorImpl};

/// Where some elements are said to lie. Nothing has checked it yet.
#[derive(Clone, Copy)]
pub(crate) struct Claimed<'a> {
    pub(crate) first: *mut u8,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [usize],
}

impl Loan {
    /// The elements that `tensor` has now.
    #[inline]
    pub(crate) fn of(tensor: &TensorImpl, wanted: Wanted, tracking: Tracking) -> Result<Self> {
        super::composite::refuse_elements()?;
        match Self::fast_path(tensor, None, wanted, tracking) {
            Some(loan) => Ok(loan),
            None => Self::slow_path(tensor, wanted, tracking),
        }
    }

    /// The usual case, in one call to libtorch and under one lock. It calls no Python and counts no
    /// reference to the tensor. Anything else, and any error, is left to `slow_path`.
    ///
    /// With `array`, it lends that numpy view of the tensor's storage in place of the tensor.
    #[inline(always)]
    pub(crate) fn fast_path(
        tensor: &TensorImpl,
        array: Option<Claimed<'_>>,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Option<Self> {
        let is_write = wanted.access == Access::Write;
        let (mut locked, mut seen) = (table::lock(), MaybeUninit::uninit());
        let is_usual = writes::is_hooked() && locked.has_no_changes() && !borrows::is_strict();
        // SAFETY: we hold the lock with no change under way, so the tensor's fields, its storage and
        // its arrays of sizes stay still until `locked` is dropped (facts 3 and 9). The snapshot is
        // read only if it was filled, and nothing from it is used after that.
        let (seen, storage, elements, share) = unsafe {
            let minds_autograd = tracking.minds_autograd(wanted.access);
            (is_usual && tensor_snapshot(tensor, minds_autograd, is_write, seen.as_mut_ptr()))
                .then_some(())?;
            let seen = seen.assume_init_ref();
            let elements = match array {
                Some(array) => array,
                None => own_elements(seen, wanted)?,
            };
            let share = match shares::find(&mut locked, seen.context, seen.data) {
                Some(share) => share,
                None => first_share(&mut locked, seen)?,
            };
            (seen, &*seen.storage, elements, share)
        };
        // The slow path follows such memory to what is under it.
        let needs_search = (is_write || array.is_some()) && share.is_over_borrowed_array();
        let bytes = seen.data.addr()..seen.data.addr() + seen.nbytes.min(share.nbytes());
        let mut record = Record::vacant(&mut locked);
        if needs_search || lend(&mut record, &mut locked, elements, bytes, wanted).is_none() {
            // It is not the last share, since the storage has one.
            share.release(&mut locked);
            return None;
        }
        record.storage = Some(StoragePtr::retain(storage));
        drop(locked);
        record.share = Some(share);
        if is_write && array.is_none() {
            record.version = Version::begin(tensor);
        }
        // SAFETY: `lend` has checked the geometry against the share (fact 5) and borrowed it (6), and
        // the record now has that share (4).
        Some(unsafe { Self::on_host(record, wanted.access) })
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
        tracking.check(tensor, access)?;
        let bytes = KeepAlive::new(&storage, access)?;
        let mut record = borrowed(&bytes, &geometry, access)?;
        let restriction = borrows::is_strict().then(|| Restriction::new(storage, access));
        record.extras = Some(Box::new(Extras::Host(restriction, bytes)));
        if access == Access::Write {
            record.version = Version::begin(tensor);
        }
        // SAFETY: `borrowed` has checked the geometry against the bytes (fact 5) and borrowed it (6),
        // and the record now keeps them alive (4).
        Ok(unsafe { Self::on_host(record, access) })
    }

    /// Of elements on a CUDA device, which the host must not follow. Also gives the current stream there.
    pub(crate) fn on_device(
        tensor: &TensorImpl,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Result<(Self, Stream)> {
        super::composite::refuse_elements()?;
        let dense = Dense::on_device(tensor)?;
        let (geometry, access) = (&dense.geometry, wanted.access);
        wanted.check(geometry.dtype(), &geometry.by_ref())?;
        tracking.check(tensor, access)?;
        if access == Access::Write {
            cow::make_writable(&dense.storage)?;
        }
        let stream = stream_current(dense.storage.device().start()?)?.canonical();
        let share = dense.share_on_device()?;
        let mut record = borrowed_at(share.first, share.first.addr(), geometry, access)?;
        record.extras = Some(Box::new(Extras::Device(share)));
        if access == Access::Write {
            record.version = Version::begin(tensor);
        }
        // SAFETY: `share_on_device` has checked the geometry against the storage (fact 5). The record
        // has borrowed it (6), and has that share (4).
        Ok((unsafe { Self::new(record) }, stream))
    }

    /// Of elements that are in no tensor.
    #[cfg(feature = "python")]
    pub(crate) fn over(bytes: KeepAlive, geometry: &Geometry, access: Access) -> Result<Self> {
        let mut record = borrowed(&bytes, geometry, access)?;
        record.extras = Some(Box::new(Extras::Host(None, bytes)));
        // SAFETY: as at the end of `slow_path`.
        Ok(unsafe { Self::on_host(record, access) })
    }

    /// As [`over`](Self::over), for the usual array. `None` leaves any error to that.
    ///
    /// # Safety
    /// `elements` stay valid for the access that is wanted while `owner` lives.
    #[cfg(feature = "python")]
    #[inline]
    pub(crate) unsafe fn over_object(
        owner: PyReference,
        elements: Claimed<'_>,
        wanted: Wanted,
    ) -> Option<Self> {
        writes::ensure_hooked();
        let mut locked = table::lock();
        let mut record = Record::vacant(&mut locked);
        let is_lent = lend(&mut record, &mut locked, elements, 1..usize::MAX, wanted);
        drop(locked);
        is_lent?;
        record.object = Some(owner);
        // SAFETY: `lend` has checked the geometry (fact 5) and borrowed it (6). The caller says that
        // `owner` keeps the elements (4).
        Some(unsafe { Self::on_host(record, wanted.access) })
    }
}

/// The tensor's own elements, if they can be had as the dtype that is wanted.
///
/// # Safety
/// The tensor's fields stay as `seen` has them for as long as that is borrowed.
#[inline(always)]
unsafe fn own_elements(seen: &Snapshot, wanted: Wanted) -> Option<Claimed<'_>> {
    let dtype = match wanted.dtype {
        // `u8` also serves for `bool` and float8, and `u16` for `bits16`.
        None | Some(DType::U8 | DType::U16) => {
            DType::from_code(seen.dtype as i8).filter(|it| !it.is_quantized())
        }
        only => only.filter(|&dtype| dtype as i64 == seen.dtype),
    }?;
    // SAFETY: these are the tensor's own arrays of `dim` values, which the caller says stay still.
    let [shape, strides] =
        [seen.sizes, seen.strides].map(|it| unsafe { slice::from_raw_parts(it, seen.dim) });
    let first = seen.data.wrapping_add(seen.offset.checked_mul(dtype.size())?);
    Some(Claimed { first, dtype, shape, strides })
}

/// Intercepts the bytes of a storage that has no share yet.
///
/// # Safety
/// `seen` was taken under `locked`, with no change under way.
#[inline(never)]
unsafe fn first_share(locked: &mut Locked, seen: &Snapshot) -> Option<Share> {
    // SAFETY: the tensor holds its storage for as long as we hold the lock (fact 3).
    let storage = unsafe { &*seen.storage };
    let bytes =
        locked.bytes_of(storage).ok().filter(|it| it.device.is_cpu() && !it.data.is_null())?;
    // SAFETY: nothing is changing the storage (fact 3), and these are its bytes and their number.
    shares::can_intercept(storage, bytes)
        .then(|| unsafe { shares::intercept(locked, storage, bytes, seen.nbytes) })
}

/// Fills `record` and borrows `elements`, if they are as wanted, aligned and within `bytes`.
#[inline(always)]
fn lend(
    record: &mut Record,
    locked: &mut Locked,
    Claimed { first, dtype, shape, strides }: Claimed<'_>,
    bytes: Range<usize>,
    wanted: Wanted,
) -> Option<()> {
    let (geometry, address) = (record.describe(dtype, shape, strides)?, first.addr());
    let fits = bytes.start <= address
        && address.checked_add(geometry.extent())? <= bytes.end
        && address & (dtype.size() - 1) == 0;
    (fits
        && wanted.accepts(dtype, geometry)
        && record.borrow(locked, first, address, wanted.access))
    .then_some(())
}

/// A record that has borrowed `geometry` in `bytes`.
///
/// # Panics
/// If they are to be written, and are read-only.
fn borrowed(bytes: &KeepAlive, geometry: &Geometry, access: Access) -> Result<Box<Record>> {
    assert!(access == Access::Read || !bytes.read_only);
    geometry.check_fits(bytes.address, bytes.nbytes)?;
    writes::ensure_hooked();
    let start = geometry.byte_range().start;
    borrowed_at(bytes.data.wrapping_add(start), bytes.address + start, geometry, access)
}

/// A record that has borrowed `geometry` from `first` on, which the table knows as `address`.
fn borrowed_at(
    first: *mut u8,
    address: usize,
    geometry: &Geometry,
    access: Access,
) -> Result<Box<Record>> {
    let mut locked = table::lock();
    let mut record = Record::vacant(&mut locked);
    record.describe(geometry.dtype(), geometry.shape(), geometry.strides()).expect("it is checked");
    match record.borrow(&mut locked, first, address, access) {
        true => Ok(record),
        false => Err(Error::Borrowed),
    }
}

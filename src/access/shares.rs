//! Allocations that a storage shares with keep-alives.
//!
//! c10's refcounted deleter would do that, but torch tells kinds of memory apart by deleter and
//! context, and would no longer know this one. So each is shared in the way that torch does not
//! notice.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::DataPtr;
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{self as ffi, StorageImpl};
use crate::runtime::borrow_table::{self, Locked, Protected};
use crate::runtime::changes::Steady;
use crate::runtime::deleter;

/// By the context that their storage now has. Each entry is the storage's own share.
static SHARES: Protected<HashMap<usize, Arc<DataPtr>, FxBuildHasher>> =
    Protected::new(HashMap::with_hasher(FxBuildHasher));

/// The share of a storage that has this context and these bytes, if it has been intercepted.
///
/// It does not go by our deleter: another copy of this crate may have put its own in front.
#[inline]
pub(super) fn find(table: &mut Locked, key: *mut c_void, data: *mut u8) -> Option<&Arc<DataPtr>> {
    table.get(&SHARES).get(&key.addr()).filter(|share| share.address() == data.addr())
}

/// Moves the allocation into the table, and leaves the storage with a share of it.
///
/// The context stays as it was, since pinned memory and `_lazy_clone` depend on it, and only the
/// deleter changes. A mapping is known by its deleter, so there it is the other way round.
///
/// # Safety
/// `steady` is for writing to `storage`, whose `DataPtr` is `bytes`, of `nbytes` bytes.
pub(super) unsafe fn intercept(
    steady: &mut Steady,
    storage: &StorageImpl,
    bytes: RawDataPtr,
    nbytes: usize,
) -> Arc<DataPtr> {
    let is_mapping = ffi::is_mapping(storage);
    let mut key = if is_mapping { bytes.data.cast() } else { bytes.context };
    if let Some(share) = find(&mut steady.table, key, bytes.data) {
        return share.clone();
    }
    // SAFETY: the storage gives it up below.
    let share = Arc::new(unsafe { DataPtr::from_ffi(bytes, nbytes) });
    let shares = steady.table.get(&SHARES);
    if shares.contains_key(&key.addr()) {
        // Slices of a storage all have their parent as context.
        key = Arc::as_ptr(&share).cast_mut().cast();
    }
    shares.insert(key.addr(), share.clone());
    let mut ours = RawDataPtr { context: key, deleter: Some(release_share), ..bytes };
    // SAFETY: the table keeps the bytes until `release_share` is called, once, by the storage.
    unsafe {
        if is_mapping {
            ours = RawDataPtr { context: ffi::mapping_proxy(bytes, ours).cast(), ..bytes };
        }
        ffi::storage_exchange(storage, ours);
    }
    share
}

/// What a storage had before it was given `bytes`, if it was. `None` if a keep-alive shares that.
pub(super) fn sole_original(table: &mut Locked, bytes: RawDataPtr) -> Option<RawDataPtr> {
    if !bytes.has_deleter(release_share) {
        return Some(bytes);
    }
    let share = table.get(&SHARES).get_mut(&bytes.context.addr())?;
    Arc::get_mut(share).map(|original| *original.as_ffi())
}

/// # Safety
/// Only a storage that [`intercept`] gave this deleter calls it.
#[inline(never)]
unsafe extern "C" fn release_share(key: *mut c_void) {
    let is_deliberate = deleter::is_deliberate(key);
    let share = borrow_table::lock().get(&SHARES).remove(&key.addr());
    if let Some(last) = share.and_then(Arc::into_inner) {
        // SAFETY: this is the call that our caller would have made here.
        unsafe { deleter::pass_on(last.into_ffi(), is_deliberate) }
    }
}

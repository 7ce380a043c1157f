//! Allocations that a storage shares with keep-alives and guards.
//!
//! c10's refcounted deleter would do that, but torch tells kinds of memory apart by deleter and
//! context, and would no longer know this one. So each is shared in the way that torch does not
//! notice.

#![expect(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use rustc_hash::FxBuildHasher;

use crate::DataPtr;
use crate::ffi::data_ptr::{RawDataPtr, numpy_array_behind};
use crate::ffi::storage::{self as ffi, StorageImpl};
use crate::runtime::deleter;
use crate::runtime::lock::{Locked, Protected};
use crate::runtime::table::{self, Allocation};

const NUMPY_OWNS_DATA: c_int = 0x4;
const NUMPY_WRITEABLE: c_int = 0x400;

/// As an `Arc<DataPtr>`, but counted under the runtime's lock, which a guard takes anyway.
///
/// # Invariants
/// It points to a box that the first copy of the crate has leaked, and is one of the `users` there.
pub(super) struct Share(NonNull<Allocation>);

// SAFETY: the bytes may be released on any thread, `users` is reached only under the lock (fact 1), and
// the array is only looked at.
unsafe impl Send for Share {}

impl Share {
    #[inline]
    fn allocation(&self) -> &Allocation {
        // SAFETY: `self` is one of its users, and only the last to leave frees it (fact 4).
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> RawDataPtr {
        self.allocation().bytes
    }

    #[inline]
    pub(super) fn nbytes(&self) -> usize {
        self.allocation().nbytes
    }

    #[cfg(feature = "python")]
    pub(super) fn numpy_array(&self) -> *mut c_void {
        self.allocation().numpy_array
    }

    /// Whether the bytes are those of an array that has them from some other object, such as a map.
    #[inline]
    pub(super) fn is_over_borrowed_array(&self) -> bool {
        self.numpy_flags().is_some_and(|flags| flags & NUMPY_OWNS_DATA == 0)
    }

    /// Whether that object is read-only too, of which torch takes no notice.
    pub(super) fn is_over_read_only_array(&self) -> bool {
        self.numpy_flags().is_some_and(|flags| flags & (NUMPY_OWNS_DATA | NUMPY_WRITEABLE) == 0)
    }

    #[inline]
    fn numpy_flags(&self) -> Option<c_int> {
        let array = NonNull::new(self.allocation().numpy_array)?;
        // SAFETY: the bytes keep the array alive (fact 4). In numpy 1 and 2 alike its flags are an `int`
        // that follows the object's header and six words.
        Some(unsafe { array.cast::<usize>().add(8).cast::<c_int>().read_volatile() })
    }

    pub(super) fn users(&self, locked: &mut Locked) -> usize {
        *locked.get(&self.allocation().users)
    }

    /// As dropping it, which would take the lock. The last share returns the bytes: drop those
    /// after unlocking.
    #[inline]
    pub(super) fn release(self, locked: &mut Locked) -> Option<Unshared> {
        // SAFETY: `self` is consumed, and `ManuallyDrop` keeps its drop from leaving a second time.
        unsafe { ManuallyDrop::new(self).leave(locked) }
    }

    /// # Safety
    /// It is not used again.
    #[inline]
    unsafe fn leave(&self, locked: &mut Locked) -> Option<Unshared> {
        let users = locked.get(&self.allocation().users);
        *users -= 1;
        (*users == 0).then(|| Unshared(self.0))
    }
}

/// An allocation whose last share has gone. Dropping this releases the bytes.
///
/// It is one pointer, since the end of every guard passes an `Option` of it on.
pub(super) struct Unshared(NonNull<Allocation>);

impl Unshared {
    #[cold]
    fn into_bytes(self) -> DataPtr {
        let allocation = ManuallyDrop::new(self).0;
        // SAFETY: nothing else reaches the allocation any more, so its bytes are ours (fact 4).
        unsafe {
            let Allocation { bytes, nbytes, .. } = *allocation.as_ref();
            (calls().free)(allocation);
            DataPtr::from_ffi(bytes, nbytes)
        }
    }
}

impl Drop for Unshared {
    #[cold]
    fn drop(&mut self) {
        drop(Self(self.0).into_bytes());
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let last = unsafe { self.leave(&mut table::lock()) };
        drop(last);
    }
}

/// Each storage's own share, by the storage's context, or for a mapping by the address of its bytes.
/// Only the first copy of the crate has any. The others reach them through [`CALLS`].
static SHARES: Protected<HashMap<usize, Share, FxBuildHasher>> =
    Protected::new(HashMap::with_hasher(FxBuildHasher));

pub(crate) const CALLS: table::Shares =
    table::Shares { find: find_here, intercept: intercept_here, free, deleter: release_share };

#[inline]
fn calls() -> &'static table::Shares {
    &table::get().shares
}

/// Another share of the storage that has this context and these bytes, if it has been intercepted.
#[inline]
pub(super) fn find(locked: &mut Locked, key: *mut c_void, data: *mut u8) -> Option<Share> {
    (calls().find)(locked, key, data).map(Share)
}

extern "C" fn find_here(
    locked: &mut Locked,
    key: *mut c_void,
    data: *mut u8,
) -> Option<NonNull<Allocation>> {
    let known = locked.get(&SHARES).get(&key.addr()).filter(|share| share.bytes().data == data)?;
    let new = ManuallyDrop::new(Share(known.0));
    *locked.get(&new.allocation().users) += 1;
    Some(new.0)
}

/// Whether [`intercept`] can take `bytes`, which `storage` has.
pub(super) fn can_intercept(storage: &StorageImpl, bytes: RawDataPtr) -> bool {
    bytes.owns() && !ffi::is_cow(bytes) && !ffi::is_managed_mapping(storage)
}

/// Moves the allocation out of the storage, unless that has been done, and leaves the storage a share.
///
/// The context stays as it was, since pinned memory and `_lazy_clone` depend on it, and only the
/// deleter changes. torch knows a mapping by its deleter, so there the deleter stays and the context
/// becomes a proxy.
///
/// # Safety
/// No other thread is changing `storage`. `bytes` is its `DataPtr`, of `nbytes` bytes, and passes
/// [`can_intercept`].
pub(super) unsafe fn intercept(
    locked: &mut Locked,
    storage: &StorageImpl,
    bytes: RawDataPtr,
    nbytes: usize,
) -> Share {
    // SAFETY: that is the first copy's `intercept_here`, which asks what this function does.
    Share(unsafe { (calls().intercept)(locked, storage, bytes, nbytes) })
}

/// # Safety
/// As for [`intercept`].
unsafe extern "C" fn intercept_here(
    locked: &mut Locked,
    storage: &StorageImpl,
    bytes: RawDataPtr,
    nbytes: usize,
) -> NonNull<Allocation> {
    let is_mapping = ffi::is_mapping(storage);
    let mut key = if is_mapping { bytes.data.cast() } else { bytes.context };
    if let Some(allocation) = find_here(locked, key, bytes.data) {
        return allocation;
    }
    // SAFETY: the storage has not released these bytes.
    let numpy_array = unsafe { numpy_array_behind(bytes) }.cast();
    let allocation = Box::new(Allocation { bytes, nbytes, users: Protected::new(2), numpy_array });
    let (allocation, shares) = (NonNull::from(Box::leak(allocation)), locked.get(&SHARES));
    if shares.contains_key(&key.addr()) {
        // Slices of a storage all have their parent as context.
        key = allocation.as_ptr().cast();
    }
    shares.insert(key.addr(), Share(allocation));
    let mut ours = RawDataPtr { context: key, deleter: Some(release_share), ..bytes };
    // SAFETY: the storage gives up its bytes without calling their deleter. Its share keeps them until
    // it calls `release_share`, once.
    unsafe {
        if is_mapping {
            ours = RawDataPtr { context: ffi::mapping_proxy(bytes, ours).cast(), ..bytes };
        }
        ffi::storage_exchange(storage, ours);
    }
    allocation
}

/// # Safety
/// `allocation` has no user left.
unsafe extern "C" fn free(allocation: NonNull<Allocation>) {
    // SAFETY: `intercept_here` leaked this box, and nothing reaches it any more.
    drop(unsafe { Box::from_raw(allocation.as_ptr()) });
}

/// What a storage had before it was given `bytes`, if it was. `None` if another has a share of that.
pub(super) fn sole_original(locked: &mut Locked, bytes: RawDataPtr) -> Option<RawDataPtr> {
    if !bytes.has_deleter(calls().deleter) {
        return Some(bytes);
    }
    let share = find(locked, bytes.context, bytes.data)?;
    let original = (share.users(locked) == 2).then(|| share.bytes());
    share.release(locked);
    original
}

/// # Safety
/// Only a storage that [`intercept`] gave this deleter calls it.
#[inline(never)]
unsafe extern "C" fn release_share(key: *mut c_void) {
    let is_deliberate = deleter::is_deliberate(key);
    let mut locked = table::lock();
    let last = locked.get(&SHARES).remove(&key.addr()).and_then(|share| share.release(&mut locked));
    drop(locked);
    if let Some(last) = last {
        // SAFETY: the last share has gone (fact 4), so this is the one call of the real deleter.
        unsafe { deleter::pass_on(last.into_bytes().into_ffi(), is_deliberate) }
    }
}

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
use crate::runtime::table;

const NUMPY_OWNS_DATA: c_int = 0x4;
const NUMPY_WRITEABLE: c_int = 0x400;

/// As an `Arc<DataPtr>`, but counted under the runtime's lock, which a guard takes anyway.
///
/// # Invariants
/// It points to a leaked box, and is one of the `users` there.
pub(super) struct Share(NonNull<Allocation>);

pub(super) struct Allocation {
    bytes: DataPtr,
    users: Protected<usize>,
    /// The array that `torch.from_numpy` made the bytes over, which they hold, or else null.
    numpy_array: *mut c_void,
}

// SAFETY: a `DataPtr` is `Send` and `Sync`, `users` is reached only under the lock (fact 1), and
// the array is only looked at.
unsafe impl Send for Share {}

impl Share {
    #[inline]
    fn allocation(&self) -> &Allocation {
        // SAFETY: `self` is one of its users, and only the last to leave frees it (fact 4).
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &DataPtr {
        &self.allocation().bytes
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

    pub(super) fn is_sole(&self, locked: &mut Locked) -> bool {
        *locked.get(&self.allocation().users) == 1
    }

    /// # Safety
    /// `allocation` is that of a share.
    #[inline]
    unsafe fn another(locked: &mut Locked, allocation: NonNull<Allocation>) -> Self {
        let new = Self(allocation);
        *locked.get(&new.allocation().users) += 1;
        new
    }

    /// As dropping it, which would take the lock. The last share returns the allocation: drop that
    /// after unlocking.
    #[inline]
    pub(super) fn release(self, locked: &mut Locked) -> Option<Box<Allocation>> {
        // SAFETY: `self` is consumed, and `ManuallyDrop` keeps its drop from leaving a second time.
        unsafe { ManuallyDrop::new(self).leave(locked) }
    }

    /// # Safety
    /// It is not used again.
    #[inline]
    unsafe fn leave(&self, locked: &mut Locked) -> Option<Box<Allocation>> {
        let users = locked.get(&self.allocation().users);
        *users -= 1;
        // SAFETY: the box was leaked by `intercept`, and its last user has just left (fact 4).
        (*users == 0).then(|| unsafe { Box::from_raw(self.0.as_ptr()) })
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
/// Each copy of the crate has its own.
static SHARES: Protected<HashMap<usize, Share, FxBuildHasher>> =
    Protected::new(HashMap::with_hasher(FxBuildHasher));

/// Another share of the storage that has this context and these bytes, if it has been intercepted.
///
/// It does not go by our deleter: another copy of this crate may have put its own in front.
#[inline]
pub(super) fn find(locked: &mut Locked, key: *mut c_void, data: *mut u8) -> Option<Share> {
    let known = locked.get(&SHARES).get(&key.addr());
    let allocation = known.filter(|share| share.bytes().address() == data.addr())?.0;
    // SAFETY: it is that of the share in the table, which stays there while we hold the lock (fact 1).
    Some(unsafe { Share::another(locked, allocation) })
}

/// Whether [`intercept`] can take `bytes`, which `storage` has.
pub(super) fn can_intercept(storage: &StorageImpl, bytes: RawDataPtr) -> bool {
    bytes.owns() && !ffi::is_cow(bytes) && !ffi::is_managed_mapping(storage)
}

/// Moves the allocation into the table, and leaves the storage with a share of it.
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
    let is_mapping = ffi::is_mapping(storage);
    let mut key = if is_mapping { bytes.data.cast() } else { bytes.context };
    if let Some(share) = find(locked, key, bytes.data) {
        return share;
    }
    // SAFETY: the storage owns these bytes, and gives them up below without calling their deleter.
    let (original, numpy_array) =
        unsafe { (DataPtr::from_ffi(bytes, nbytes), numpy_array_behind(bytes).cast()) };
    let allocation =
        Box::new(Allocation { bytes: original, users: Protected::new(2), numpy_array });
    let (allocation, shares) = (NonNull::from(Box::leak(allocation)), locked.get(&SHARES));
    if shares.contains_key(&key.addr()) {
        // Slices of a storage all have their parent as context.
        key = allocation.as_ptr().cast();
    }
    shares.insert(key.addr(), Share(allocation));
    let mut ours = RawDataPtr { context: key, deleter: Some(release_share), ..bytes };
    // SAFETY: the table keeps the bytes until `release_share` is called, once, by the storage.
    unsafe {
        if is_mapping {
            ours = RawDataPtr { context: ffi::mapping_proxy(bytes, ours).cast(), ..bytes };
        }
        ffi::storage_exchange(storage, ours);
    }
    Share(allocation)
}

/// What a storage had before it was given `bytes`, if it was. `None` if another has a share of that.
pub(super) fn sole_original(locked: &mut Locked, bytes: RawDataPtr) -> Option<RawDataPtr> {
    if !bytes.has_deleter(release_share) {
        return Some(bytes);
    }
    let own = ManuallyDrop::new(Share(locked.get(&SHARES).get(&bytes.context.addr())?.0));
    own.is_sole(locked).then(|| *own.bytes().as_ffi())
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
        unsafe { deleter::pass_on(last.bytes.into_ffi(), is_deliberate) }
    }
}

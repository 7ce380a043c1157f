//! Keeping a storage's device memory in place, whatever becomes of the storage.
//!
//! On the host a keep-alive puts a deleter of ours in the storage. CUDA's allocator would then take
//! the memory for another library's, and pass over the streams that autograd and NCCL record for it.
//! It goes by the deleter and the address alone, and c10 calls no deleter on a null context. So here
//! the context is what is taken out, and the last share puts it back.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_void;
use std::ptr::{self, null_mut};

use super::region::Dense;
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{self as ffi, StorageImpl};
use crate::runtime::changes::lock_unchanging;
use crate::runtime::lock::Protected;
use crate::runtime::{deleter, release, table};
use crate::{DataPtr, Error, IntrusivePtr, Result, StoragePtr};

/// A tensor's elements on a device, as they were when this was made.
///
/// # Invariants
/// They stay valid while this lives, for writing too unless `read_only`.
pub(crate) struct DeviceShare {
    pub(crate) first: *mut u8,
    pub(crate) read_only: bool,
    /// From the start of the storage to `first`, in bytes.
    #[cfg_attr(not(feature = "python"), expect(dead_code, reason = "only `wrap` asks"))]
    pub(crate) offset: usize,
    _share: Share,
    #[cfg_attr(not(feature = "python"), expect(dead_code, reason = "only `wrap` asks"))]
    pub(crate) storage: StoragePtr,
}

// SAFETY: the host never follows the address, and the other fields are `Send`.
unsafe impl Send for DeviceShare {}

/// What [`share`] gave. It is given back at once, since a kernel's result must have no other user.
struct Share(RawDataPtr);

impl Drop for Share {
    fn drop(&mut self) {
        // SAFETY: we own it. Only the last reference to read-only bytes could wait for the GIL.
        unsafe {
            if ffi::is_cow(self.0) {
                release::without_waiting(self.0)
            } else {
                deleter::run(self.0)
            }
        }
    }
}

impl Dense {
    pub(crate) fn share_on_device(&self) -> Result<DeviceShare> {
        // A storage has one context to take, so one copy of the crate does this for all.
        // SAFETY: the function hands its result over.
        let share = unsafe { DataPtr::from_ffi((table::get().share_on_device)(&self.storage), 0) };
        let ((first, read_only), offset) =
            (self.first_on_device()?, self.geometry.byte_range().start);
        if first.addr() != share.address() + offset {
            return Err(Error::Invalid("another thread is resizing the tensor".into()));
        }
        Ok(DeviceShare {
            first,
            read_only,
            offset,
            _share: Share(share.into_ffi()),
            storage: self.storage.clone(),
        })
    }
}

/// What a storage had, and the number of shares in that.
struct Taken {
    bytes: RawDataPtr,
    shares: usize,
}

// SAFETY: a storage's bytes may be released on any thread.
unsafe impl Send for Taken {}

/// The address of a storage, and that of the bytes that it had.
type Key = (usize, usize);

static TAKEN: Protected<BTreeMap<Key, Taken>> = Protected::new(BTreeMap::new());

/// What keeps the bytes that `storage` has now, for as long as it lives too. It is empty on failure.
pub(crate) extern "C" fn share(storage: &StorageImpl) -> RawDataPtr {
    let Ok(mut locked) = lock_unchanging(storage) else { return RawDataPtr::EMPTY };
    let bytes = ffi::storage_peek_unchecked(storage);
    if ffi::is_cow(bytes) {
        // SAFETY: the storage holds the context.
        return unsafe { ffi::cow_retain(bytes) };
    }
    let (key, unowned) = (
        (ptr::from_ref(storage).addr(), bytes.data.addr()),
        RawDataPtr { context: null_mut(), ..bytes },
    );
    match locked.get(&TAKEN).entry(key) {
        Entry::Occupied(mut taken) => taken.get_mut().shares += 1,
        Entry::Vacant(_) if !bytes.owns() || !storage.is_resizable() => return unowned,
        Entry::Vacant(place) => {
            // SAFETY: the storage is not changing and has an allocator, being resizable. Its bytes stay
            // valid until `give_back` lets go.
            let bytes = unsafe {
                ffi::storage_set_marked(storage, true);
                ffi::storage_exchange(storage, unowned)
            };
            place.insert(Taken { bytes, shares: 1 });
        }
    }
    drop(locked);
    let context = Box::into_raw(Box::new((IntrusivePtr::retain(storage), key))).cast();
    RawDataPtr { context, deleter: Some(give_back), ..bytes }
}

/// # Safety
/// `context` came from [`share`], and is not used again.
unsafe extern "C" fn give_back(context: *mut c_void) {
    // SAFETY: `share` made this box, and a deleter is called once.
    let (storage, key): (StoragePtr, Key) = *unsafe { Box::from_raw(context.cast()) };
    // If another thread never finishes a resize, the bytes are leaked.
    let Ok(mut locked) = lock_unchanging(&*storage) else { return };
    let Entry::Occupied(mut taken) = locked.get(&TAKEN).entry(key) else { return };
    taken.get_mut().shares -= 1;
    if taken.get().shares > 0 {
        return;
    }
    let (bytes, now) = (taken.remove().bytes, ffi::storage_peek_unchecked(&storage));
    // torch's trees of CUDA graphs free memory by force. First they swap it into another storage,
    // which takes the mark along, or else they withdraw access to it.
    let is_still_ours = ffi::storage_is_marked(&storage) && locked.bytes_of(&storage).is_ok();
    let mut others = locked.get(&TAKEN).range((key.0, 0)..=(key.0, usize::MAX));
    // SAFETY: we own `bytes`. The storage is not changing, and what it is given releases all that it had.
    unsafe {
        if others.next().is_none() {
            ffi::storage_set_marked(&storage, false);
        }
        if now.data != bytes.data {
            drop(locked);
            if is_still_ours {
                release::without_waiting(bytes);
            }
        } else if now.context.is_null() {
            ffi::storage_exchange(&storage, RawDataPtr { context: bytes.context, ..now });
        } else {
            // Sending it to another process has put a deleter in front.
            let context = Box::into_raw(Box::new([now, bytes])).cast();
            let both = RawDataPtr { context, deleter: Some(release_both), ..now };
            ffi::storage_exchange(&storage, both);
        }
    }
}

/// # Safety
/// `context` is a box of two that the caller owns, and is not used again.
unsafe extern "C" fn release_both(context: *mut c_void) {
    // SAFETY: `give_back` made this box, and it owns both pointers. A deleter is called once.
    unsafe {
        for bytes in *Box::from_raw(context.cast::<[RawDataPtr; 2]>()) {
            deleter::pass_on(bytes, false);
        }
    }
}

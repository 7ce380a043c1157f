//! Keeping a storage's bytes in place, whatever becomes of the storage.
//!
//! `resize_` and `share_memory_` free the bytes of a storage that is still alive, so a view has to
//! own a share of the allocation itself. c10's refcounted deleter would do that, but torch tells
//! kinds of memory apart by deleter and context, and would no longer know this one. So each kind is
//! shared in the way that torch does not notice.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::{io, ptr};

use cxx::SharedPtr;

use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{self as ffi, CowSpare, StorageImpl};
use crate::ptr::{cow, owner};
use crate::runtime::deleter;
use crate::runtime::range_lock::{Access, RangeLock};
use crate::{DataPtr, Error, IntrusivePtr, Result, StoragePtr};

/// The host memory of a storage, as it was when this was made.
///
/// # Invariants
/// `data` is valid for `nbytes` bytes while this lives, for writing too unless `read_only`.
pub(crate) struct KeepAlive {
    pub(crate) data: *mut u8,
    pub(crate) nbytes: usize,
    pub(crate) read_only: bool,
    /// Where the storage has these bytes, which is what range locks go by.
    pub(crate) address: usize,
    _backing: Backing,
}

// SAFETY: every kind of share may be dropped on any thread.
unsafe impl Send for KeepAlive {}
// SAFETY: `&KeepAlive` gives only copies of its fields.
unsafe impl Sync for KeepAlive {}

#[expect(dead_code, reason = "these are only ever dropped")]
enum Backing {
    Allocation(Arc<DataPtr>),
    Source(SharedPtr<CowSpare>),
    Remapped(Remapped),
    /// The storage does not own its bytes, so this is all that can be held.
    Storage(StoragePtr),
}

impl KeepAlive {
    /// For writing, this first copies read-only memory.
    pub(crate) fn new(storage: &StorageImpl, access: Access) -> Result<Self> {
        if access == Access::Write {
            cow::make_writable(storage)?;
        }
        let lock = RangeLock::object(storage, Access::Write);
        let (bytes, nbytes) = host_bytes(storage)?;
        let mut data = bytes.data;
        let share = if !bytes.owns() {
            Backing::Storage(IntrusivePtr::retain(storage))
        } else if ffi::is_cow(bytes) {
            share_cow(storage, bytes)
        } else if ffi::is_managed_mapping(storage) {
            let remapped = Remapped::new(data, nbytes)?;
            data = remapped.data;
            Backing::Remapped(remapped)
        } else {
            // SAFETY: we hold the range lock, and `bytes` is what the storage has.
            Backing::Allocation(unsafe { intercept(&lock, storage, bytes) })
        };
        let (read_only, address) = (ffi::is_cow(bytes), bytes.data.addr());
        Ok(Self { data, nbytes, read_only, address, _backing: share })
    }
}

/// The bytes of `storage`, borrowed, and their number. The caller holds a range lock on the storage.
pub(crate) fn host_bytes(storage: &StorageImpl) -> Result<(RawDataPtr, usize)> {
    let device = ffi::storage_device(storage);
    if !device.is_cpu() {
        return Err(Error::NotOnHost { device });
    }
    let (bytes, nbytes) = (ffi::storage_peek(storage)?, ffi::storage_nbytes(storage)?);
    if bytes.data.is_null() && nbytes > 0 {
        return Err(Error::NO_DATA);
    }
    Ok((bytes, nbytes))
}

fn share_cow(storage: &StorageImpl, bytes: RawDataPtr) -> Backing {
    let spare = ffi::cow_spare(storage, bytes);
    if !spare.is_null() {
        return Backing::Source(spare);
    }
    // SAFETY: the storage holds the context, and the new `DataPtr` owns the reference added here.
    Backing::Allocation(Arc::new(unsafe { DataPtr::from_ffi(ffi::cow_retain(bytes), 0) }))
}

/// The allocations that keep-alives may share, by the context that their storage now has. Each entry is
/// the storage's own share.
static SHARES: Mutex<BTreeMap<usize, Arc<DataPtr>>> = Mutex::new(BTreeMap::new());

/// Moves the allocation into the table, and leaves the storage with a share of it.
///
/// The context stays as it was, since pinned memory and `_lazy_clone` depend on it, and only the
/// deleter changes. A mapping is known by its deleter, so there it is the other way round.
///
/// # Safety
/// `lock` is for writing to `storage`, whose `DataPtr` is `bytes`.
unsafe fn intercept(lock: &RangeLock, storage: &StorageImpl, bytes: RawDataPtr) -> Arc<DataPtr> {
    let is_mapping = ffi::is_mapping(storage);
    let mut key = if is_mapping { bytes.data.cast() } else { bytes.context };
    let mut shares = lock.table(&SHARES);
    // Not by our deleter: another extension's copy of this crate may have put its own in front.
    let known = shares.get(&key.addr());
    if let Some(share) = known.filter(|share| share.address() == bytes.data.addr()) {
        return share.clone();
    }
    // SAFETY: the storage gives it up below.
    let share = Arc::new(unsafe { DataPtr::from_ffi(bytes, 0) });
    if known.is_some() {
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

/// # Safety
/// Only a storage that [`intercept`] gave this deleter calls it.
#[inline(never)]
unsafe extern "C" fn release_share(key: *mut c_void) {
    let share = RangeLock::object(&SHARES, Access::Read).table(&SHARES).remove(&key.addr());
    if let Some(last) = share.and_then(Arc::into_inner) {
        // SAFETY: this is the call that torch would have made here.
        unsafe { deleter::run(last.into_ffi()) }
    }
}

/// What is known about who else may have a storage's bytes.
pub(crate) enum Exclusivity {
    /// Nobody, and an owner lent them initialised.
    Exclusive,
    /// Nobody: they are from torch's allocator, which does not initialise them.
    Allocated,
    Shared,
    Unknown,
}

pub(crate) fn exclusivity(storage: &StorageImpl) -> Result<Exclusivity> {
    let lock = RangeLock::object(storage, Access::Read);
    let (mut bytes, _) = host_bytes(storage)?;
    if bytes.has_deleter(release_share) {
        match lock.table(&SHARES).get_mut(&bytes.context.addr()).and_then(Arc::get_mut) {
            Some(original) => bytes = *original.as_ffi(),
            None => return Ok(Exclusivity::Shared),
        }
    }
    // SAFETY: the storage has not released it.
    Ok(if unsafe { owner::is_exclusive(&bytes) } {
        Exclusivity::Exclusive
    } else if crate::ffi::data_ptr::is_from_cpu_allocator(bytes) {
        Exclusivity::Allocated
    } else {
        Exclusivity::Unknown
    })
}

/// A second mapping of the same shared pages. This is for memory that torch's shared memory manager
/// owns, where neither the deleter nor the context can be replaced.
struct Remapped {
    data: *mut u8,
    start: *mut c_void,
    len: usize,
}

impl Remapped {
    fn new(data: *mut u8, nbytes: usize) -> Result<Self> {
        let offset = data.addr() % rustix::param::page_size();
        let (first_page, len) =
            (ptr::without_provenance_mut(data.addr() - offset), offset + nbytes);
        // SAFETY: with an old size of zero, this leaves the existing mapping as it is.
        let start = unsafe { libc::mremap(first_page, 0, len, libc::MREMAP_MAYMOVE) };
        if start == libc::MAP_FAILED {
            return Err(Error::Os {
                what: "map shared memory",
                source: io::Error::last_os_error(),
            });
        }
        Ok(Self { data: start.cast::<u8>().wrapping_add(offset), start, len })
    }
}

impl Drop for Remapped {
    fn drop(&mut self) {
        // SAFETY: we made this mapping, and the keep-alive that lent it is gone.
        unsafe { libc::munmap(self.start, self.len) };
    }
}

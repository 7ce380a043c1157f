//! Keeping a storage's bytes in place, whatever becomes of the storage.
//!
//! `resize_` and `share_memory_` free the bytes of a storage that is still alive, so a view has to
//! own a share of the allocation itself.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::{io, ptr};

use cxx::SharedPtr;

use super::shares::{self, Share};
use crate::ffi::data_ptr::{RawDataPtr, is_from_cpu_allocator};
use crate::ffi::storage::{self as ffi, CowSpare, StorageImpl};
use crate::ptr::{cow, owner};
use crate::runtime::changes::lock_unchanging;
use crate::runtime::lock::Locked;
use crate::runtime::{gil, table};
use crate::{DataPtr, Error, IntrusivePtr, Result, StoragePtr};
use rtorchptr_types::Access;

/// The host memory of a storage, as it was when this was made.
///
/// # Invariants
/// `data` is valid for `nbytes` bytes while this lives, for writing too unless `read_only`.
pub(crate) struct KeepAlive {
    pub(crate) data: *mut u8,
    pub(crate) nbytes: usize,
    pub(crate) read_only: bool,
    /// Where the storage has these bytes, which is what borrows go by.
    pub(crate) address: usize,
    backing: Backing,
    /// Autograd sums in place into a gradient whose storage has no other user, so we count as one.
    /// If the storage does not own its bytes, this is also all that can be held.
    storage: Option<StoragePtr>,
}

// SAFETY: every kind of share may be dropped on any thread.
unsafe impl Send for KeepAlive {}
// SAFETY: `&KeepAlive` gives only copies of its fields.
unsafe impl Sync for KeepAlive {}

#[expect(dead_code, reason = "these are only ever dropped")]
enum Backing {
    Shared(Share),
    Owned(DataPtr),
    Source(SharedPtr<CowSpare>),
    Remapped(Remapped),
    None,
}

impl KeepAlive {
    /// For writing, this first copies read-only memory.
    pub(crate) fn new(storage: &StorageImpl, access: Access) -> Result<Self> {
        let (mut locked, bytes, nbytes) = host_bytes(storage)?;
        let (mut data, mut read_only) = (bytes.data, ffi::is_cow(bytes));
        let backing = if read_only && access == Access::Write {
            drop(locked);
            cow::make_writable(storage)?;
            return Self::new(storage, access);
        } else if !bytes.owns() {
            Backing::None
        } else if read_only {
            share_cow(storage, bytes)
        } else if ffi::is_managed_mapping(storage) {
            let remapped = Remapped::new(data, nbytes)?;
            data = remapped.data;
            Backing::Remapped(remapped)
        } else {
            // SAFETY: `bytes` is what the storage has while `locked` is held (fact 3), and the branches
            // above have taken the kinds that cannot be intercepted.
            let share = unsafe { shares::intercept(&mut locked, storage, bytes, nbytes) };
            read_only = share.is_over_read_only_array();
            Backing::Shared(share)
        };
        drop(locked);
        if read_only && access == Access::Write {
            return Err(Error::ReadOnlyArray);
        }
        let storage = Some(IntrusivePtr::retain(storage));
        Ok(Self { data, nbytes, read_only, address: bytes.data.addr(), backing, storage })
    }

    /// Stops counting as a user of the storage. Returns whether that has then gone, and whoever it had
    /// the bytes from has no other use of them.
    pub(super) fn become_sole(&mut self) -> bool {
        let Backing::Shared(share) = &self.backing else { return false };
        gil::attach(|| self.storage = None);
        let (is_sole, bytes) = (share.users(&mut table::lock()) == 1, share.bytes());
        // SAFETY: our share keeps the allocation, and so its context, alive (fact 4).
        is_sole && (unsafe { owner::is_exclusive(&bytes) } || is_from_cpu_allocator(bytes))
    }

    /// The array that `torch.from_numpy` made these bytes over, borrowed from them, or else null.
    #[cfg(feature = "python")]
    pub(crate) fn numpy_array(&self) -> *mut c_void {
        let Backing::Shared(share) = &self.backing else { return ptr::null_mut() };
        share.numpy_array()
    }

    /// Of memory that is in no storage. Its address is `displacement` from where it is mapped.
    ///
    /// # Errors
    /// Unless it is on the host.
    #[cfg(feature = "python")]
    pub(crate) fn owning(bytes: DataPtr, displacement: usize) -> Result<Self> {
        if !bytes.device().is_cpu() {
            return Err(Error::NotOnHost { device: bytes.device() });
        }
        let (data, nbytes, read_only) = (bytes.as_ffi().data, bytes.nbytes(), bytes.is_read_only());
        let address = data.addr().wrapping_add(displacement);
        Ok(Self { data, nbytes, read_only, address, backing: Backing::Owned(bytes), storage: None })
    }
}

/// The bytes of `storage` and their number, borrowed for as long as the lock is held.
#[inline]
pub(super) fn host_bytes(storage: &StorageImpl) -> Result<(Locked, RawDataPtr, usize)> {
    let mut locked = lock_unchanging(storage)?;
    let device = ffi::storage_device(storage);
    if !device.is_cpu() {
        return Err(Error::NotOnHost { device });
    }
    match locked.bytes_of(storage).and_then(|bytes| Ok((bytes, ffi::storage_nbytes(storage)?))) {
        Ok((bytes, 1..)) if bytes.data.is_null() => Err(Error::NO_DATA),
        Ok((bytes, nbytes)) => Ok((locked, bytes, nbytes)),
        Err(exception) => {
            drop(locked);
            Err(exception.into())
        }
    }
}

fn share_cow(storage: &StorageImpl, bytes: RawDataPtr) -> Backing {
    let spare = ffi::cow_spare(storage, bytes);
    if !spare.is_null() {
        return Backing::Source(spare);
    }
    // SAFETY: the storage holds the context, and the new `DataPtr` owns the reference added here.
    Backing::Owned(unsafe { DataPtr::from_ffi(ffi::cow_retain(bytes), 0) })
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
    let (mut locked, bytes, _) = host_bytes(storage)?;
    let Some(bytes) = shares::sole_original(&mut locked, bytes) else {
        return Ok(Exclusivity::Shared);
    };
    // SAFETY: the storage still owns these bytes, since we hold the lock (fact 3).
    if unsafe { owner::is_exclusive(&bytes) } {
        return Ok(Exclusivity::Exclusive);
    }
    drop(locked);
    Ok(if is_from_cpu_allocator(bytes) { Exclusivity::Allocated } else { Exclusivity::Unknown })
}

/// A second mapping of the same shared pages. This is for memory that torch's shared memory manager
/// owns, where neither the deleter nor the context can be replaced.
pub(super) struct Remapped {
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

//! Read-only memory, which a storage copies before it is first written to.
//!
//! torch's own materializer is not thread-safe, crashes if it cannot allocate, and asserts after a
//! `resize_`. From torch 2.13 ours runs instead. See also `cpp/cow.h`.

#![expect(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{DataPtr, large_copy};
use crate::ffi::data_ptr::{RawDataPtr, allocate_on_cpu, copy_bytes};
use crate::ffi::device_copy::device_clone;
use crate::ffi::storage::{self as ffi, StorageImpl};
use crate::runtime::changes::lock_unchanging;
use crate::runtime::copy_lock::CopyLock;
use crate::runtime::lock::Locked;
use crate::runtime::table::{self, totals};
use crate::runtime::{deleter, gil, orphans, release};
use crate::{Error, Result};

/// A storage over `source`, fresh from `new`.
pub(crate) fn new_storage(source: DataPtr) -> *mut StorageImpl {
    if let Some(warning) = take_warning() {
        eprintln!("rtorchptr: {warning}");
    }
    let nbytes = source.nbytes();
    let copy = |storage: &StorageImpl, message: &mut String| match make_writable(storage) {
        Ok(()) => true,
        Err(Error::OutOfMemory { .. }) => false,
        Err(error) => {
            *message = error.to_string();
            false
        }
    };
    let copied_by_torch = |nbytes| {
        count(nbytes);
        large_copy::warn_once(nbytes);
    };
    // SAFETY: it is called once, with the spare reference.
    let retire = |spare| unsafe { orphans::retire(spare) };
    // SAFETY: by `DataPtr`'s invariant the bytes are readable until the storage releases them.
    unsafe { ffi::storage_new_read_only(source, nbytes, copy, copied_by_torch, retire) }
}

/// The first time only, what this torch cannot do safely with read-only memory.
pub(crate) fn take_warning() -> Option<&'static str> {
    static WARNED: AtomicBool = AtomicBool::new(false);
    (!ffi::has_materializer() && !WARNED.swap(true, Relaxed)).then_some(
        "before torch 2.13, the copy of read-only memory on first write is not thread-safe. Use \
         such a tensor from one thread at a time, map the file privately instead, or upgrade torch",
    )
}

/// Refuses read-only memory on a device, where torch's own copy would ignore the streams.
pub(crate) fn check_supported(bytes: &DataPtr) -> Result<()> {
    if bytes.is_read_only() && !bytes.device().is_cpu() && !ffi::has_materializer() {
        let message =
            "read-only device memory needs torch 2.13 or later. Upgrade, or copy it first";
        return Err(Error::Unsupported(message.into()));
    }
    Ok(())
}

fn count(nbytes: usize) {
    totals().bytes_copied.fetch_add(nbytes as u64, Relaxed);
}

/// Gives `storage` bytes of its own, if it shares copy-on-write ones.
pub(crate) fn make_writable(storage: &StorageImpl) -> Result<()> {
    loop {
        let seen = storage.data_ptr()?;
        if !seen.read_only {
            return Ok(());
        }
        let nbytes = seen.nbytes;
        // Before the locks, since an allocator may take the GIL. Whoever loses a race frees it unused.
        let fresh = match seen.device.is_cpu() {
            true => Some(allocate_on_cpu(nbytes).map_err(|_| Error::OutOfMemory { nbytes })?),
            false => copy_on_device(storage, nbytes)?,
        };
        let Some(fresh) = fresh else { return Ok(()) };
        // SAFETY: the allocator has just handed these bytes over.
        if replace_source(storage, unsafe { DataPtr::from_ffi(fresh, nbytes) })? {
            count(nbytes);
            return Ok(());
        }
    }
}

/// Puts `fresh` in place of the source, and on the host fills it first. Returns false if another
/// thread has copied or resized the storage meanwhile.
fn replace_source(storage: &StorageImpl, fresh: DataPtr) -> Result<bool> {
    let nbytes = fresh.nbytes();
    let current = |locked: &mut Locked| {
        let is_as_long = ffi::storage_nbytes(storage).is_ok_and(|now| now == nbytes);
        locked.bytes_of(storage).ok().filter(|&bytes| is_as_long && ffi::is_cow(bytes))
    };
    let mut locked = lock_unchanging(storage)?;
    let Some(source) = current(&mut locked) else { return Ok(false) };
    let has_spare = !ffi::cow_spare(storage, source).is_null();
    // SAFETY: the storage holds the context, and the new `DataPtr` owns the reference added here.
    let _kept = (!has_spare).then(|| unsafe { DataPtr::from_ffi(ffi::cow_retain(source), 0) });
    drop(locked);

    // Threads that first write at once queue here, so that only the first of them copies.
    let queued = CopyLock::for_replacing(storage)?;
    let has_source = |locked: &mut Locked| current(locked).is_some_and(|it| it.data == source.data);
    if !has_source(&mut table::lock()) {
        return Ok(false);
    } else if source.device.is_cpu() {
        // SAFETY: both are `nbytes` long, and the spare reference or ours keeps the source.
        unsafe { copy_bytes(fresh.as_ffi().data, source.data, nbytes) };
    }
    let mut locked = table::lock();
    if locked.is_changing_elsewhere(ptr::from_ref(storage).addr()) || !has_source(&mut locked) {
        return Ok(false);
    }
    // SAFETY: we hold the lock, nobody is changing the storage, and it is as long as `fresh`. It gives
    // its reference up, which beside a spare one is not the last, so its release cannot wait.
    unsafe {
        let source = ffi::storage_exchange(storage, fresh.into_ffi());
        ffi::cow_finish(storage);
        drop((locked, queued));
        if has_spare {
            deleter::run(source)
        } else {
            release::without_waiting(source)
        };
    }
    // Without a spare reference it was a lazy clone, which is meant to be copied.
    if has_spare {
        large_copy::warn_once(nbytes);
    }
    Ok(true)
}

/// A copy of our read-only source, if the storage still has it. Unlike torch's, which is outside any
/// stream, it comes after the work on the current one.
fn copy_on_device(storage: &StorageImpl, nbytes: usize) -> Result<Option<RawDataPtr>> {
    let mut locked = table::lock();
    let found = locked.bytes_of(storage).map(|source| (source, ffi::cow_spare(storage, source)));
    drop(locked);
    let (source, spare) = found?;
    if spare.is_null() {
        return Ok(None);
    }
    // SAFETY: the spare reference keeps the source, which is that long.
    let copy = gil::wait_for_device(|| Ok(unsafe { device_clone(source, nbytes) }?))?;
    if copy.data.is_null() && nbytes > 0 {
        return Err(Error::OutOfMemory { nbytes });
    }
    // SAFETY: we own the copy, and take the result in its place.
    Ok(Some(unsafe { (table::get().streams.order_copy)(copy, nbytes, source.data.addr()) }))
}

//! Read-only memory, which a storage copies before it is first written to.
//!
//! torch's own materializer is not thread-safe, crashes if it cannot allocate, and asserts after a
//! `resize_`. From torch 2.13 ours runs instead. See also `cpp/cow.h`.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::claim::{Access, Claim};
use super::counters::totals;
use super::runtime::Singleton;
use super::{DataPtr, gil, release};
use crate::ffi::data_ptr::{RawDataPtr, allocate_on_cpu, copy_items};
use crate::ffi::device_copy::device_clone;
use crate::ffi::storage::{self as ffi, StorageImpl};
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
    // SAFETY: a guard calls this once, with its own reference.
    let retire = |guard| unsafe { retire(guard) };
    // SAFETY: by `DataPtr`'s invariant the bytes are readable until the storage releases them.
    unsafe { ffi::storage_new_read_only(source.into_ffi(), nbytes, copy, count, retire) }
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
    let seen = storage.data_ptr()?;
    if !seen.read_only {
        return Ok(());
    }
    let (nbytes, on_host) = (seen.nbytes, seen.device.is_cpu());
    // Before the claim, since an allocator may take the GIL. Whoever loses a race frees it unused.
    let fresh = match on_host {
        true => Some(allocate_on_cpu(nbytes).map_err(|_| Error::OutOfMemory { nbytes })?),
        false => copy_on_device(storage, nbytes)?,
    };
    let Some(fresh) = fresh else { return Ok(()) };
    // SAFETY: the allocator has just handed these bytes over.
    let fresh = unsafe { DataPtr::from_ffi(fresh, nbytes) };

    let claim = Claim::object(storage, Access::Write);
    let source = ffi::storage_peek(storage)?;
    if !ffi::is_cow(source) {
        return Ok(());
    }
    let guarded = !ffi::cow_guard(storage, source).is_null();
    // SAFETY: both are `nbytes` long, and the claim keeps the source in the storage until we take it.
    let source = unsafe {
        if on_host {
            copy_items(fresh.as_ffi().data, 1, source.data, 1, nbytes, 1);
        }
        let source = ffi::storage_exchange(storage, fresh.into_ffi());
        ffi::cow_finish(storage);
        source
    };
    drop(claim);
    count(nbytes);
    // SAFETY: the storage gave this reference up. Beside a guard it is not the last, so cannot wait.
    unsafe { if guarded { release::now(source) } else { release::without_waiting(source) } };
    Ok(())
}

/// A copy of our read-only source, if the storage still has it. Unlike torch's, which is outside any
/// stream, it comes after the work on the current one.
fn copy_on_device(storage: &StorageImpl, nbytes: usize) -> Result<Option<RawDataPtr>> {
    let claim = Claim::object(storage, Access::Read);
    let source = ffi::storage_peek(storage)?;
    let guard = ffi::cow_guard(storage, source);
    drop(claim);
    if guard.is_null() {
        return Ok(None);
    }
    // SAFETY: the guard keeps the source, which is that long.
    let copy = gil::away(|| Ok(unsafe { device_clone(source, nbytes) }?))?;
    if copy.data.is_null() && nbytes > 0 {
        return Err(Error::OutOfMemory { nbytes });
    }
    // SAFETY: only this file uses that singleton. We own the copy, and take the result in its place.
    Ok(Some(unsafe {
        let hook = Singleton::DeviceCopies.peek::<CopyHook>();
        hook.map_or(copy, |hook| hook(copy, nbytes, source.data.addr()))
    }))
}

/// Takes a copy, its size and the address of its source, and gives what the storage is to have.
type CopyHook = unsafe extern "C" fn(RawDataPtr, usize, usize) -> RawDataPtr;

pub(crate) fn pass_device_copies_through(hook: &'static CopyHook) {
    // SAFETY: only this file uses that singleton.
    unsafe { Singleton::DeviceCopies.get(hook) };
}

/// The guards of sources that `Tensor._lazy_clone` still shares after their storage has died.
/// Without its guard, the last clone would write to the source.
struct Orphans(Vec<RawDataPtr>);

// SAFETY: a copy-on-write context may be released on any thread.
unsafe impl Send for Orphans {}

static ORPHANS: Mutex<Orphans> = Mutex::new(Orphans(Vec::new()));

fn with_orphans<R>(f: impl FnOnce(&mut Vec<RawDataPtr>) -> R) -> R {
    f(&mut Claim::object(&ORPHANS, Access::Read).lock(&ORPHANS).0)
}

/// # Safety
/// The caller gives up `guard`, a reference to a copy-on-write context.
unsafe fn retire(guard: RawDataPtr) {
    // SAFETY: the caller's promise.
    unsafe {
        if ffi::cow_is_last(guard) {
            release::now(guard);
        } else {
            release_orphans();
            with_orphans(|orphans| orphans.push(guard));
        }
    }
}

/// Releases the sources whose clones have all gone. Returns whether there were any.
pub(super) fn release_orphans() -> bool {
    // SAFETY: the list owns a reference to each context.
    let is_last = |guard: &mut RawDataPtr| unsafe { ffi::cow_is_last(*guard) };
    let free: Vec<_> = with_orphans(|orphans| orphans.extract_if(.., is_last).collect());
    for &guard in &free {
        // SAFETY: it has left the list.
        unsafe { release::without_waiting(guard) };
    }
    !free.is_empty()
}

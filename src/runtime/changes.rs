//! Staying out of the way while torch gives a tensor other bytes.
//!
//! `set_` and `resize_` take no lock and run without the GIL. A kernel in front of each enters it in
//! the borrow table, so that other threads can wait for it to end. `Tensor.data = ...`, a storage's
//! own `resize_` and `out=` do not pass through there.
//!
//! Any of them frees the old bytes while the storage is half changed, which is no time to run users'
//! code. Such a release is postponed.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use rtorchptr_runtime::back_off;

use super::lock::Locked;
use super::{deleter, dispatcher, gil, release, table, writes};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::{cpython, hooks as ffi};
use crate::{Error, Result};

/// A change can wait for users' allocator, which could be waiting for us.
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether torch's changes are being entered in the borrow table.
#[inline]
pub(crate) fn is_hooked() -> bool {
    table::get().hooks.changes.is_in()
}

/// Has torch's changes entered in the borrow table from now on. The caller holds no lock.
#[inline]
pub(crate) fn ensure_hooked() {
    table::get().hooks.changes.ensure();
}

/// What [`ensure_hooked`] calls in the first copy of the crate.
pub(crate) extern "C" fn hook() {
    dispatcher::install(&table::get().hooks.changes, || {
        let begin = |tensor, old, new| table::lock().begin_change([tensor, old, new]);
        ffi::hook_changes(begin, || drop(Change(())))?;
        writes::hook_collectives()
    });
}

/// Takes the lock at a moment when no other thread is changing `object`, a tensor or a storage.
///
/// It waits for that without the GIL. The caller holds no lock.
#[inline]
pub(crate) fn lock_unchanging<T>(object: &T) -> Result<Locked> {
    ensure_hooked();
    let address = ptr::from_ref(object).addr();
    loop {
        let mut locked = table::lock();
        if !locked.is_changing_elsewhere(address) {
            return Ok(locked);
        }
        drop(locked);
        gil::detach(|| wait_for(address))?;
    }
}

#[cold]
fn wait_for(object: usize) -> Result<()> {
    let start = Instant::now();
    for tries in (0..).take_while(|_| table::lock().is_changing_elsewhere(object)) {
        if start.elapsed() > PATIENCE {
            let message = format!("another thread has been resizing the tensor for {PATIENCE:?}");
            return Err(Error::TimedOut(message));
        }
        back_off(tries);
    }
    Ok(())
}

/// This thread's innermost change, until this is dropped.
pub(crate) struct Change(());

impl Change {
    /// Begins one of our own, which keeps others from `object` without holding a lock.
    pub(crate) fn of<T>(object: &T) -> Result<Self> {
        let objects = [ptr::from_ref(object).addr(), 0, 0];
        lock_unchanging(object)?.begin_change(objects);
        Ok(Self(()))
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let mut locked = table::lock();
        locked.end_change();
        release_postponed_from(locked);
    }
}

/// Releases `raw` once this thread is out of whatever torch is doing to a storage.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
pub(crate) unsafe fn postpone(raw: RawDataPtr) {
    let is_announced = table::lock().is_changing_here();
    // SAFETY: the caller has given `raw` up, and exactly one of these calls takes it.
    unsafe {
        if is_announced || call_back_from_python() {
            table::lock().postpone(raw);
        } else {
            release::later(raw);
        }
    }
}

/// Python can call us as soon as torch has returned, but only on its main thread.
fn call_back_from_python() -> bool {
    extern "C" fn pending(_: *mut c_void) -> c_int {
        release_postponed();
        0
    }
    let is_main = gil::is_python_thread() && rustix::thread::gettid() == rustix::process::getpid();
    is_main
        && cpython::running()
            .is_some_and(|api| (api.add_pending_call)(pending, ptr::null_mut()) == 0)
}

/// Runs the releases that this thread has postponed, unless it is still inside a change.
pub(super) fn release_postponed() {
    release_postponed_from(table::lock());
}

fn release_postponed_from(mut locked: Locked) {
    while !locked.is_changing_here()
        && let Some(raw) = locked.take_postponed()
    {
        drop(locked);
        // SAFETY: `take_postponed` has handed it over, and we hold no lock.
        unsafe { deleter::run(raw) };
        locked = table::lock();
    }
}

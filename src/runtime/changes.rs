//! Staying out of the way while torch gives a tensor other bytes.
//!
//! `set_` and `resize_` take no lock and run without the GIL. A kernel in front of each enters it in
//! the borrow table, so that other threads can wait for it to end. `Tensor.data = ...`, a storage's
//! own `resize_` and `out=` do not pass through there.
//!
//! Any of them frees the old bytes while the storage is half changed, which is no time to run users'
//! code. Such a release is postponed.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use rtorchptr_types::{Access, back_off};

use super::borrow_table::{self, Locked};
use super::range_lock::RangeLock;
use super::{deleter, gil, release};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::{changes as ffi, cpython};
use crate::{Error, Result};

/// A change can wait for users' allocator, which could be waiting for us.
const PATIENCE: Duration = Duration::from_secs(60);

rtorchptr_types::on_load!(meet());

fn meet() {
    let ours = (&raw const borrow_table::OWN).expose_provenance();
    let begin = |tensor, old, new| borrow_table::lock().begin_change([tensor, old, new]);
    // SAFETY: libraries are loaded one at a time, and nothing of ours has run. Whoever came first
    // gave the address of a table, and is never unloaded.
    unsafe {
        let first = ffi::meet(ours, begin, || drop(Change(())));
        borrow_table::take_up(&*ptr::with_exposed_provenance(first));
    }
}

/// A tensor or a storage whose fields no other thread is changing.
pub(crate) struct Steady {
    pub(crate) table: Locked,
    _range: RangeLock,
}

impl Steady {
    /// Waits, without the GIL, for any change to `object` to end. The caller holds no lock.
    #[inline]
    pub(crate) fn new<T>(object: &T, access: Access) -> Result<Self> {
        let address = ptr::from_ref(object).addr();
        loop {
            let _range = RangeLock::object(object, access);
            let steady = Self { table: borrow_table::lock(), _range };
            if !steady.table.is_changing_elsewhere(address) {
                return Ok(steady);
            }
            drop(steady);
            gil::detach(|| wait_for(address))?;
        }
    }

    /// Runs `f` under the range lock alone. `None` if a change to `object` is under way afterwards,
    /// though one may also have come and gone.
    pub(crate) fn again_after<T>(self, object: &T, f: impl FnOnce()) -> Option<Self> {
        let Self { table, _range } = self;
        drop(table);
        f();
        Some(Self { table: borrow_table::lock(), _range })
            .filter(|steady| !steady.table.is_changing_elsewhere(ptr::from_ref(object).addr()))
    }
}

#[cold]
fn wait_for(object: usize) -> Result<()> {
    let start = Instant::now();
    for tries in (0..).take_while(|_| borrow_table::lock().is_changing_elsewhere(object)) {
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
        Steady::new(object, Access::Read)?.table.begin_change(objects);
        Ok(Self(()))
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let mut table = borrow_table::lock();
        table.end_change();
        release_postponed_from(table);
    }
}

/// Releases `raw` once this thread is out of whatever torch is doing to a storage.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
pub(crate) unsafe fn postpone(raw: RawDataPtr) {
    let is_announced = borrow_table::lock().is_changing_here();
    // SAFETY: the caller's promise.
    unsafe {
        if is_announced || call_back_from_python() {
            borrow_table::lock().postpone(raw);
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
    release_postponed_from(borrow_table::lock());
}

fn release_postponed_from(mut table: Locked) {
    while !table.is_changing_here()
        && let Some(raw) = table.take_postponed()
    {
        drop(table);
        // SAFETY: it has left the table, and we hold no lock.
        unsafe { deleter::run(raw) };
        table = borrow_table::lock();
    }
}

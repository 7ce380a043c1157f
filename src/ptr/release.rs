//! Where a release runs: here and now, or later on the release thread.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use super::queue::Ticket;
use super::runtime::{self, Runtime, Singleton};
use super::{cow, gil};
use crate::ffi::data_ptr::{RawDataPtr, run_deleter};
use crate::ffi::libtorch;
use crate::{Error, Result};

/// Each owner may hold a tensor over another. Past this depth a chain of them goes on from the
/// queue, so that its length cannot overflow the stack.
const MAX_DEPTH: u32 = 32;

/// For a thread that runs releases. It is that of a Python thread, since one can run any `__del__`.
pub(crate) const STACK_SIZE: usize = 8 << 20;

/// How many releases this thread is inside. The pointer is valid on this thread only.
pub(super) extern "C" fn depth() -> *const Cell<u32> {
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    DEPTH.with(std::ptr::from_ref)
}

#[inline]
fn with_depth<R>(f: impl FnOnce(&Cell<u32>) -> R) -> R {
    // SAFETY: a thread-local with no destructor lives as long as its thread.
    f(unsafe { &*(runtime::get().depth)() })
}

/// Releases now if that cannot wait for the GIL, and otherwise later. This is what `Drop` calls.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
#[inline(never)]
pub(crate) unsafe fn without_waiting(raw: RawDataPtr) {
    // SAFETY: the caller's promise.
    unsafe { if gil::is_held() || gil::is_absent() { with_gil(raw) } else { later(raw) } }
}

/// Releases with the GIL held: now on one of Python's threads, and otherwise later. This is what
/// the deleters that torch calls do.
///
/// torch lets go of the GIL to free a tensor, so even `del t` gets here without it. Taking it back
/// keeps that release immediate. It also keeps PyO3 sound, which cannot tell that the GIL has gone
/// and would drop a `Py<T>` inside an owner without it.
///
/// # Safety
/// As for [`without_waiting`].
pub(crate) unsafe fn with_gil(raw: RawDataPtr) {
    // SAFETY: the caller's promise, and `gil::with` gives us the GIL.
    unsafe {
        if gil::is_python_thread() || gil::is_absent() {
            gil::with(|| gil::with_error_set_aside(|| nested(raw)));
        } else {
            later(raw);
        }
    }
}

/// # Safety
/// As for [`without_waiting`].
unsafe fn later(raw: RawDataPtr) {
    // SAFETY: the caller's promise.
    unsafe { (runtime::get().push)(raw) }
}

/// Releases now, as one more level of nesting, unless there are too many.
///
/// # Safety
/// As for [`without_waiting`] and [`now`].
#[inline]
pub(super) unsafe fn nested(raw: RawDataPtr) {
    with_depth(|depth| {
        let outer = depth.replace(depth.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { if outer < MAX_DEPTH { now(raw) } else { later(raw) } };
        depth.set(outer);
    });
}

/// Calls the deleter, as dropping a `c10::DataPtr` would, but survives its throwing.
///
/// # Safety
/// The caller gives up what `raw` owns, and holds none of our locks.
#[inline]
pub(crate) unsafe fn now(raw: RawDataPtr) {
    let Some(deleter) = raw.deleter.filter(|_| raw.owns()) else { return };
    // SAFETY: the caller's promise.
    let Err(exception) = (unsafe { run_deleter(raw) }) else { return };
    if libtorch::mismatch().is_some() {
        // SAFETY: the bridge refused before it called anything, so the bytes are still ours.
        unsafe { deleter(raw.context) }
    } else {
        eprintln!("rtorchptr: a deleter threw an exception: {}", Error::from(exception));
    }
}

/// A release that waits for something other than the GIL. A flush waits for it, until it is kept or
/// dropped.
pub(crate) struct Promised(Ticket, &'static Runtime);

impl Promised {
    pub(crate) fn new() -> Self {
        let runtime = runtime::get();
        Self((runtime.promise)(), runtime)
    }

    /// # Safety
    /// As for [`now`], and this thread holds the GIL if there is a Python.
    pub(crate) unsafe fn keep(self, raw: RawDataPtr) {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: the caller's promise.
        unsafe { (this.1.run)(this.0, raw) }
    }
}

impl Drop for Promised {
    fn drop(&mut self) {
        // SAFETY: it owns nothing.
        unsafe { (self.1.run)(self.0, RawDataPtr::EMPTY) }
    }
}

type Veto = extern "C" fn() -> bool;

/// Makes a flush fail while `capturing` says that promises are waiting for the flushing thread.
pub(crate) fn refuse_flush_when(capturing: &'static Veto) {
    // SAFETY: only this file uses that singleton.
    unsafe { Singleton::FlushVeto.get(capturing) };
}

fn is_vetoed() -> bool {
    // SAFETY: only this file uses that singleton.
    let veto = unsafe { Singleton::FlushVeto.peek::<Veto>() };
    veto.is_some_and(|veto| super::counters().pending_releases > 0 && veto())
}

fn is_inside_deleter() -> bool {
    with_depth(Cell::get) > 0
}

/// Waits until every release deferred so far has run. Counts are exact afterwards.
///
/// A release is deferred when Python is running, the dropping thread does not hold the GIL, and
/// the release might need it. So is every release that [waits for a device](crate::cuda). This lets
/// go of the GIL while it waits. Once Python has begun to exit, what is deferred is leaked, and this
/// returns at once.
///
/// # Errors
/// Inside a deleter or a graph capture, where it would wait for itself, and if no thread can be started.
pub fn flush() -> Result<()> {
    flush_timeout(Duration::MAX).map(drop)
}

/// As [`flush`], but gives up after `timeout`. Returns whether everything has run.
///
/// # Errors
/// As for [`flush`].
pub fn flush_timeout(timeout: Duration) -> Result<bool> {
    Flush::start()?.wait(timeout)
}

/// The releases that were pending at one moment.
pub(crate) struct Flush(Ticket);

impl Flush {
    pub(crate) fn start() -> Result<Self> {
        if is_inside_deleter() {
            return Err(Error::FlushInDeleter);
        }
        if is_vetoed() {
            let message = "flush was called during this thread's graph capture, which holds owners \
                           back until it ends";
            return Err(Error::DeviceUnavailable(message.into()));
        }
        Ok(Self((runtime::get().next_ticket)()))
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        match (runtime::get().wait_for)(self.0, nanoseconds) {
            // Those releases may have been all that kept a read-only source.
            0 if cow::release_orphans() => {
                *self = Self::start()?;
                self.wait(timeout)
            }
            0 => Ok(true),
            libc::ETIMEDOUT => Ok(false),
            code => Err(Error::Os {
                what: "start a thread",
                source: io::Error::from_raw_os_error(code),
            }),
        }
    }
}

/// Works off some of the queue if it is getting long. Call it where Python code could run anyway.
///
/// torch lets go of the GIL for each tensor that it frees, and the release thread must then win it
/// back. A busy Python thread can hand out tensors far faster than that, so it pays for them here.
#[cfg(feature = "python")]
pub(crate) fn help(_: pyo3::Python<'_>) {
    if is_behind() && !is_inside_deleter() {
        gil::with(|| (runtime::get().run_batch)());
    }
}

#[cfg(feature = "python")]
#[inline]
pub(crate) fn is_behind() -> bool {
    const BACKLOG: u64 = 64;
    runtime::get().totals.pending.load(std::sync::atomic::Ordering::Relaxed) > BACKLOG
}

//! Stops the main thread near a peak, for another to see what holds the memory.
//!
//! The allocator can only ask: CPython runs the pause between two instructions. The looking is left
//! to a thread of its own, since `torch.compile` would try to compile any Python that ran here.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use pyo3::ffi;
use pyo3::prelude::*;
use rustix::thread::futex::{self, Flags, Timespec};

/// In case the other thread needs something that the main one has.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

static IS_DUE: AtomicU32 = AtomicU32::new(0);
static MUST_ASK: AtomicBool = AtomicBool::new(false);
static IS_PAUSED: AtomicU32 = AtomicU32::new(0);

fn set(word: &AtomicU32, value: u32) {
    word.store(value, SeqCst);
    futex::wake(word, Flags::PRIVATE, 1).ok();
}

fn wait_while(word: &AtomicU32, value: u32, limit: Duration) {
    futex::wait(word, Flags::PRIVATE, value, Timespec::try_from(limit).ok().as_ref()).ok();
}

/// It needs no GIL. But from Python 3.13 asking for the pause can let go of the GIL and wait for it again,
/// so under a GPU allocator's lock that is left to the other thread.
pub(super) extern "C" fn ring(is_locked: bool) {
    if is_locked {
        MUST_ASK.store(true, SeqCst);
        return wake();
    }
    extern "C" fn pause(_: *mut c_void) -> c_int {
        // SAFETY: a pending call has the GIL.
        let py = unsafe { Python::assume_attached() };
        set(&IS_PAUSED, 1);
        wake();
        py.detach(|| wait_while(&IS_PAUSED, 1, LONGEST_PAUSE));
        0
    }
    // SAFETY: any thread may call this, and no tracker outlives the interpreter.
    unsafe { ffi::Py_AddPendingCall(Some(pause), ptr::null_mut()) };
}

/// Ends `await_alarm`, now or at its next call.
#[pyfunction]
pub(super) fn wake() {
    set(&IS_DUE, 1);
}

/// Waits for up to that long, and returns whether the main thread has paused.
#[pyfunction]
pub(super) fn await_alarm(py: Python<'_>, seconds: f64) -> bool {
    let wait = || {
        wait_while(&IS_DUE, 0, Duration::try_from_secs_f64(seconds).unwrap_or_default());
        IS_DUE.store(0, SeqCst);
    };
    py.detach(|| {
        wait();
        if MUST_ASK.swap(false, SeqCst) {
            ring(false);
            wait();
        }
    });
    IS_PAUSED.load(SeqCst) == 1
}

/// Lets the main thread go on.
#[pyfunction]
pub(super) fn resume() {
    set(&IS_PAUSED, 0);
}

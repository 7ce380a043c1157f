//! Taking the GIL from any thread, without being caught out by Python's exit.

mod gate;
mod thread_state;

use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

pub(crate) use gate::is_closed;
use gate::{Pass, watch_for_exit};
use thread_state::{Acquired, Released};
pub(super) use thread_state::{after_fork_in_child, after_fork_in_parent, before_fork};

use crate::ffi::cpython;
use crate::{Error, Result};

/// Whether this thread holds the GIL.
#[inline]
pub(crate) fn is_held() -> bool {
    cpython::held().is_some()
}

/// Whether Python has ever run on this thread and may return to it.
#[inline]
pub(crate) fn is_python_thread() -> bool {
    cpython::running().is_some_and(|api| !(api.this_thread)().is_null())
}

/// Whether there is no Python to think about, running or finished.
#[inline]
pub(crate) fn is_absent() -> bool {
    cpython::running().is_none() && !is_closed()
}

/// Runs `f` with the GIL, or just runs it if there is no Python. Gives `None`, and does not run it,
/// if Python is exiting.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce() -> R) -> Option<R> {
    let Some(api) = cpython::running() else { return (!is_closed()).then(f) };
    // Even with the GIL held, since `f` may let go of it.
    let _pass = Pass::new()?;
    let _gil = Acquired::new(api);
    watch_for_exit(api);
    Some(f())
}

/// As [`with`], for a call that may run Python code and fail.
pub(crate) fn call<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    // SAFETY: `with` gives us the GIL.
    with(|| unsafe { with_error_set_aside(f) }).unwrap_or(Err(Error::NoInterpreter))
}

/// Runs `f` without the GIL.
pub(crate) fn without<R>(f: impl FnOnce() -> R) -> R {
    let Some(api) = cpython::held() else { return f() };
    // SAFETY: we hold the GIL.
    let _released = unsafe { Released::new(api) };
    f()
}

/// Runs a call in which torch may take the GIL. Gives `None`, and does not run it, if Python is
/// exiting.
pub(crate) fn passing<R>(f: impl FnOnce() -> R) -> Option<R> {
    Pass::new().map(|_pass| f())
}

/// As [`passing`] and [`without`], for a call that may wait for a device and fail.
pub(crate) fn away<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    passing(|| without(f)).unwrap_or(Err(Error::NoInterpreter))
}

/// Runs `f` with this thread's pending exception, if any, set aside. Memory is often freed while an
/// exception unwinds Python's stack, and no Python code may run with one set.
///
/// # Safety
/// This thread holds the GIL, if there is a Python.
pub(crate) unsafe fn with_error_set_aside<R>(f: impl FnOnce() -> R) -> R {
    let Some(api) = cpython::running() else { return f() };
    let [mut kind, mut value, mut traceback] = [null_mut(); 3];
    // SAFETY: we hold the GIL.
    unsafe { (api.fetch_error)(&mut kind, &mut value, &mut traceback) };
    let result = f();
    // SAFETY: we hold the GIL, and give back the references that we took.
    unsafe { (api.restore_error)(kind, value, traceback) };
    result
}

fn wait_until(patience: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < patience {
        thread::sleep(Duration::from_micros(100));
    }
}

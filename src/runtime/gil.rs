//! Taking the GIL from any thread, without being caught out by Python's exit.

#![expect(unsafe_code)]

use rtorchptr_runtime::park_if_ended;

use super::shutdown::{self, SHUTDOWN};
use super::thread_state::{self, Acquired};
pub(crate) use super::thread_state::{detach, with_error_set_aside};
use crate::ffi::cpython;
use crate::{Error, Result};

/// Whether this thread holds the GIL.
#[inline]
pub fn is_held() -> bool {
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
    cpython::running().is_none() && !shutdown::has_begun()
}

/// Runs `f` with the GIL, or just runs it if there is no Python. Gives `None`, and does not run it,
/// if Python is exiting.
#[inline]
pub(crate) fn attach<R>(f: impl FnOnce() -> R) -> Option<R> {
    let Some(api) = cpython::running() else { return (!shutdown::has_begun()).then(f) };
    // Even with the GIL held, since `f` may let go of it.
    let _postponed = SHUTDOWN.postpone()?;
    let _gil = Acquired::new(api);
    shutdown::watch_for_exit(api);
    Some(park_if_ended(f))
}

/// As [`attach`], with any pending exception set aside, but only on a thread that Python has run on,
/// or if there is no Python. Returns false elsewhere.
#[inline]
pub(super) fn resume(f: impl FnOnce()) -> bool {
    match cpython::running().map(|api| (api, (api.this_thread)())) {
        None if shutdown::has_begun() => return false,
        None => f(),
        Some((_, state)) if state.is_null() => return false,
        Some((api, state)) => {
            if let Some(_postponed) = SHUTDOWN.postpone() {
                let _gil = Acquired::with_state(api, state);
                shutdown::watch_for_exit(api);
                // SAFETY: we hold the GIL.
                park_if_ended(|| unsafe { thread_state::setting_error_aside(api, f) });
            }
        }
    }
    true
}

/// Runs `f` with the GIL and with no exception pending, unless Python is exiting.
pub fn call_python<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    // SAFETY: `attach` gives us the GIL.
    attach(|| unsafe { with_error_set_aside(f) }).unwrap_or(Err(Error::NoInterpreter))
}

/// As [`shutdown::postpone`] and [`detach`], for a call that may wait for a device and fail.
pub(crate) fn wait_for_device<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    shutdown::postpone(|| detach(f)).unwrap_or(Err(Error::NoInterpreter))
}

/// Runs Python's signal handlers, if Python has called us, and gives what one raises.
pub(crate) fn check_signals() -> Result<()> {
    #[cfg(feature = "python")]
    if is_held() {
        pyo3::Python::try_attach(|py| py.check_signals()).transpose().map_err(Error::Python)?;
    }
    Ok(())
}

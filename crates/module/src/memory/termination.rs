//! `SIGTERM` under `rtorchptr run`, which asks for a last report and then ends the process.
//!
//! A handler of Python's would never run while the main thread is stuck in a collective, and the script
//! would see that it was there.

#![expect(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::Duration;
use std::{mem, ptr, thread};

use pyo3::ffi;
use pyo3::prelude::*;
use rustix::thread::futex::{self, Flags};

/// How long the report may take, as when some call keeps the GIL.
const GRACE: Duration = Duration::from_secs(3);

static HAS_COME: AtomicU32 = AtomicU32::new(0);
static STAND_IN: AtomicI32 = AtomicI32::new(0);

extern "C" fn on_signal(_: c_int) {
    HAS_COME.store(1, SeqCst);
    futex::wake(&HAS_COME, Flags::PRIVATE, 1).ok();
    // SAFETY: Python documents that a signal's handler may call this.
    unsafe { ffi::PyErr_SetInterruptEx(STAND_IN.load(SeqCst)) };
}

/// Unless `SIGTERM` is handled or ignored, has it run Python's handler for the signal `stand_in`. Call it
/// again in a forked child.
#[pyfunction]
pub(super) fn delay_termination(stand_in: c_int) -> PyResult<()> {
    let ours = on_signal as extern "C" fn(c_int) as usize;
    HAS_COME.store(0, SeqCst);
    STAND_IN.store(stand_in, SeqCst);
    // SAFETY: zeros are a valid `sigaction`, and our handler makes only calls that a handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut action);
        if ![libc::SIG_DFL, ours].contains(&action.sa_sigaction) {
            return Ok(());
        }
        (action.sa_sigaction, action.sa_flags) = (ours, 0);
        libc::sigaction(libc::SIGTERM, &action, ptr::null_mut());
    }
    thread::Builder::new().name("rtorchptr-grace".into()).spawn(|| {
        while !is_terminating() {
            futex::wait(&HAS_COME, Flags::PRIVATE, 0, None).ok();
        }
        thread::sleep(GRACE);
        terminate();
    })?;
    Ok(())
}

/// Whether that signal has come.
#[pyfunction]
pub(super) fn is_terminating() -> bool {
    HAS_COME.load(SeqCst) == 1
}

/// Ends the process as that signal would have.
#[pyfunction]
pub(super) fn terminate() {
    // SAFETY: none of these has any condition.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::raise(libc::SIGTERM);
        // The first process of a container is not ended by a signal that it has no handler for.
        libc::_exit(128 + libc::SIGTERM);
    }
}

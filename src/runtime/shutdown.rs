//! Keeping other threads out of Python while it exits.
//!
//! A thread that waits for the GIL while Python is finalised is unwound, and we can only
//! park it, with whatever locks it holds. So every thread that takes the GIL here postpones
//! the exit. An `atexit` function begins the shutdown, and waits for those threads. After that only
//! the exiting thread may take the GIL.

#![expect(unsafe_code)]

use std::mem;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rtorchptr_runtime::park_if_ended;
use rtorchptr_runtime::shutdown::Shutdown;

use super::thread_state::{detach, wait_until, with_error_set_aside};
use crate::ffi::cpython::{self, Api, METH_NOARGS, MethodDef, Object};

/// How long exit waits for a deleter that is stuck.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) static SHUTDOWN: Shutdown = Shutdown::new();

/// Whether Python has begun to exit.
pub fn has_begun() -> bool {
    SHUTDOWN.has_begun()
}

/// Runs a call in which torch or Python code may take the GIL. Gives `None`, and does not run it, if
/// Python is exiting.
pub(crate) fn postpone<R>(f: impl FnOnce() -> R) -> Option<R> {
    SHUTDOWN.postpone().map(|_postponed| park_if_ended(f))
}

/// As [`postpone`], for users' own work. Exit waits for it without limit, and it can go on calling
/// Python meanwhile.
#[cfg(feature = "python")]
pub(crate) fn hold_back<R>(f: impl FnOnce() -> R) -> Option<R> {
    SHUTDOWN.hold_back(f)
}

/// Python is not running to handle Ctrl-C meanwhile, so that is left to end the process.
fn wait_for_holders() {
    let is_clear = || !SHUTDOWN.is_held_back();
    if is_clear() {
        return;
    }
    // SAFETY: all zeros is the default action. The handler that was there is put back.
    unsafe {
        let mut handler = mem::zeroed();
        libc::sigaction(libc::SIGINT, &mem::zeroed(), &mut handler);
        wait_until(Duration::MAX, is_clear);
        libc::sigaction(libc::SIGINT, &handler, null_mut());
    }
}

/// Registers the `atexit` function, once. The caller holds the GIL.
#[inline]
pub(super) fn watch_for_exit(api: &Api) {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    static BEGIN: MethodDef = MethodDef {
        name: c"rtorchptr_at_exit".as_ptr(),
        function: begin,
        flags: METH_NOARGS,
        doc: ptr::null(),
    };
    if REGISTERED.load(Relaxed) {
        return;
    }
    // SAFETY: we hold the GIL. `N` takes over the function and fails on null; `Py_DecRef` takes null.
    unsafe {
        with_error_set_aside(|| {
            let atexit = (api.import)(c"atexit".as_ptr());
            let function = (api.new_function)(&BEGIN, null_mut(), null_mut());
            let result = (api.call_method)(atexit, c"register".as_ptr(), c"N".as_ptr(), function);
            REGISTERED.store(!result.is_null(), Relaxed);
            (api.decref)(result);
            (api.decref)(atexit);
        });
    }
}

extern "C" fn begin(_: Object, _: Object) -> Object {
    detach(|| {
        SHUTDOWN.begin();
        wait_for_holders();
        wait_until(EXIT_PATIENCE, || !SHUTDOWN.is_postponed());
    });
    // SAFETY: Python calls this function with the GIL.
    cpython::running().map_or(null_mut(), |api| unsafe { (api.new_bool)(1) })
}

/// Forgets the threads that a forked child does not have.
pub(super) fn after_fork_in_child() {
    SHUTDOWN.after_fork_in_child();
}

//! The gate that Python's exit closes.
//!
//! A thread that waits for the GIL while Python is finalised is unwound, and that aborts the
//! process if a libtorch frame is on its stack. So every thread that takes the GIL here passes a
//! gate. An `atexit` function closes the gate, and waits for those who are inside. After that only
//! the exiting thread gets through.

use std::cell::Cell;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::{wait_until, with_error_set_aside, without};
use crate::ffi::cpython::{self, Api, METH_NOARGS, MethodDef, Object};
use crate::ptr::queue;

/// How long exit waits for a deleter that is stuck.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static CLOSED: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);
thread_local! {
    /// This thread's part of `INSIDE`.
    static INSIDE_HERE: Cell<usize> = const { Cell::new(0) };
    static CLOSED_HERE: Cell<bool> = const { Cell::new(false) };
}

/// Whether Python has begun to exit.
pub(crate) fn is_closed() -> bool {
    CLOSED.load(SeqCst)
}

/// Registers the `atexit` function, once. The caller holds the GIL.
#[inline]
pub(super) fn watch_for_exit(api: &Api) {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    static CLOSE: MethodDef = MethodDef {
        name: c"rtorchptr_at_exit".as_ptr(),
        function: close,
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
            let function = (api.new_function)(&CLOSE, null_mut(), null_mut());
            let result = (api.call_method)(atexit, c"register".as_ptr(), c"N".as_ptr(), function);
            REGISTERED.store(!result.is_null(), Relaxed);
            (api.decref)(result);
            (api.decref)(atexit);
        });
    }
}

extern "C" fn close(_: Object, _: Object) -> Object {
    without(|| {
        CLOSED_HERE.set(true);
        CLOSED.store(true, SeqCst);
        queue::wake_waiters();
        wait_until(EXIT_PATIENCE, || INSIDE.load(SeqCst) <= INSIDE_HERE.get());
    });
    // SAFETY: Python calls this function with the GIL.
    cpython::running().map_or(null_mut(), |api| unsafe { (api.new_bool)(1) })
}

/// Forgets the threads that a forked child does not have.
pub(super) fn after_fork_in_child() {
    INSIDE.store(INSIDE_HERE.get(), SeqCst);
}

/// Being inside the gate.
pub(super) struct Pass(());

impl Pass {
    pub(super) fn new() -> Option<Self> {
        INSIDE_HERE.set(INSIDE_HERE.get() + 1);
        INSIDE.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !is_closed() || CLOSED_HERE.get())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
        INSIDE_HERE.set(INSIDE_HERE.get() - 1);
    }
}

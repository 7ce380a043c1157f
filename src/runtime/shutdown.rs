//! Keeping other threads out of Python while it exits.
//!
//! A thread that waits for the GIL while Python is finalised is unwound, and that aborts the
//! process if a libtorch frame is on its stack. So every thread that takes the GIL here postpones
//! the exit. An `atexit` function begins the shutdown, and waits for those threads. After that only
//! the exiting thread may take the GIL.

use std::cell::Cell;
use std::mem;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use super::thread_state::{detach, wait_until, with_error_set_aside};
use crate::ffi::cpython::{self, Api, METH_NOARGS, MethodDef, Object};

/// How long exit waits for a deleter that is stuck.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static BEGUN: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);
/// How many of those are in [`hold_back`].
static HOLDING: AtomicUsize = AtomicUsize::new(0);
static WAKE: AtomicPtr<()> = AtomicPtr::new(null_mut());
thread_local! {
    /// This thread's part of `INSIDE`.
    static INSIDE_HERE: Cell<usize> = const { Cell::new(0) };
    static HOLDING_HERE: Cell<usize> = const { Cell::new(0) };
    static BEGUN_HERE: Cell<bool> = const { Cell::new(false) };
}

/// Whether Python has begun to exit.
pub fn has_begun() -> bool {
    BEGUN.load(SeqCst)
}

/// Has `wake` called once [`has_begun`] is true. There is room for one such function.
pub(super) fn when_begun(wake: fn()) {
    WAKE.store(wake as *mut (), SeqCst);
}

/// Runs a call in which torch or Python code may take the GIL. Gives `None`, and does not run it, if
/// Python is exiting.
pub(crate) fn postpone<R>(f: impl FnOnce() -> R) -> Option<R> {
    Postponed::new().map(|_postponed| f())
}

/// As [`postpone`], for users' own work. Exit waits for it without limit, and it can go on calling
/// Python meanwhile.
#[cfg(feature = "python")]
pub(crate) fn hold_back<R>(f: impl FnOnce() -> R) -> Option<R> {
    struct Holding;
    impl Drop for Holding {
        fn drop(&mut self) {
            HOLDING.fetch_sub(1, SeqCst);
            HOLDING_HERE.set(HOLDING_HERE.get() - 1);
        }
    }
    HOLDING.fetch_add(1, SeqCst);
    let is_allowed = may_call_python();
    HOLDING_HERE.set(HOLDING_HERE.get() + 1);
    let _holding = Holding;
    is_allowed.then(f)
}

#[inline]
fn may_call_python() -> bool {
    !has_begun() || BEGUN_HERE.get() || HOLDING_HERE.get() > 0
}

/// Python is not running to handle Ctrl-C meanwhile, so that is left to end the process.
fn wait_for_holders() {
    let is_clear = || HOLDING.load(SeqCst) <= HOLDING_HERE.get();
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
        BEGUN_HERE.set(true);
        BEGUN.store(true, SeqCst);
        // SAFETY: only `when_begun` stores anything there.
        unsafe { mem::transmute::<*mut (), Option<fn()>>(WAKE.load(SeqCst)) }
            .inspect(|wake| wake());
        wait_for_holders();
        wait_until(EXIT_PATIENCE, || INSIDE.load(SeqCst) <= INSIDE_HERE.get());
    });
    // SAFETY: Python calls this function with the GIL.
    cpython::running().map_or(null_mut(), |api| unsafe { (api.new_bool)(1) })
}

/// Forgets the threads that a forked child does not have.
pub(super) fn after_fork_in_child() {
    INSIDE.store(INSIDE_HERE.get(), SeqCst);
    HOLDING.store(HOLDING_HERE.get(), SeqCst);
}

/// Exit waits for as long as this lives.
pub(super) struct Postponed(());

impl Postponed {
    pub(super) fn new() -> Option<Self> {
        INSIDE_HERE.set(INSIDE_HERE.get() + 1);
        INSIDE.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| may_call_python())
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
        INSIDE_HERE.set(INSIDE_HERE.get() - 1);
    }
}

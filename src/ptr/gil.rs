//! Taking the GIL from any thread, without being caught out by Python's exit.
//!
//! A thread that waits for the GIL while Python is finalised is unwound, and that aborts the
//! process if a libtorch frame is on its stack. So every thread that takes the GIL here passes a
//! gate. An `atexit` function closes the gate, and waits for those who are inside.

use std::cell::Cell;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crate::ffi::cpython::{self, Api, METH_NOARGS, MethodDef, Object};

/// How long exit waits for a deleter that is stuck.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static CLOSED: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);
thread_local! {
    /// This thread's part of `INSIDE`.
    static INSIDE_HERE: Cell<usize> = const { Cell::new(0) };
}

/// Whether this thread holds the GIL.
#[inline]
pub(crate) fn is_held() -> bool {
    // Once a subinterpreter has existed, CPython's own check says yes on every thread.
    cpython::running().is_some_and(|api| (api.check_gil)() != 0 && !(api.this_thread)().is_null())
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

/// Whether Python has begun to exit.
pub(crate) fn is_closed() -> bool {
    CLOSED.load(SeqCst)
}

/// Runs `f` with the GIL, or just runs it if there is no Python. Gives `None`, and does not run it,
/// if that would mean taking the GIL of a Python that is exiting.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce() -> R) -> Option<R> {
    if is_held() {
        return Some(f());
    }
    let Some(api) = cpython::running() else { return (!is_closed()).then(f) };
    let _gil = Acquired::new(api, Pass::new()?);
    watch_for_exit();
    Some(f())
}

/// Runs `f` without the GIL.
pub(crate) fn without<R>(f: impl FnOnce() -> R) -> R {
    let Some(api) = cpython::running().filter(|_| is_held()) else { return f() };
    // SAFETY: we hold the GIL.
    let _released = Released(api, unsafe { (api.save_thread)() });
    f()
}

/// Runs `f` with this thread's pending exception, if any, set aside. Memory is often freed while an
/// exception unwinds Python's stack, and no Python code may run with one set.
///
/// # Safety
/// This thread holds the GIL, if there is a Python.
pub(crate) unsafe fn with_error_set_aside(f: impl FnOnce()) {
    let Some(api) = cpython::running() else { return f() };
    let [mut kind, mut value, mut traceback] = [null_mut(); 3];
    // SAFETY: we hold the GIL.
    unsafe { (api.fetch_error)(&mut kind, &mut value, &mut traceback) };
    f();
    // SAFETY: we hold the GIL, and give back the references that we took.
    unsafe { (api.restore_error)(kind, value, traceback) };
}

/// Registers the `atexit` function, once.
pub(crate) fn watch_for_exit() {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    static CLOSE: MethodDef = MethodDef {
        name: c"rtorchptr_at_exit".as_ptr(),
        function: close,
        flags: METH_NOARGS,
        doc: ptr::null(),
    };
    let Some(api) = cpython::running().filter(|_| !REGISTERED.load(Relaxed)) else { return };
    let Some(_gil) = Pass::new().map(|pass| Acquired::new(api, pass)) else { return };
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
        CLOSED.store(true, SeqCst);
        super::queue::wake_waiters();
        let deadline = Instant::now() + EXIT_PATIENCE;
        while INSIDE.load(SeqCst) > INSIDE_HERE.get() && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
    });
    // SAFETY: Python calls this function with the GIL.
    cpython::running().map_or(null_mut(), |api| unsafe { (api.new_bool)(1) })
}

/// Forgets the threads that a forked child does not have.
pub(super) fn after_fork() {
    INSIDE.store(INSIDE_HERE.get(), SeqCst);
}

/// Being inside the gate.
struct Pass(());

impl Pass {
    fn new() -> Option<Self> {
        INSIDE_HERE.set(INSIDE_HERE.get() + 1);
        INSIDE.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !is_closed())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
        INSIDE_HERE.set(INSIDE_HERE.get() - 1);
    }
}

struct Acquired {
    api: &'static Api,
    state: std::ffi::c_int,
    _pass: Pass,
}

impl Acquired {
    fn new(api: &'static Api, pass: Pass) -> Self {
        // SAFETY: Python is running, and its exit waits for the pass.
        Self { api, state: park_if_ended(|| unsafe { (api.ensure_gil)() }), _pass: pass }
    }
}

impl Drop for Acquired {
    fn drop(&mut self) {
        // SAFETY: this pairs with the call in `new`, on the same thread.
        unsafe { (self.api.release_gil)(self.state) }
    }
}

struct Released(&'static Api, *mut std::ffi::c_void);

impl Drop for Released {
    fn drop(&mut self) {
        // SAFETY: this is the thread state that this thread saved.
        park_if_ended(|| unsafe { (self.0.restore_thread)(self.1) });
    }
}

/// Parks this thread for good if Python tries to end it, as Python 3.14 does by itself.
#[inline(never)]
fn park_if_ended<R>(take_gil: impl FnOnce() -> R) -> R {
    struct Park;
    impl Drop for Park {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }
    let park = Park;
    let result = take_gil();
    std::mem::forget(park);
    result
}

//! Taking the GIL from any thread, without being caught out by Python's exit.
//!
//! A thread that waits for the GIL while Python is finalised is unwound, and that aborts the
//! process if a libtorch frame is on its stack. So every thread that takes the GIL here passes a
//! gate. An `atexit` function closes the gate, and waits for those who are inside. After that only
//! the exiting thread gets through.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crate::ffi::cpython::{self, Api, METH_NOARGS, MethodDef, Object};
use crate::{Error, Result};

/// How long exit waits for a deleter that is stuck.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static CLOSED: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);
thread_local! {
    /// This thread's part of `INSIDE`.
    static INSIDE_HERE: Cell<usize> = const { Cell::new(0) };
    static CLOSED_HERE: Cell<bool> = const { Cell::new(false) };
}

/// How many threads are forking, and how many are making a thread state.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static MAKING: AtomicUsize = AtomicUsize::new(0);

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

/// Whether Python has begun to exit.
pub(crate) fn is_closed() -> bool {
    CLOSED.load(SeqCst)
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
    let _released = Released(api, unsafe { (api.save_thread)() });
    f()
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

/// Registers the `atexit` function, once. The caller holds the GIL.
#[inline]
fn watch_for_exit(api: &Api) {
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
        super::queue::wake_waiters();
        wait_until(EXIT_PATIENCE, || INSIDE.load(SeqCst) <= INSIDE_HERE.get());
    });
    // SAFETY: Python calls this function with the GIL.
    cpython::running().map_or(null_mut(), |api| unsafe { (api.new_bool)(1) })
}

fn wait_until(patience: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < patience {
        thread::sleep(Duration::from_micros(100));
    }
}

/// Making a thread state takes a lock of CPython's without the GIL, and a child that inherits that
/// lock taken hangs. The wait has a limit because under tracemalloc the maker needs our GIL.
pub(super) fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    wait_until(Duration::from_millis(500), || MAKING.load(SeqCst) == 0);
}

pub(super) fn after_fork_in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

/// Forgets the threads that the child does not have.
pub(super) fn after_fork_in_child() {
    FORKING.store(0, SeqCst);
    MAKING.store(0, SeqCst);
    INSIDE.store(INSIDE_HERE.get(), SeqCst);
}

/// Being inside the gate.
struct Pass(());

impl Pass {
    fn new() -> Option<Self> {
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

/// The GIL, as `PyGILState_Ensure` would take it. That cannot keep clear of a fork, and in Python 3.11
/// deletes a thread state twice if clearing it frees a tensor.
enum Acquired {
    Already,
    Resumed(&'static Api),
    New(&'static Api, *mut c_void),
}

impl Acquired {
    /// The caller has a pass, for which Python's exit waits.
    #[inline]
    fn new(api: &'static Api) -> Self {
        let own = (api.this_thread)();
        if !own.is_null() && own == (api.current_thread)() {
            return Self::Already;
        }
        let state = if own.is_null() { new_thread_state(api) } else { own };
        // SAFETY: it is this thread's state, and is not current.
        park_if_ended(|| unsafe { (api.restore_thread)(state) });
        if own.is_null() { Self::New(api, state) } else { Self::Resumed(api) }
    }
}

fn new_thread_state(api: &Api) -> *mut c_void {
    loop {
        MAKING.fetch_add(1, SeqCst);
        // SAFETY: Python is running. The new state becomes this thread's own.
        let state = (FORKING.load(SeqCst) == 0)
            .then(|| unsafe { (api.new_thread)((api.main_interpreter)()) });
        MAKING.fetch_sub(1, SeqCst);
        match state {
            Some(state) => return state,
            None => wait_until(Duration::MAX, || FORKING.load(SeqCst) == 0),
        }
    }
}

impl Drop for Acquired {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this undoes what `new` did, on the same thread.
        unsafe {
            match *self {
                Self::Already => {}
                Self::Resumed(api) => _ = (api.save_thread)(),
                Self::New(api, state) => {
                    (api.clear_thread)(state);
                    (api.delete_thread)();
                }
            }
        }
    }
}

struct Released(&'static Api, *mut c_void);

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

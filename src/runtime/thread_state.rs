//! Taking and letting go of the GIL, clear of forks and of the end of a daemon thread.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rtorchptr_runtime::park_if_ended;

use crate::ffi::cpython::{self, Api};

/// How many threads are forking, and how many are making a thread state.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static MAKING: AtomicUsize = AtomicUsize::new(0);

/// Making a thread state takes a lock of CPython's without the GIL, and a child that inherits that
/// lock taken hangs. The wait has a limit because under tracemalloc the maker needs our GIL.
pub(super) struct Forking(());

impl Forking {
    pub(super) fn new() -> Self {
        FORKING.fetch_add(1, SeqCst);
        wait_until(Duration::from_millis(500), || MAKING.load(SeqCst) == 0);
        Self(())
    }
}

impl Drop for Forking {
    fn drop(&mut self) {
        FORKING.fetch_sub(1, SeqCst);
    }
}

/// Forgets the threads that the child does not have.
pub(super) fn after_fork_in_child() {
    FORKING.store(0, SeqCst);
    MAKING.store(0, SeqCst);
}

/// The GIL, as `PyGILState_Ensure` would take it. That cannot keep clear of a fork, and in Python 3.11
/// deletes a thread state twice if clearing it frees a tensor.
pub(super) enum Acquired {
    Already,
    Resumed(&'static Api),
    New(&'static Api, *mut c_void),
}

impl Acquired {
    /// The caller has postponed Python's exit.
    #[inline]
    pub(super) fn new(api: &'static Api) -> Self {
        Self::with_state(api, (api.this_thread)())
    }

    /// As [`new`](Self::new). `own` is this thread's state, or null if it has none.
    #[inline]
    pub(super) fn with_state(api: &'static Api, own: *mut c_void) -> Self {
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

impl Released {
    /// # Safety
    /// This thread holds the GIL.
    unsafe fn new(api: &'static Api) -> Self {
        // SAFETY: this thread holds the GIL, so it has a current state to save.
        Self(api, unsafe { (api.save_thread)() })
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        // SAFETY: this is the thread state that this thread saved.
        park_if_ended(|| unsafe { (self.0.restore_thread)(self.1) });
    }
}

/// Runs `f` without the GIL.
pub(crate) fn detach<R>(f: impl FnOnce() -> R) -> R {
    let Some(api) = cpython::held() else { return f() };
    // SAFETY: we hold the GIL.
    let _released = unsafe { Released::new(api) };
    f()
}

/// Runs `f` with this thread's pending exception, if any, set aside. Memory is often freed while an
/// exception unwinds Python's stack, and no Python code may run with one set.
///
/// # Safety
/// This thread holds the GIL, if there is a Python.
pub(crate) unsafe fn with_error_set_aside<R>(f: impl FnOnce() -> R) -> R {
    let Some(api) = cpython::running() else { return f() };
    // SAFETY: Python is running, so the caller holds the GIL.
    unsafe { setting_error_aside(api, f) }
}

/// # Safety
/// This thread holds the GIL.
#[inline]
pub(super) unsafe fn setting_error_aside<R>(api: &Api, f: impl FnOnce() -> R) -> R {
    let [mut kind, mut value, mut traceback] = [null_mut(); 3];
    // SAFETY: we hold the GIL.
    unsafe { (api.fetch_error)(&mut kind, &mut value, &mut traceback) };
    let result = f();
    // SAFETY: we hold the GIL, and give back the references that we took.
    unsafe { (api.restore_error)(kind, value, traceback) };
    result
}

pub(super) fn wait_until(patience: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < patience {
        thread::sleep(Duration::from_micros(100));
    }
}

/// This thread's `pthread_t`, which is the same in every copy of the crate and in a forked child.
#[inline]
pub(crate) fn this_thread() -> usize {
    // SAFETY: `pthread_self` has no precondition, and always succeeds.
    unsafe { libc::pthread_self() as usize }
}

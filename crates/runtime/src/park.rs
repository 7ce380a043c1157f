//! Stopping a daemon thread that Python ends while it is inside one of our calls.
//!
//! Up to Python 3.13, a thread that asks for the GIL during finalisation is ended with `pthread_exit`,
//! and any Python code may ask. That unwinds the thread, which aborts the process at the first Rust
//! frame. From 3.14 Python parks such a thread instead, and so do we.
//!
//! A destructor would come too late, since other Rust frames may lie between it and Python. But glibc
//! also runs the handlers of `_pthread_cleanup_push`, each as soon as the unwinder is past its record.
//! It counts a record that is not on the thread's stack as passed from the start.

#![expect(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::{ptr, thread};

/// Room for glibc's `_pthread_cleanup_buffer`.
type Record = UnsafeCell<[usize; 4]>;

unsafe extern "C" {
    fn _pthread_cleanup_push(
        record: *const Record,
        run: extern "C" fn(*mut c_void),
        with: *mut c_void,
    );
    fn _pthread_cleanup_pop(record: *const Record, execute: c_int);
}

#[derive(Default)]
struct Handler {
    record: Record,
    /// How many calls are inside. They share one record, since under greenlets they need not nest.
    users: Cell<usize>,
}

// Boxed, since a thread's own variables may lie at the top of its stack.
thread_local!(static HANDLER: Box<Handler> = Box::default());

extern "C" fn park(_: *mut c_void) {
    loop {
        thread::park();
    }
}

struct Pushed(*const Handler);

impl Pushed {
    #[inline]
    fn new(handler: &Handler) -> Self {
        if handler.users.replace(handler.users.get() + 1) == 0 {
            // SAFETY: the record is this thread's and is in no list. The last user takes it out again.
            unsafe { _pthread_cleanup_push(&handler.record, park, ptr::null_mut()) };
        }
        Self(handler)
    }
}

impl Drop for Pushed {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this lives within one call on the handler's thread, and so ends before the thread's
        // variables are destroyed. The first user has pushed the record.
        unsafe {
            let Handler { record, users } = &*self.0;
            if users.replace(users.get() - 1) == 1 {
                _pthread_cleanup_pop(record, 0);
            }
        }
    }
}

/// Runs `f`, which may take the GIL or run Python code. If Python ends this thread meanwhile, it is
/// parked for good.
#[inline]
pub fn park_if_ended<R>(f: impl FnOnce() -> R) -> R {
    let _pushed = HANDLER.try_with(|handler| Pushed::new(handler));
    f()
}

//! Calling a deleter, and keeping count of how many this thread is inside.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::borrow_table::with_releasing;
use crate::ffi::data_ptr::{RawDataPtr, run_deleter};

/// Each owner may hold a tensor over another. Past this depth a chain of them goes on from the
/// backlog, so that its length cannot overflow the stack.
const MAX_DEPTH: u32 = 32;

/// For a thread that runs releases. It is that of a Python thread, since one can run any `__del__`.
pub(crate) const STACK_SIZE: usize = 8 << 20;

/// How many releases this thread is inside. The pointer is valid on this thread only.
pub(super) extern "C" fn depth() -> *const Cell<u32> {
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    DEPTH.with(std::ptr::from_ref)
}

/// Calls the deleter, as dropping a `c10::DataPtr` would, but survives its throwing.
///
/// # Safety
/// The caller gives up what `raw` owns, and holds none of our locks.
#[inline]
pub(crate) unsafe fn run(raw: RawDataPtr) {
    // SAFETY: the caller's promise.
    unsafe { pass_on(raw, true) }
}

/// Whether the deleter that has just been given `context` was called by [`run`]. If not, torch called
/// it, perhaps in the middle of a resize. Ask once.
#[inline]
pub(crate) fn is_deliberate(context: *mut c_void) -> bool {
    with_releasing(|releasing| releasing.replace(null_mut())) == context
}

/// As [`run`], for a deleter that stands in front of another.
///
/// # Safety
/// As for [`run`].
#[inline]
pub(crate) unsafe fn pass_on(raw: RawDataPtr, is_deliberate: bool) {
    if !raw.owns() {
        return;
    }
    let mut thrown = String::new();
    with_releasing(|releasing| {
        releasing.set(if is_deliberate { raw.context } else { null_mut() });
        // SAFETY: the caller's promise.
        unsafe { run_deleter(raw, &mut thrown) };
        releasing.set(null_mut());
    });
    if !thrown.is_empty() {
        eprintln!("rtorchptr: a deleter threw an exception: {thrown}");
    }
}

/// As [`run`], as one more level of `depth`. If there are too many, `raw` goes to `defer` instead.
///
/// # Safety
/// As for [`run`] and `defer`. `depth` is from a [`depth`] function, called on this thread.
#[inline]
pub(super) unsafe fn run_nested(
    raw: RawDataPtr,
    depth: *const Cell<u32>,
    defer: unsafe extern "C" fn(RawDataPtr),
) {
    // SAFETY: the caller's promise. A thread-local with no destructor lives as long as its thread.
    unsafe {
        let outer = (*depth).replace((*depth).get() + 1);
        if outer < MAX_DEPTH {
            run(raw)
        } else {
            defer(raw)
        }
        (*depth).set(outer);
    }
}

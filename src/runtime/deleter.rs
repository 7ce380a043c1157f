//! Calling a deleter, and keeping count of how many this thread is inside.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::table::{self, Releasing};
use crate::ffi::data_ptr::{RawDataPtr, run_deleter};

/// Each owner may hold a tensor over another. Past this depth a chain of them goes on from the
/// backlog, so that its length cannot overflow the stack.
const MAX_DEPTH: u32 = 32;

/// For a thread that runs releases. It is that of a Python thread, since one can run any `__del__`.
pub(crate) const STACK_SIZE: usize = 8 << 20;

/// This copy's record for the calling thread. The pointer is valid on that thread only.
pub(super) extern "C" fn this_thread() -> *const Releasing {
    thread_local!(static RELEASING: Releasing = const {
        Releasing { depth: Cell::new(0), context: Cell::new(null_mut()) }
    });
    RELEASING.with(std::ptr::from_ref)
}

#[inline]
fn with_releasing<R>(f: impl FnOnce(&Releasing) -> R) -> R {
    // SAFETY: it points to a thread-local of this thread's that has no destructor, and so lives as
    // long as the thread does.
    f(unsafe { &*(table::get().releases.this_thread)() })
}

/// Whether this thread is inside a release.
pub(super) fn is_inside() -> bool {
    with_releasing(|releasing| releasing.depth.get() > 0)
}

/// Calls the deleter, as dropping a `c10::DataPtr` would, but survives its throwing.
///
/// # Safety
/// The caller gives up what `raw` owns, and holds none of our locks.
#[inline]
pub(crate) unsafe fn run(raw: RawDataPtr) {
    // SAFETY: `pass_on` asks what this function does of its caller.
    unsafe { pass_on(raw, true) }
}

/// Whether the deleter that has just been given `context` was called by [`run`]. If not, torch called
/// it, perhaps in the middle of a resize. Ask once.
#[inline]
pub(crate) fn is_deliberate(context: *mut c_void) -> bool {
    with_releasing(|releasing| releasing.context.replace(null_mut())) == context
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
        releasing.context.set(if is_deliberate { raw.context } else { null_mut() });
        // SAFETY: `raw` owns something, as checked above, and the caller has given that up.
        unsafe { run_deleter(raw, &mut thrown) };
        releasing.context.set(null_mut());
    });
    if !thrown.is_empty() {
        eprintln!("rtorchptr: a deleter threw an exception: {thrown}");
    }
}

/// As [`run`], counted as one more level. If there are too many, `raw` goes to the backlog instead.
///
/// # Safety
/// As for [`run`], and `raw` may be released on any thread.
#[inline]
pub(super) unsafe fn run_nested(raw: RawDataPtr) {
    with_releasing(|Releasing { depth, .. }| {
        let outer = depth.replace(depth.get() + 1);
        // SAFETY: the caller has given `raw` up, and exactly one of these calls takes it.
        unsafe { if outer < MAX_DEPTH { run(raw) } else { (table::get().releases.push)(raw) } }
        depth.set(outer);
    });
}

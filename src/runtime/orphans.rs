//! Read-only sources that `Tensor._lazy_clone` still shares after their storage has died.

#![expect(unsafe_code)]

use super::lock::Protected;
use super::{deleter, release, table};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage as ffi;

/// Their spare references. Without one, the last clone would write to the source.
struct Orphans(Vec<RawDataPtr>);

// SAFETY: a copy-on-write context may be released on any thread.
unsafe impl Send for Orphans {}

static ORPHANS: Protected<Orphans> = Protected::new(Orphans(Vec::new()));

fn with_orphans<R>(f: impl FnOnce(&mut Vec<RawDataPtr>) -> R) -> R {
    f(&mut table::lock().get(&ORPHANS).0)
}

/// # Safety
/// The caller gives up `spare`, a reference to a copy-on-write context.
pub(crate) unsafe fn retire(spare: RawDataPtr) {
    // SAFETY: we own `spare`, so its context is alive. It is either released or kept in the list.
    unsafe {
        if ffi::cow_is_last(spare) {
            deleter::run(spare);
        } else {
            release_unused();
            with_orphans(|orphans| orphans.push(spare));
        }
    }
}

/// Releases the sources whose clones have all gone. Returns whether there were any.
pub(super) fn release_unused() -> bool {
    // SAFETY: the list owns a reference to each context.
    let is_last = |spare: &mut RawDataPtr| unsafe { ffi::cow_is_last(*spare) };
    let free: Vec<_> = with_orphans(|orphans| orphans.extract_if(.., is_last).collect());
    for &spare in &free {
        // SAFETY: it has left the list.
        unsafe { release::without_waiting(spare) };
    }
    !free.is_empty()
}

//! Where a release runs: here and now, or later on the release thread.

#![expect(unsafe_code)]

use rtorchptr_runtime::backlog::Sequence;

use super::table::{self, Releases};
use super::{deleter, gil};
use crate::ffi::data_ptr::RawDataPtr;

#[inline]
pub(super) fn calls() -> &'static Releases {
    &table::get().releases
}

/// Releases now if that cannot wait for the GIL, and otherwise later. This is what `Drop` calls.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
#[inline(never)]
pub(crate) unsafe fn without_waiting(raw: RawDataPtr) {
    // SAFETY: the caller has given `raw` up, and exactly one of these calls takes it.
    unsafe { if gil::is_held() || gil::is_absent() { with_gil(raw) } else { later(raw) } }
}

/// Releases with the GIL held: now on one of Python's threads, and otherwise later. This is what
/// the deleters that torch calls do.
///
/// torch lets go of the GIL to free a tensor, so even `del t` gets here without it. Taking it back
/// keeps that release immediate. It also keeps PyO3 sound, which cannot tell that the GIL has gone
/// and would drop a `Py<T>` inside an owner without it.
///
/// # Safety
/// As for [`without_waiting`].
pub(crate) unsafe fn with_gil(raw: RawDataPtr) {
    // SAFETY: the caller has given `raw` up. `resume` returns false only if it has not run the
    // closure, so at most one of these calls takes it.
    unsafe {
        if !gil::resume(|| deleter::run_nested(raw)) {
            later(raw);
        }
    }
}

/// # Safety
/// As for [`without_waiting`].
pub(super) unsafe fn later(raw: RawDataPtr) {
    if raw.device.is_cuda() {
        // The release thread cannot know which stream was current here.
        (table::get().streams.record_current)(raw.data.addr(), raw.device);
    }
    // SAFETY: the backlog takes over `raw`, which the caller has given up.
    unsafe { (calls().push)(raw) }
}

/// A release that waits for something other than the GIL. A flush waits for it, until it is kept or
/// dropped.
pub(crate) struct Promised(Sequence);

impl Promised {
    pub(crate) fn new() -> Self {
        Self((calls().promise)())
    }

    /// # Safety
    /// As for [`deleter::run`], and this thread holds the GIL if there is a Python.
    pub(crate) unsafe fn keep(self, raw: RawDataPtr) {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: the caller has given `raw` up and holds the GIL, and this promise is not dropped.
        unsafe { (calls().run)(this.0, raw) }
    }
}

impl Drop for Promised {
    fn drop(&mut self) {
        // SAFETY: an empty pointer has no deleter to call.
        unsafe { (calls().run)(self.0, RawDataPtr::EMPTY) }
    }
}

/// Works off some of the backlog if it is getting long. Call it where Python code could run anyway.
///
/// torch lets go of the GIL for each tensor that it frees, and the release thread must then win it
/// back. A busy Python thread can hand out tensors far faster than that, so it pays for them here.
#[cfg(feature = "python")]
pub(crate) fn help(_: pyo3::Python<'_>) {
    if is_behind() && !deleter::is_inside() {
        gil::attach(|| (calls().run_batch)());
    }
}

#[cfg(feature = "python")]
#[inline]
pub(crate) fn is_behind() -> bool {
    const TOO_MANY: u64 = 64;
    table::totals().pending.load(std::sync::atomic::Ordering::Relaxed) > TOO_MANY
}

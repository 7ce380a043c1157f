//! The word in which c10 keeps an object's counts, and the changes to it that cannot call Python.
//!
//! Reading a count and then calling c10 would be a race. So each change here is one atomic
//! operation that either stays clear of Python or does not happen.

#![expect(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::ffi::counted::Target;

const STRONG: u64 = 1;
const WEAK: u64 = 1 << 32;
const HAS_PYOBJECT: u64 = 1 << 63;

/// Only leaking gets a count this far. Beyond it, one count would spill into the next.
const TOO_MANY: u32 = 1 << 30;

/// The counts at one moment.
#[derive(Clone, Copy)]
pub(crate) struct RefCounts(pub(super) u64);

impl RefCounts {
    #[inline]
    pub(crate) fn strong(self) -> u32 {
        self.0 as u32
    }

    /// Includes one that all the strong references share.
    #[inline]
    pub(crate) fn weak(self) -> u32 {
        ((self.0 & !HAS_PYOBJECT) >> 32) as u32
    }

    #[inline]
    pub(crate) fn has_pyobject(self) -> bool {
        self.0 & HAS_PYOBJECT != 0
    }

    /// Whether there is one strong reference and no other way to the object.
    #[inline]
    pub(crate) fn is_sole(self) -> bool {
        self.0 == STRONG + WEAK
    }

    /// Whether references of ours can come and go without a destructor or Python noticing. A Python
    /// object holds one reference, and is itself kept alive for as long as there is another.
    #[inline]
    fn has_more_than(self, ours: u32) -> bool {
        self.strong() > ours + 1 || self.strong() > ours && !self.has_pyobject()
    }
}

impl Target {
    #[inline]
    pub(crate) fn counts(&self) -> RefCounts {
        RefCounts(self.counts.load(Acquire))
    }

    /// Adds a strong reference beside one that is not the Python object's.
    #[inline]
    pub(super) fn add_strong(&self) {
        check(RefCounts(self.counts.fetch_add(STRONG, Relaxed)).strong());
    }

    #[inline]
    pub(super) fn add_weak(&self) {
        check(RefCounts(self.counts.fetch_add(WEAK, Relaxed)).weak());
    }

    /// Aborts if references are being leaked by the billion.
    #[inline]
    pub(super) fn check_strong(&self) {
        check(self.counts().strong());
    }

    /// Adds a strong reference, unless the object has expired or only its Python object holds it.
    #[inline]
    pub(super) fn try_add_strong(&self) -> Result<(), RefCounts> {
        let add = |word| RefCounts(word).has_more_than(0).then(|| word + STRONG);
        let before = self.counts.fetch_update(Acquire, Relaxed, add).map_err(RefCounts)?;
        check(RefCounts(before).strong());
        Ok(())
    }
}

/// Gives up a strong reference, unless that would destroy the object or release its Python object.
///
/// # Safety
/// The caller owns a strong reference to `target`, and no longer does if this returns true.
#[inline]
pub(super) unsafe fn try_remove_strong(target: *const Target) -> bool {
    let remove = |word| RefCounts(word).has_more_than(1).then(|| word - STRONG);
    // SAFETY: the object is live until the update, and only the atomic is borrowed across it.
    unsafe { &(*target).counts }.fetch_update(AcqRel, Relaxed, remove).is_ok()
}

/// Gives up a weak reference, unless that would destroy the object.
///
/// # Safety
/// The caller owns a weak reference to `target`, and no longer does if this returns true.
#[inline]
pub(super) unsafe fn try_remove_weak(target: *const Target) -> bool {
    let remove = |word| (RefCounts(word).weak() > 1).then(|| word - WEAK);
    // SAFETY: as in `try_remove_strong`.
    unsafe { &(*target).counts }.fetch_update(AcqRel, Relaxed, remove).is_ok()
}

#[inline]
fn check(count: u32) {
    #[cold]
    fn overflow() -> ! {
        eprintln!("rtorchptr: {TOO_MANY} references to one object have been leaked");
        std::process::abort()
    }
    if count >= TOO_MANY {
        overflow();
    }
}

//! References to Python objects, and the edge between 1 and 2 references to an object that has one.
//!
//! The Python object holds one of c10's references. For as long as there is a second, c10 holds one
//! of Python's in return. These functions keep that rule as c10 does, but with the GIL in hand.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::Counted;
use super::refcount::RefCounts;
use crate::ffi::counted::Target;
use crate::ffi::cpython::{self, Object};
use crate::ffi::data_ptr::RawDataPtr;
use crate::runtime::{gil, release};

/// Goes from 2 to 1, if this thread holds the GIL and that will not destroy the Python object.
///
/// # Safety
/// The caller owns a strong reference to `raw`, and no longer does if this returns true.
#[inline]
pub(super) unsafe fn try_release<T: Counted>(raw: *mut T) -> bool {
    // SAFETY: the object is live until the exchange. With the GIL held, so is its Python object.
    unsafe {
        let counts = &(*raw.cast::<Target>()).counts;
        let word = counts.load(Relaxed);
        let at_edge = RefCounts(word).has_pyobject() && RefCounts(word).strong() == 2;
        let Some(api) = at_edge.then(cpython::held).flatten() else { return false };
        let object: Object = (*raw).pyobject().cast();
        let done = !object.is_null()
            && cpython::references(object) > 1
            && counts.compare_exchange(word, word - 1, AcqRel, Relaxed).is_ok();
        if done {
            (api.decref)(object);
        }
        done
    }
}

/// Adds a strong reference to an object that only its Python object may be holding.
///
/// This refuses a Python object that is dying. c10's own `lock` misses one that the collector has
/// condemned, and torch then aborts when it is cleared.
///
/// # Safety
/// The caller owns a weak reference to `raw`.
pub(super) unsafe fn lock<T: Counted>(raw: *const T) -> bool {
    // SAFETY: the weak reference keeps the fields. A Python object leaves its slot, with the GIL
    // held, before it is freed.
    let lock = |api: &cpython::Api| unsafe {
        let (target, object): (_, Object) = (&*raw.cast::<Target>(), (*raw).pyobject().cast());
        loop {
            let Err(RefCounts(word)) = target.try_add_strong() else { return true };
            if RefCounts(word).strong() == 0 || object.is_null() || cpython::is_dying(api, object) {
                return false;
            }
            if target.counts.compare_exchange(word, word + 1, AcqRel, Relaxed).is_ok() {
                (api.incref)(object);
                return true;
            }
        }
    };
    cpython::held()
        .map(lock)
        .or_else(|| gil::attach(|| cpython::running().map(lock))?)
        .unwrap_or(false)
}

/// A reference to a Python object, which may be dropped on any thread.
pub(crate) struct PyReference(NonNull<c_void>);

// SAFETY: its drop touches the object only with the GIL held.
unsafe impl Send for PyReference {}

#[cfg(feature = "python")]
impl PyReference {
    #[inline]
    pub(crate) fn to<T>(object: &pyo3::Bound<'_, T>) -> Self {
        Self(NonNull::new(object.clone().into_ptr().cast()).expect("an object has an address"))
    }
}

impl Drop for PyReference {
    #[inline]
    fn drop(&mut self) {
        /// # Safety
        /// The caller holds the GIL, and gives up a reference to `object`.
        unsafe extern "C" fn decref(object: Object) {
            // SAFETY: that is what the caller gives.
            cpython::running().inspect(|api| unsafe { (api.decref)(object) });
        }
        let object = self.0.as_ptr();
        // SAFETY: we own a reference, and one of these calls takes it. The first has the GIL and runs
        // no Python code, and the second has `decref` called with the GIL.
        unsafe {
            match cpython::held() {
                Some(api) if cpython::references(object) > 1 => (api.decref)(object),
                _ => release::without_waiting(RawDataPtr::releasing(object, decref)),
            }
        }
    }
}

//! Strong and weak references.

#![expect(unsafe_code)]

use std::mem::{self, ManuallyDrop};

use pyo3::prelude::*;
use rtorchptr::{TensorRef, WeakTensorPtr};
use rtorchptr_types::abi::{Counts, Object, Subject, Tensor};

use super::failure::entries;
use super::values::{give, held, object, take};

entries! {
    fn check_tensor(candidate: *mut Object) {
        Ok(TensorRef::extract(object(candidate)).map(drop)?)
    }

    fn retain(subject: Subject) -> out: *mut Tensor {
        Ok(give(held(subject)))
    }

    fn into_python(handle: *mut Tensor) -> out: *mut Object {
        Ok(take(handle)?.into_pyobject(Python::assume_attached())?.into_ptr().cast())
    }
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn release(handle: *mut Tensor) {
    // SAFETY: the extension gives up its strong reference with this call.
    drop(unsafe { take(handle) });
}

/// A strong reference serves as well, since the strong ones share a weak one.
///
/// # Safety
/// The caller has a reference to `handle` for as long as the result is used.
unsafe fn weak(handle: *mut Tensor) -> ManuallyDrop<WeakTensorPtr> {
    // SAFETY: it is a transparent wrapper of that pointer.
    ManuallyDrop::new(unsafe { mem::transmute::<*mut Tensor, WeakTensorPtr>(handle) })
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn retain_weak(handle: *mut Tensor) {
    // SAFETY: the extension has a weak reference throughout the call.
    mem::forget(WeakTensorPtr::clone(&*unsafe { weak(handle) }));
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn release_weak(handle: *mut Tensor) {
    // SAFETY: the caller gives up a weak reference.
    drop(ManuallyDrop::into_inner(unsafe { weak(handle) }));
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn upgrade(handle: *mut Tensor) -> bool {
    // SAFETY: the extension has a weak reference throughout the call.
    unsafe { weak(handle) }.upgrade().map(give).is_some()
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn counts(handle: *mut Tensor) -> Counts {
    // SAFETY: the extension has a reference, so the counts have not been freed.
    let weak = unsafe { weak(handle) };
    Counts { strong: weak.use_count(), weak: weak.weak_use_count() }
}

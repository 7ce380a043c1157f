//! Between the table's records and the engine's types.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use rtorchptr::{Error, Geometry, Result, TensorPtr, TensorRef};
use rtorchptr_types::GeometryRef;
use rtorchptr_types::abi::{Object, Sink, Subject, Tensor};

use super::failure::too_new;

/// # Safety
/// `raw` is a live object, and this thread holds the GIL for `'a`.
#[inline]
pub(super) unsafe fn object<'a>(raw: *mut Object) -> Borrowed<'a, 'a, PyAny> {
    // SAFETY: the caller holds the GIL, and keeps the object alive for `'a`.
    unsafe { Borrowed::from_ptr(Python::assume_attached(), raw.cast()) }
}

/// Evaluates an expression with the tensor of a subject: a `&TensorImpl`, or a `TensorRef`.
macro_rules! with_tensor {
    ($subject:ident, $tensor:ident => $body:expr) => {
        match $subject.handle.cast::<rtorchptr::TensorImpl>().as_ref() {
            Some($tensor) => $body,
            None => {
                let object = $crate::table::values::object($subject.object);
                let $tensor = rtorchptr::TensorRef::again(object);
                $body
            }
        }
    };
}
pub(super) use with_tensor;

/// A new reference to the tensor.
///
/// # Safety
/// The table's rules for a subject.
#[inline]
pub(super) unsafe fn held(subject: Subject) -> TensorPtr {
    // SAFETY: a subject is a handle with a strong reference, or else a checked tensor object whose
    // thread holds the GIL (fact 8).
    unsafe {
        match subject.handle.cast::<rtorchptr::TensorImpl>().as_ref() {
            Some(tensor) => TensorPtr::retain(tensor),
            None => TensorRef::again(object(subject.object)).to_owned(),
        }
    }
}

/// # Safety
/// The caller gives up a strong reference.
pub(super) unsafe fn take(handle: *mut Tensor) -> Result<TensorPtr> {
    // SAFETY: the caller gives up the strong reference that this takes over.
    unsafe { TensorPtr::from_raw(handle.cast()) }.ok_or(Error::Undefined)
}

pub(super) fn give(tensor: TensorPtr) -> *mut Tensor {
    // SAFETY: by the table's rules the reference comes back once.
    unsafe { tensor.into_raw() }.cast()
}

/// # Safety
/// The table's rules for a sink.
pub(super) unsafe fn pour<T>(sink: Sink<T>, values: &[T]) {
    // SAFETY: the sink is valid during its entry, and copies what it wants of the slice.
    unsafe { (sink.accept)(sink.context, values.as_ptr(), values.len()) }
}

pub(super) fn geometry(raw: &GeometryRef<'_>) -> Result<Geometry> {
    Ok(Geometry::strided(raw.dtype().ok_or_else(|| too_new("dtype"))?, raw.shape(), raw.strides())?)
}

//! Between the table's records and the engine's types.

use std::mem::transmute;

use pyo3::prelude::*;
use rtorchptr::cuda::Stream;
use rtorchptr::{Device, Error, Geometry, Result, TensorPtr};
use rtorchptr_types::GeometryRef;
use rtorchptr_types::table::{self, Object, Sink, Subject, Tensor};

use super::failure::too_new;

/// # Safety
/// `raw` is a live object, and this thread holds the GIL for `'a`.
#[inline]
pub(super) unsafe fn object<'a>(raw: *mut Object) -> Borrowed<'a, 'a, PyAny> {
    // SAFETY: the caller's promise.
    unsafe { Borrowed::from_ptr(Python::assume_attached(), raw.cast()) }
}

/// Evaluates an expression with the tensor of a subject: a `&TensorImpl`, or a `TensorRef`.
macro_rules! with_tensor {
    ($subject:ident, $tensor:ident => $body:expr) => {
        match $subject.handle.cast::<rtorchptr::TensorImpl>().as_ref() {
            Some($tensor) => $body,
            None => {
                let object = $crate::table::values::object($subject.object);
                let $tensor = rtorchptr::TensorRef::extract(object)?;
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
pub(super) unsafe fn held(subject: Subject) -> Result<TensorPtr> {
    // SAFETY: the caller's promise.
    unsafe {
        match subject.handle.cast::<rtorchptr::TensorImpl>().as_ref() {
            Some(tensor) => Ok(TensorPtr::retain(tensor)),
            None => Ok(object(subject.object).extract()?),
        }
    }
}

/// # Safety
/// The caller gives up a strong reference.
pub(super) unsafe fn take(handle: *mut Tensor) -> Result<TensorPtr> {
    // SAFETY: the caller's promise.
    unsafe { TensorPtr::from_raw(handle.cast()) }.ok_or(Error::Undefined)
}

pub(super) fn give(tensor: TensorPtr) -> *mut Tensor {
    // SAFETY: by the table's rules the reference comes back once.
    unsafe { tensor.into_raw() }.cast()
}

/// # Safety
/// The table's rules for a sink.
pub(super) unsafe fn pour<T>(sink: Sink<T>, values: &[T]) {
    // SAFETY: the caller's promise.
    unsafe { (sink.accept)(sink.context, values.as_ptr(), values.len()) }
}

pub(super) fn geometry(raw: &GeometryRef<'_>) -> Result<Geometry> {
    Geometry::strided(raw.dtype().ok_or_else(|| too_new("dtype"))?, raw.shape(), raw.strides())
}

/// A type of the engine's whose fields are those of a record of the table.
///
/// # Safety
/// That is so.
pub(super) unsafe trait Twin: Copy {
    type Record: Copy;

    fn record(self) -> Self::Record;

    /// # Safety
    /// `record` came from [`record`](Self::record), or is one of the table's constants.
    unsafe fn of(record: Self::Record) -> Self;
}

macro_rules! twins {
    ($($type:ident),*) => {$(
        // SAFETY: both are `repr(C)`, with the fields of c10's class.
        unsafe impl Twin for $type {
            type Record = table::$type;

            fn record(self) -> table::$type {
                // SAFETY: as above.
                unsafe { transmute::<Self, table::$type>(self) }
            }

            unsafe fn of(record: table::$type) -> Self {
                // SAFETY: as above, and by the caller's promise it is valid.
                unsafe { transmute::<table::$type, Self>(record) }
            }
        }
    )*};
}

twins!(Device, Stream);

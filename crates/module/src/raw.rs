//! The functions of `rtorchptr.unsafe`. Each trusts its caller as its Rust twin does.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use rtorchptr::__private::dense_parts;
use rtorchptr::{DataPtr, Deleter, Device, StoragePtr, TensorPtr};
use rtorchptr_types::python::expected;

use crate::classes::{PyDataPtr, PyStoragePtr, PyTensorPtr};

/// Evaluates `$body` with `$Pointer` and `$Handle` naming the types that `$class` stands for.
macro_rules! for_class {
    ($class:expr, |$Pointer:ident, $Handle:tt| $body:expr) => {
        if $class.is($class.py().get_type::<PyTensorPtr>()) {
            #[allow(unused_imports)]
            use {PyTensorPtr as $Handle, TensorPtr as $Pointer};
            $body
        } else if $class.is($class.py().get_type::<PyStoragePtr>()) {
            #[allow(unused_imports)]
            use {PyStoragePtr as $Handle, StoragePtr as $Pointer};
            $body
        } else {
            Err(PyTypeError::new_err(format!("expected TensorPtr or StoragePtr, not {}", $class)))
        }
    };
}

fn non_null<T>(address: usize) -> PyResult<*mut T> {
    match address {
        0 => Err(PyValueError::new_err("the address is null")),
        _ => Ok(pointer(address)),
    }
}

fn function(address: usize) -> Option<Deleter> {
    // SAFETY: an optional function pointer may be any address, until it is called.
    unsafe { std::mem::transmute::<*mut c_void, _>(pointer(address)) }
}

/// Closes `handle` and hands its reference out as an address, to be taken back once.
#[pyfunction]
pub(super) fn into_raw(handle: &Bound<'_, PyAny>) -> PyResult<usize> {
    for_class!(handle.get_type(), |Pointer, Handle| {
        let taken = handle.cast::<Handle>()?.get().slot.take()?;
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the reference comes back once.
        Ok(unsafe { Pointer::into_raw(taken) }.expose_provenance())
    })
}

/// Takes over a reference, as a `cls`. Gives `None` for 0 and for the undefined tensor.
#[pyfunction]
pub(super) fn from_raw(cls: &Bound<'_, PyType>, address: usize) -> PyResult<Py<PyAny>> {
    for_class!(cls, |Pointer, Handle| {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the address has a reference to give
        // up.
        unsafe { Pointer::from_raw(pointer(address)) }.map(Handle::from).into_py_any(cls.py())
    })
}

/// Adds a reference to a live object, as a `cls`. Gives `None` for 0 and for the undefined tensor.
#[pyfunction]
pub(super) fn from_borrowed(cls: &Bound<'_, PyType>, address: usize) -> PyResult<Py<PyAny>> {
    for_class!(cls, |Pointer, Handle| {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the object there is alive.
        unsafe { Pointer::from_borrowed(pointer(address)) }.map(Handle::from).into_py_any(cls.py())
    })
}

/// The first reference to an object fresh from C++'s `new`. The last one will delete it.
#[pyfunction]
pub(super) fn from_new(cls: &Bound<'_, PyType>, address: usize) -> PyResult<Py<PyAny>> {
    for_class!(cls, |Pointer, Handle| {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the object is fresh from `new`.
        Handle::from(unsafe { Pointer::from_new(non_null(address)?) }).into_py_any(cls.py())
    })
}

/// A reference to an uncounted object that the counts must never delete.
#[pyfunction]
#[pyo3(signature = (cls, address, expected_decrefs=0))]
pub(super) fn from_arena(
    cls: &Bound<'_, PyType>,
    address: usize,
    expected_decrefs: u32,
) -> PyResult<Py<PyAny>> {
    for_class!(cls, |Pointer, Handle| {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the object is uncounted, and
        // outlives its references.
        let adapted = unsafe { Pointer::from_arena(non_null(address)?, expected_decrefs) };
        Handle::from(adapted).into_py_any(cls.py())
    })
}

/// The address of an object as C++'s `new` leaves it, with no reference: a storage that takes over
/// a `DataPtr`, or a tensor over the same elements as a `TensorPtr`.
#[pyfunction]
pub(super) fn new_uncounted(source: &Bound<'_, PyAny>) -> PyResult<usize> {
    if let Ok(bytes) = source.cast::<PyDataPtr>() {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the result is counted or deleted.
        return Ok(
            unsafe { StoragePtr::new_uncounted(bytes.get().slot.take()?) }.expose_provenance()
        );
    }
    let Ok(tensor) = source.cast::<PyTensorPtr>() else {
        return Err(expected("a DataPtr or a TensorPtr", source.as_borrowed()));
    };
    let (storage, geometry) = dense_parts(&*tensor.get().slot.get()?)?;
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the result is counted or deleted.
    Ok(unsafe { TensorPtr::new_uncounted(storage, &geometry) }?.expose_provenance())
}

/// Deletes an object from `new_uncounted` that has no reference and was not given to `from_new`.
#[pyfunction]
pub(super) fn delete_uncounted(cls: &Bound<'_, PyType>, address: usize) -> PyResult<()> {
    for_class!(cls, |Pointer, _| {
        // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the object is from `new`, and has no
        // reference.
        unsafe { Pointer::delete_uncounted(non_null(address)?) };
        Ok(())
    })
}

/// A `DataPtr` from c10's own parts. `deleter` is the address of a `void (*)(void*)`, which is called
/// with `context` unless either is 0.
#[pyfunction]
#[pyo3(
    signature = (address, nbytes, *, device=Device::CPU, context=0, deleter=0),
    text_signature = "(address, nbytes, *, device='cpu', context=0, deleter=0)"
)]
pub(super) fn data_ptr(
    address: usize,
    nbytes: usize,
    device: Device,
    context: usize,
    deleter: usize,
) -> PyResult<PyDataPtr> {
    if nbytes > isize::MAX as usize {
        return Err(PyValueError::new_err(format!("no allocation has {nbytes} bytes")));
    }
    let (data, context, deleter) = (pointer(address), pointer(context), function(deleter));
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the bytes are valid until the deleter
    // runs.
    Ok(unsafe { DataPtr::from_raw_parts(data, nbytes, device, context, deleter) }.into())
}

/// The address of the bytes, for writing. Raises `BufferError` if they are read-only.
#[pyfunction]
pub(super) fn mutable_get(data_ptr: &PyDataPtr) -> PyResult<usize> {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the address is not used after the
    // release.
    let data = data_ptr.slot.with(|bytes| unsafe { bytes.as_mut_ptr() })?;
    Ok(data.ok_or_else(|| PyBufferError::new_err("these bytes are read-only"))?.expose_provenance())
}

/// What the deleter will be called with.
#[pyfunction]
pub(super) fn get_context(data_ptr: &PyDataPtr) -> PyResult<usize> {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the context is not freed.
    data_ptr.slot.with(|bytes| unsafe { bytes.context() }.expose_provenance())
}

/// Takes the context out, so that the deleter does not run. The caller now frees it.
#[pyfunction]
pub(super) fn release_context(data_ptr: &PyDataPtr) -> PyResult<usize> {
    data_ptr.callbacks.with(Vec::clear)?;
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the deleter is called, after the last
    // use.
    data_ptr.slot.with(|bytes| unsafe { bytes.release_context() }.expose_provenance())
}

/// The address of the deleter, or 0.
#[pyfunction]
pub(super) fn get_deleter(data_ptr: &PyDataPtr) -> PyResult<usize> {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the deleter gets only a released
    // context.
    data_ptr.slot.with(|bytes| unsafe { bytes.deleter() }.map_or(0, |deleter| deleter as usize))
}

/// Replaces the deleter if it is `expected`, and returns whether it was.
#[pyfunction]
pub(super) fn compare_exchange_deleter(
    data_ptr: &PyDataPtr,
    expected: usize,
    new: usize,
) -> PyResult<bool> {
    let new = function(new).ok_or_else(|| PyValueError::new_err("the new deleter is null"))?;
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the new deleter fits the context.
    data_ptr.slot.with(|bytes| unsafe { bytes.compare_exchange_deleter(function(expected), new) })
}

/// Relabels the bytes without moving them.
#[pyfunction]
pub(super) fn set_device(data_ptr: &PyDataPtr, device: Device) -> PyResult<()> {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the address is valid on that device.
    data_ptr.slot.with(|bytes| unsafe { bytes.set_device(device) })
}

/// The address of c10's undefined tensor, which is never counted and never freed.
#[pyfunction]
pub(super) fn undefined_tensor() -> usize {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the result is not used as a tensor.
    unsafe { TensorPtr::undefined() }.expose_provenance()
}

/// Gives up, through the interpreter's table, a reference to the Python object at `address`.
#[pyfunction]
pub(super) fn decref(address: usize) -> PyResult<()> {
    // SAFETY: `rtorchptr.unsafe` passes this duty to its user: the reference is there to give up.
    Ok(unsafe { rtorchptr::interpreter::decref(non_null(address)?) }?)
}

//! numpy arrays, read directly. That is faster than their buffer, which also lacks some dtypes.

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NPY_TYPES, PyArrayObject_fields};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::{Hold, Source, Strides, foreign_byte_order, lenders, not_numbers, number};
use crate::DType;

pub(super) fn source(array: &Bound<'_, PyUntypedArray>) -> PyResult<Source> {
    // Everything is read before any Python code can run and give the array another dtype or shape.
    let (descr, &PyArrayObject_fields { data, flags, .. }) = (array.dtype(), fields(array));
    let (shape, strides, base) =
        (array.shape().into(), Strides::from_slice(array.strides()), base(array));
    let mut source = Source {
        data: data.cast(),
        shape,
        strides,
        itemsize: descr.itemsize(),
        read_only: flags & NPY_ARRAY_WRITEABLE == 0,
        stream: None,
        // While we hold this, `resize` refuses, unless it is told not to check.
        holds: SmallVec::from_buf([Hold::Object(array.clone().into_any().unbind())]),
        dtype: dtype(&descr)?,
    };
    if let Some(base) = base {
        lenders::hold(&mut source, base)?;
    }
    Ok(source)
}

fn fields<'a>(array: &'a Bound<'_, PyUntypedArray>) -> &'a PyArrayObject_fields {
    // SAFETY: it is a live array, and callers copy what they need before any Python code runs.
    unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

pub(super) fn base<'py>(array: &Bound<'py, PyUntypedArray>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: it is null, or an object that the array holds.
    unsafe { Bound::from_borrowed_ptr_or_opt(array.py(), fields(array).base) }
}

pub(super) fn dtype(descr: &Bound<'_, PyArrayDescr>) -> PyResult<Result<DType, String>> {
    let name = || format!("dtype {descr}");
    match descr.kind() {
        b'S' | b'U' | b'T' => return Err(not_numbers("strings", name())),
        _ if descr.has_object() => return Err(not_numbers("Python objects", name())),
        _ if descr.is_native_byteorder() == Some(false) => return Err(foreign_byte_order(name())),
        _ => {}
    }
    let known = if descr.num() < NPY_TYPES::NPY_USERDEF as i32 {
        number(descr.kind(), descr.itemsize())
    } else {
        // ml_dtypes gives bfloat16 and the float8 types the names that torch does.
        let name = descr.typeobj().name()?;
        let same = |dtype: &DType| name == dtype.name() && dtype.size() == descr.itemsize();
        DType::ALL.iter().copied().find(same)
    };
    Ok(known.ok_or_else(name))
}

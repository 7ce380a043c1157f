//! numpy arrays, read directly. That is faster than their buffer, which also lacks some dtypes.

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NPY_TYPES, PyArrayObject_fields};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::bases::{self, base_of, fields};
use super::description::{Owner, Source};
use super::items::{foreign_byte_order, not_numbers, number};
use super::strides::Strides;
use crate::DType;

pub(super) fn source(array: &Bound<'_, PyUntypedArray>) -> PyResult<Source> {
    // Everything is read before any Python code can run and give the array another dtype or shape.
    let (descr, &PyArrayObject_fields { data, flags, .. }) = (array.dtype(), fields(array));
    let (shape, strides, base) =
        (array.shape().into(), Strides::from_slice(array.strides()), base_of(array));
    let mut source = Source {
        data: data.cast(),
        shape,
        strides,
        itemsize: descr.itemsize(),
        read_only: flags & NPY_ARRAY_WRITEABLE == 0,
        stream: None,
        // While we hold this, `resize` refuses, unless it is told not to check.
        owners: SmallVec::from_buf([Owner::Object(array.clone().into_any().unbind())]),
        dtype: dtype(&descr)?,
    };
    if let Some(base) = base {
        bases::keep(&mut source, base)?;
    }
    Ok(source)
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

//! numpy arrays, read directly. That is faster than their buffer, which also lacks some dtypes.

#![expect(unsafe_code)]

use std::ffi::c_int;

use numpy::npyffi::{
    NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE, NPY_TYPES, PyArrayObject_fields,
};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use rtorchptr_types::GeometryRef;
use smallvec::SmallVec;

use super::bases::{self, base_of, fields};
use super::description::{Owner, Reference, Source};
use super::items::{Strides, foreign_byte_order, not_numbers, number};
use crate::cuda::device_use::DeviceUse;
use crate::python::torch::has_numpy;
use crate::runtime::gil;
use crate::{DType, DataPtr, Device, Dims, Result, TensorPtr};

/// What `rtorchptr.wrap` gives for an array of numbers that owns its memory and may be written to.
/// That is the usual source, and needs no [`Source`]. `None` for anything else.
#[inline]
pub fn wrap_usual_array(object: &Bound<'_, PyAny>) -> Option<Result<TensorPtr>> {
    const FLAGS: c_int = NPY_ARRAY_WRITEABLE | NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_OWNDATA;
    // An array of a subclass may have a mask.
    let array = has_numpy(object.py()).then(|| object.cast_exact::<PyUntypedArray>().ok())??;
    let (descr, &PyArrayObject_fields { data, flags, base, .. }) = (array.dtype(), fields(array));
    let is_usual = flags & FLAGS == FLAGS
        && base.is_null()
        && descr.num() < NPY_TYPES::NPY_USERDEF as i32
        && descr.is_native_byteorder() != Some(false);
    let dtype = number(descr.kind(), descr.itemsize()).filter(|_| is_usual)?;
    let shape = Dims::from(array.shape());
    let (mut strides, shift) = ([0; 8], dtype.size().trailing_zeros());
    let strides = strides.get_mut(..shape.len())?;
    for (slot, &stride) in strides.iter_mut().zip(array.strides()) {
        *slot = usize::try_from(stride).ok().filter(|it| it.trailing_zeros() >= shift)? >> shift;
    }
    let geometry = GeometryRef::new(dtype, &shape, strides).filter(|it| it.numel() > 0)?;
    (data.addr().trailing_zeros() >= shift).then(|| {
        // SAFETY: the array has its elements there, aligned, and cannot be resized while we hold it.
        unsafe {
            let bytes = DataPtr::from_foreign(
                data.cast(),
                geometry.extent(),
                Device::CPU,
                Reference::to(array),
            );
            let bytes =
                DeviceUse::if_pinned(&bytes).hand_over(bytes.without_pyo3(), gil::check_signals)?;
            TensorPtr::from_fitting(bytes, dtype, &geometry)
        }
    })
}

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
        owners: SmallVec::from_buf([Owner::Object(Reference::to(array))]),
        dtype: dtype(&descr)?,
    };
    if let Some(base) = base {
        bases::keep(&mut source, base)?;
    }
    Ok(source)
}

#[inline]
pub(super) fn dtype(descr: &Bound<'_, PyArrayDescr>) -> PyResult<Result<DType, String>> {
    let name = || -> PyResult<_> { Ok(format!("dtype {}", descr.str()?.to_str()?)) };
    match descr.kind() {
        b'S' | b'U' | b'T' => return Err(not_numbers("strings", name()?)),
        _ if descr.has_object() => return Err(not_numbers("Python objects", name()?)),
        _ if descr.is_native_byteorder() == Some(false) => return Err(foreign_byte_order(name()?)),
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
    known.map_or_else(|| name().map(Err), |dtype| Ok(Ok(dtype)))
}

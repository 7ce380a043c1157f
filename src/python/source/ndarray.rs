//! numpy arrays, read directly. That is faster than their buffer, which also lacks some dtypes.

#![expect(unsafe_code)]

use std::ffi::c_int;

use numpy::npyffi::{
    NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE, NPY_TYPES, PyArrayObject_fields,
};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use rtorchptr_types::guard::Wanted;
use rtorchptr_types::{Access, GeometryRef};
use smallvec::SmallVec;

use super::bases::{self, base_of, fields};
use super::description::{Owner, Reference, Source};
use super::items::{Strides, foreign_byte_order, not_numbers, number};
use crate::access::lend::Claimed;
use crate::access::loan::Loan;
use crate::access::tracking::Tracking;
use crate::cuda::device_use::DeviceUse;
use crate::ptr::pyobject::PyReference;
use crate::python::tensor_ref::TensorRef;
use crate::python::torch::has_numpy;
use crate::runtime::gil;
use crate::{DType, DataPtr, Device, Dims, Result, TensorPtr};

/// The most dimensions that the usual array has.
const USUAL_DIMS: usize = 8;

/// The elements of a plain array of native numbers, if a tensor could have its strides. It is good
/// until Python code runs.
#[inline(always)]
fn usual_elements<'a>(
    array: &'a Bound<'_, PyUntypedArray>,
    strides: &'a mut [usize; USUAL_DIMS],
) -> Option<Claimed<'a>> {
    let (descr, shape) = (array.dtype(), array.shape());
    let is_native =
        descr.num() < NPY_TYPES::NPY_USERDEF as i32 && descr.is_native_byteorder() != Some(false);
    let dtype = number(descr.kind(), descr.itemsize()).filter(|_| is_native)?;
    let (strides, shift) = (strides.get_mut(..shape.len())?, dtype.size().trailing_zeros());
    for (slot, &stride) in strides.iter_mut().zip(array.strides()) {
        *slot = usize::try_from(stride).ok().filter(|it| it.trailing_zeros() >= shift)? >> shift;
    }
    Some(Claimed { first: fields(array).data.cast(), dtype, shape, strides })
}

/// An array of a subclass may have a mask.
#[inline(always)]
fn as_plain<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, PyUntypedArray>> {
    has_numpy(object.py()).then(|| object.cast_exact().ok())?
}

/// A guard's loan of an array whose memory is numpy's own or a tensor's, which needs no [`Source`].
/// `None` for anything else, and for any error.
#[inline]
pub(in crate::python) fn lend_usual_array(
    object: &Bound<'_, PyAny>,
    wanted: Wanted,
) -> Option<Loan> {
    let (array, mut strides) = (as_plain(object)?, [0; USUAL_DIMS]);
    if wanted.access == Access::Write && bases::is_flagged_read_only(array) {
        return None;
    }
    let elements = usual_elements(array, &mut strides)?;
    // numpy shortens a chain of views, so at most one array stands between this and the owner.
    let base = base_of(array);
    let root = base.as_ref().and_then(as_plain).unwrap_or(array);
    match base_of(root) {
        Some(owner) => TensorRef::if_usual(owner.as_borrowed())?.fast_loan(
            Some(elements),
            wanted,
            Tracking::Skipped,
        ),
        // SAFETY: the array is over memory that `root` owns, and it holds `root`. Neither can be resized
        // while it has our reference, and it is writable if that is wanted.
        None if fields(root).flags & NPY_ARRAY_OWNDATA != 0 => unsafe {
            Loan::over_object(PyReference::to(array), elements, wanted)
        },
        None => None,
    }
}

/// What `rtorchptr.wrap` gives for an array of numbers that owns its memory and may be written to.
/// That is the usual source, and needs no [`Source`]. `None` for anything else.
#[inline]
pub fn wrap_usual_array(object: &Bound<'_, PyAny>) -> Option<Result<TensorPtr>> {
    const FLAGS: c_int = NPY_ARRAY_WRITEABLE | NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_OWNDATA;
    let owns_memory = |array: &&Bound<'_, _>| {
        fields(array).flags & FLAGS == FLAGS && fields(array).base.is_null()
    };
    let (array, mut strides) = (as_plain(object).filter(owns_memory)?, [0; USUAL_DIMS]);
    let Claimed { first: data, dtype, shape, strides } = usual_elements(array, &mut strides)?;
    // Waiting for room for pinned memory runs Python code.
    let shape = Dims::from(shape);
    let geometry = GeometryRef::new(dtype, &shape, strides).filter(|it| it.numel() > 0)?;
    data.addr().is_multiple_of(dtype.size()).then(|| {
        // SAFETY: the array has its elements there, aligned, and cannot be resized while we hold it.
        unsafe {
            let bytes =
                DataPtr::from_foreign(data, geometry.extent(), Device::CPU, Reference::to(array));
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
